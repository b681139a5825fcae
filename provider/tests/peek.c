/* Peeking, claiming, discarding and cancelling. */
#include "support.h"

/* Peeks until a message with this tag has come. */
static entry peek(uint64_t tag, int context, uint64_t flags) {
    for (;;) {
        POST(receive_with(&b, NULL, 0, tag, context, FI_PEEK | flags));
        entry got = next(&b);
        EQUAL(got.op_context, context);
        if (got.err != FI_ENOMSG) {
            OK(got.err);
            return got;
        }
    }
}

static void is_absent(uint64_t tag) {
    POST(receive_with(&b, NULL, 0, tag, 9, FI_PEEK));
    FAILED(&b, 9, FI_ENOMSG);
}

static void peek_claim_and_discard(void) {
    open_pair(hints_for(FI_TAGGED));
    is_absent(7);
    for (size_t len = 10; len <= 1000000; len *= 100000) {
        char *sent = pattern(len, 0), *got = calloc(1, len);
        POST(fi_tsenddata(a.ep, sent, len, NULL, 42, a.peer, 7, CONTEXT(1)));
        entry seen = peek(7, 2, 0);
        EQUAL(seen.len, len);
        EQUAL(seen.tag, 7);
        EQUAL(seen.data, 42);
        EQUAL(peek(7, 3, FI_CLAIM).len, len);
        is_absent(7);
        POST(receive_with(&b, got, len, 7, 3, FI_CLAIM));
        EQUAL(DONE(&b, 3).len, len);
        OK(memcmp(got, sent, len));
        DONE(&a, 1);

        POST(send_with(&a, sent, len, 7, 1, 0));
        peek(7, 4, FI_DISCARD);
        DONE(&a, 1);
        is_absent(7);

        POST(send_with(&a, sent, len, 7, 1, 0));
        peek(7, 5, FI_CLAIM);
        POST(receive_with(&b, NULL, 0, 7, 5, FI_CLAIM | FI_DISCARD));
        DONE(&b, 5);
        DONE(&a, 1);
        is_absent(7);
    }
}

/* MPICH's graph topologies go wrong if a first peek sees what no earlier call has taken in. */
static void a_peek_looks_first_and_then_makes_progress(void) {
    open_pair(hints_for(FI_TAGGED));
    POST(fi_tinject(a.ep, "c", 1, a.peer, 6));
    peek(6, 1, FI_DISCARD);
    OK(fi_tinject(a.ep, "p", 1, a.peer, 7));
    is_absent(7);
    EQUAL(peek(7, 3, 0).len, 1);
}

static void a_claimed_message_outlives_its_sender(void) {
    char got = 0;
    open_pair(hints_for(FI_TAGGED));
    POST(fi_tinject(a.ep, "c", 1, a.peer, 7));
    peek(7, 1, FI_CLAIM);
    OK(fi_close(&a.ep->fid));
    settle();
    POST(receive_with(&b, &got, 1, 7, 1, FI_CLAIM));
    DONE(&b, 1);
    EQUAL(got, 'c');
}

static void cancelling(void) {
    char got[3] = "";
    open_pair(hints_for(FI_MSG | FI_TAGGED));
    POST(receive_with(&b, got, 1, 7, 1, 0));
    POST(receive_with(&b, got + 1, 1, 7, 2, 0));
    POST(fi_recv(b.ep, got + 2, 1, NULL, ANY, CONTEXT(3)));
    OK(fi_cancel(&b.ep->fid, CONTEXT(1)));
    EQUAL(FAILED(&b, 1, FI_ECANCELED).flags, FI_RECV | FI_TAGGED);
    OK(fi_cancel(&b.ep->fid, CONTEXT(3)));
    EQUAL(FAILED(&b, 3, FI_ECANCELED).flags, FI_RECV | FI_MSG);
    POST(fi_tinject(a.ep, "x", 1, a.peer, 7));
    DONE(&b, 2);
    OK(memcmp(got, "\0x\0", 3));
    OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
    CHECK(is_quiet(&b));
}

int main(void) {
    RUN(peek_claim_and_discard);
    RUN(a_peek_looks_first_and_then_makes_progress);
    RUN(a_claimed_message_outlives_its_sender);
    RUN(cancelling);
    return failures;
}
