/* fi_av(3), and FI_SOURCE. */
#include "support.h"

static void deliver(void) {
    POST(fi_recv(b.ep, NULL, 0, NULL, ANY, NULL));
    POST(fi_inject(a.ep, NULL, 0, a.peer));
}

static fi_addr_t next_source(void) {
    fi_addr_t source = 999;
    EQUAL(fi_cq_sreadfrom(b.cq, &(entry){0}, 1, &source, NULL, 5000), 1);
    return source;
}

static void insert_look_up_and_remove(enum fi_av_type type) {
    char name[64];
    size_t len = sizeof name;
    struct fi_info *hints = hints_for(FI_MSG | FI_SOURCE);
    hints->domain_attr->av_type = type;
    open_domain(hints);
    open_end(&a);
    open_end(&b);
    a.peer = insert(&a, b.name);
    deliver();
    EQUAL(next_source(), FI_ADDR_NOTAVAIL);

    fi_addr_t itself = insert(&b, b.name), sender = insert(&b, a.name);
    CHECK(type == FI_AV_TABLE ? itself == 0 && sender == 1 : itself != sender);
    OK(fi_av_lookup(b.av, sender, name, &len));
    EQUAL(len, info->src_addrlen);
    OK(memcmp(name, a.name, len));
    deliver();
    EQUAL(next_source(), sender);

    OK(fi_av_remove(a.av, &a.peer, 1, 0));
    EQUAL(fi_inject(a.ep, NULL, 0, a.peer), -FI_EINVAL);
    EQUAL(fi_av_lookup(a.av, a.peer, name, &len), -FI_EINVAL);
    a.peer = insert(&a, b.name);
    CHECK(type == FI_AV_MAP || a.peer == 0);
    deliver();
    EQUAL(next_source(), sender);
}

static void a_table(void) { insert_look_up_and_remove(FI_AV_TABLE); }
static void a_map(void) { insert_look_up_and_remove(FI_AV_MAP); }

static void a_bad_name_fails_alone(void) {
    char names[128] = "";
    fi_addr_t addresses[2];
    int errors[2];
    open_pair(hints_for(FI_MSG));
    memcpy(names + info->src_addrlen, a.name, info->src_addrlen);
    EQUAL(fi_av_insert(a.av, names, 2, addresses, FI_SYNC_ERR, errors), 1);
    EQUAL(addresses[0], FI_ADDR_NOTAVAIL);
    EQUAL(addresses[1], 1);
    CHECK(errors[0] != 0 && errors[1] == 0);
}

static void the_source_outlives_its_sender(void) {
    open_pair(hints_for(FI_MSG | FI_SOURCE));
    deliver();
    OK(fi_close(&a.ep->fid));
    settle();
    EQUAL(next_source(), b.peer);
}

static void a_name_inserted_twice_and_removed_once_is_still_a_source(void) {
    open_pair(hints_for(FI_MSG | FI_SOURCE));
    fi_addr_t second = insert(&b, a.name);
    OK(fi_av_remove(b.av, &b.peer, 1, 0));
    deliver();
    EQUAL(next_source(), second);
}

int main(void) {
    RUN(a_table);
    RUN(a_map);
    RUN(a_bad_name_fails_alone);
    RUN(the_source_outlives_its_sender);
    RUN(a_name_inserted_twice_and_removed_once_is_still_a_source);
    return failures;
}
