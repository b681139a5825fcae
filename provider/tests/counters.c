/* Selective completion, and fi_cntr(3). */
#include "support.h"

static void counters_see_what_the_queue_does_not(void) {
    char got[4];
    open_domain(hints_for(FI_TAGGED));
    struct fid_cntr *sends = open_counter(), *receives = open_counter();
    prepare(&a, FI_SELECTIVE_COMPLETION);
    prepare(&b, FI_SELECTIVE_COMPLETION);
    OK(fi_ep_bind(a.ep, &sends->fid, FI_SEND));
    OK(fi_ep_bind(b.ep, &receives->fid, FI_RECV));
    join_pair();
    POST(fi_trecv(b.ep, got, 1, NULL, ANY, 0, 0, CONTEXT(1)));
    POST(receive_with(&b, got + 1, 1, 0, 2, 0));
    POST(receive_with(&b, got + 2, 1, 0, 3, FI_COMPLETION));
    POST(fi_tsend(a.ep, "x", 1, NULL, a.peer, 0, CONTEXT(4)));
    POST(fi_tinject(a.ep, "y", 1, a.peer, 0));
    POST(send_with(&a, "z", 1, 0, 5, FI_COMPLETION));
    OK(fi_cntr_wait(receives, 3, 5000));
    OK(fi_cntr_wait(sends, 3, 5000));
    OK(memcmp(got, "xyz", 3));
    DONE(&a, 5);
    DONE(&b, 3);

    /* A failure is reported even though it was not asked for. */
    POST(receive_with(&b, got, 1, 0, 6, 0));
    POST(send_with(&a, "long", 4, 0, 7, 0));
    FAILED(&b, 6, FI_ETRUNC);
    CHECK(is_quiet(&a) && is_quiet(&b));
    EQUAL(fi_cntr_read(sends), 4);
    EQUAL(fi_cntr_read(receives), 3);
    EQUAL(fi_cntr_readerr(sends), 0);
    EQUAL(fi_cntr_readerr(receives), 1);
}

static void setting_and_waiting(void) {
    open_domain(hints_for(FI_MSG));
    struct fid_cntr *counter = open_counter();
    OK(fi_cntr_set(counter, 5));
    OK(fi_cntr_add(counter, 2));
    OK(fi_cntr_wait(counter, 7, 0));
    double start = now();
    EQUAL(fi_cntr_wait(counter, 8, 20), -FI_ETIMEDOUT);
    CHECK(now() - start >= 0.02);
    OK(fi_cntr_seterr(counter, 3));
    OK(fi_cntr_adderr(counter, 1));
    EQUAL(fi_cntr_read(counter), 7);
    EQUAL(fi_cntr_readerr(counter), 4);
}

int main(void) {
    RUN(counters_see_what_the_queue_does_not);
    RUN(setting_and_waiting);
    return failures;
}
