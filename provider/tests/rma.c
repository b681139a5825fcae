/* fi_rma(3) and fi_mr(3). */
#include "support.h"

#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

static void write_and_read_back(int mode) {
    enum { ROOM = (4 << 20) + 16 };
    struct fi_info *hints = hints_for(FI_RMA);
    hints->domain_attr->mr_mode |= mode;
    open_pair(hints);
    EQUAL(info->domain_attr->mr_mode & FI_MR_VIRT_ADDR, mode);
    char *target = calloc(1, ROOM);
    uint64_t key = fi_mr_key(expose(target, ROOM, BOTH)), place = (mode ? (uintptr_t)target : 0) + 3;
    size_t sizes[] = {0, 1, 1000, 70000, 4 << 20};
    for (size_t size = 0; size < COUNT(sizes); size++) {
        size_t len = sizes[size];
        char *sent = pattern(len, size), *got = calloc(1, len + 1);
        POST(fi_write(a.ep, sent, len, NULL, a.peer, place, key, CONTEXT(1)));
        EQUAL(DONE(&a, 1).flags, FI_RMA | FI_WRITE);
        struct iovec parts[] = {{got, len / 2}, {got + len / 2, len - len / 2}};
        POST(fi_readv(a.ep, parts, NULL, 2, a.peer, place, key, CONTEXT(2)));
        EQUAL(DONE(&a, 2).flags, FI_RMA | FI_READ);
        OK(memcmp(target + 3, sent, len));
        OK(memcmp(got, sent, len));
        CHECK(target[2] == 0 && target[3 + len] == 0);
    }
    CHECK(is_quiet(&b));
}

static void by_offsets(void) { write_and_read_back(0); }
static void by_virtual_addresses(void) { write_and_read_back(FI_MR_VIRT_ADDR); }

static void bounds_rights_and_keys(void) {
    static char readable[8] = "content", writable[8], got[8];
    open_pair(hints_for(FI_RMA));
    struct fid_mr *region = expose(writable, 8, FI_REMOTE_WRITE);
    uint64_t to_read = fi_mr_key(expose(readable, 8, FI_REMOTE_READ)), to_write = fi_mr_key(region);
    uint64_t outside[] = {7, 8, UINT64_MAX};
    for (size_t index = 0; index < COUNT(outside); index++) {
        POST(fi_write(a.ep, "xx", 2, NULL, a.peer, outside[index], to_write, CONTEXT(1)));
        FAILED(&a, 1, FI_EACCES);
        POST(fi_read(a.ep, got, 2, NULL, a.peer, outside[index], to_read, CONTEXT(2)));
        FAILED(&a, 2, FI_EACCES);
    }
    POST(fi_write(a.ep, "xx", 2, NULL, a.peer, 0, to_read, CONTEXT(3)));
    FAILED(&a, 3, FI_EACCES);
    POST(fi_read(a.ep, got, 2, NULL, a.peer, 0, to_write, CONTEXT(4)));
    FAILED(&a, 4, FI_EACCES);
    POST(fi_read(a.ep, got, 2, NULL, a.peer, 0, ~to_read, CONTEXT(5)));
    FAILED(&a, 5, FI_ENOKEY);
    POST(fi_read(a.ep, got, 8, NULL, a.peer, 0, to_read, CONTEXT(6)));
    DONE(&a, 6);
    OK(strcmp(got, "content"));

    OK(fi_close(&region->fid));
    POST(fi_write(a.ep, "xx", 2, NULL, a.peer, 0, to_write, CONTEXT(7)));
    CHECK(next(&a).err > 0);
    OK(memcmp(writable, (char[8]){0}, 8));
}

static void remote_data_and_counters(void) {
    static char target[8], got[8];
    open_domain(hints_for(FI_RMA | FI_RMA_EVENT));
    struct fid_cntr *writes = open_counter(), *written = open_counter(), *read = open_counter(),
                    *of_region = open_counter();
    prepare(&a, 0);
    prepare(&b, 0);
    OK(fi_ep_bind(a.ep, &writes->fid, FI_WRITE));
    OK(fi_ep_bind(b.ep, &written->fid, FI_REMOTE_WRITE));
    OK(fi_ep_bind(b.ep, &read->fid, FI_REMOTE_READ));
    join_pair();
    struct fid_mr *region = expose(target, 8, BOTH);
    OK(fi_mr_bind(region, &of_region->fid, FI_REMOTE_WRITE));
    OK(fi_mr_enable(region));
    POST(fi_writedata(a.ep, "data", 4, NULL, 77, a.peer, 0, fi_mr_key(region), CONTEXT(1)));
    entry seen = DONE(&b, 0);
    EQUAL(seen.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    EQUAL(seen.data, 77);
    OK(strcmp(target, "data"));
    DONE(&a, 1);
    char reused[] = "abc";
    POST(fi_inject_write(a.ep, reused, 3, a.peer, 4, fi_mr_key(region)));
    reused[0] = 0;
    OK(fi_cntr_wait(written, 2, 5000));
    POST(fi_read(a.ep, got, 8, NULL, a.peer, 0, fi_mr_key(region), CONTEXT(2)));
    DONE(&a, 2);
    OK(strcmp(got, "dataabc"));
    OK(fi_cntr_wait(read, 1, 5000));
    CHECK(is_quiet(&a) && is_quiet(&b));
    EQUAL(fi_cntr_read(writes), 2);
    EQUAL(fi_cntr_read(written), 2);
    EQUAL(fi_cntr_read(of_region), 2);
    EQUAL(fi_cntr_read(read), 1);
}

/* With FI_RM_ENABLED, a lack of room refuses the call. It does not fail an operation that was taken. */
static void writes_past_the_budget_all_succeed(void) {
    enum { WRITES = 4000 };
    static char target[WRITES];
    char *sent = pattern(WRITES, 0);
    setenv("RCLINK_MEMORY_BUDGET", "262144", 1);
    open_pair(hints_for(FI_RMA | FI_TAGGED));
    uint64_t key = fi_mr_key(expose(target, WRITES, BOTH));
    /* Receives take most of the worker's requests, and the writes wait for their key. */
    for (int index = 0; index < 15000; index++)
        POST(receive_with(&a, NULL, 0, 0, 2, 0));
    for (int at = 0; at < WRITES; at++)
        POST(fi_write(a.ep, sent + at, 1, NULL, a.peer, at, key, CONTEXT(1)));
    for (int at = 0; at < WRITES; at++)
        DONE(&a, 1);
    OK(memcmp(target, sent, WRITES));
}

static void a_default_of_inject_leaves_reads_alone(void) {
    char got = 0;
    struct fi_info *hints = hints_for(FI_RMA);
    hints->tx_attr->op_flags = FI_INJECT;
    open_pair(hints);
    uint64_t key = fi_mr_key(expose("r", 1, FI_REMOTE_READ));
    POST(fi_read(a.ep, &got, 1, NULL, a.peer, 0, key, CONTEXT(1)));
    DONE(&a, 1);
    EQUAL(got, 'r');
}

int main(void) {
    RUN(by_offsets);
    RUN(by_virtual_addresses);
    RUN(bounds_rights_and_keys);
    RUN(remote_data_and_counters);
    RUN(writes_past_the_budget_all_succeed);
    RUN(a_default_of_inject_leaves_reads_alone);
    return failures;
}
