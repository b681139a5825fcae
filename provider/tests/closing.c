/* fi_close. */
#include "support.h"

#define BUSY(object) EQUAL(fi_close(&(object)->fid), -FI_EBUSY)
#define CLOSE(object) OK(fi_close(&(object)->fid))

static void the_wrong_order_is_refused(void) {
    open_domain(hints_for(FI_MSG | FI_RMA));
    struct fid_cntr *counter = open_counter();
    struct fid_mr *region = expose("x", 1, FI_REMOTE_READ);
    prepare(&a, 0);
    OK(fi_ep_bind(a.ep, &counter->fid, FI_SEND | FI_RECV));
    enable(&a);
    BUSY(fabric);
    BUSY(domain);
    BUSY(a.cq);
    BUSY(a.av);
    BUSY(counter);
    CLOSE(a.ep);
    CLOSE(a.cq);
    CLOSE(a.av);
    CLOSE(counter);
    CLOSE(idle_queue);
    BUSY(domain);
    CLOSE(region);
    CLOSE(domain);
    CLOSE(fabric);
}

static void outstanding_operations_are_dropped(void) {
    enum { LEN = 4 << 20 };
    char *sent = pattern(LEN, 0), got = 0;
    open_pair(hints_for(FI_TAGGED));
    POST(fi_tinject(a.ep, "i", 1, a.peer, 1));
    POST(receive_with(&a, &got, 1, 2, 1, 0));
    POST(send_with(&a, sent, LEN, 3, 2, 0));
    settle();
    double start = now();
    CLOSE(a.ep);
    CHECK(now() - start < 3);
    free(sent);
    CHECK(is_quiet(&a));
    POST(receive_with(&b, &got, 1, 1, 3, 0));
    DONE(&b, 3);
    EQUAL(got, 'i');
    CLOSE(b.ep);
}

static void what_was_sent_outlives_its_sender(void) {
    enum { MESSAGES = 1000 };
    int got;
    open_pair(hints_for(FI_TAGGED | FI_DIRECTED_RECV));
    POST(fi_trecv(b.ep, NULL, 0, NULL, b.peer, 9, 0, CONTEXT(9)));
    for (int index = 0; index < MESSAGES; index++)
        POST(fi_tinject(a.ep, &index, sizeof index, a.peer, 0));
    CLOSE(a.ep);
    CHECK(is_quiet(&b));
    for (int index = 0; index < MESSAGES; index++) {
        POST(fi_trecv(b.ep, &got, sizeof got, NULL, b.peer, 0, 0, CONTEXT(1)));
        DONE(&b, 1);
        EQUAL(got, index);
    }
    OK(fi_cancel(&b.ep->fid, CONTEXT(9)));
    FAILED(&b, 9, FI_ECANCELED);
    POST(send_with(&b, "x", 1, 0, 2, 0));
    FAILED(&b, 2, FI_ECONNRESET);
}

static void an_unmatched_send_that_reports_nothing_does_not_hold_it_up(void) {
    open_domain(hints_for(FI_TAGGED));
    prepare(&a, FI_SELECTIVE_COMPLETION);
    prepare(&b, 0);
    join_pair();
    POST(send_with(&a, pattern(4 << 20, 0), 4 << 20, 0, 1, 0));
    settle();
    alarm(3);
    CLOSE(a.ep);
}

int main(void) {
    RUN(the_wrong_order_is_refused);
    RUN(outstanding_operations_are_dropped);
    RUN(what_was_sent_outlives_its_sender);
    RUN(an_unmatched_send_that_reports_nothing_does_not_hold_it_up);
    return failures;
}
