/* FI_MULTI_RECV. */
#include "support.h"

static void open_with_minimum(size_t minimum) {
    size_t got, len = sizeof got;
    open_domain(hints_for(FI_MSG | FI_MULTI_RECV));
    prepare(&a, 0);
    prepare(&b, 0);
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, len));
    OK(fi_getopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &got, &len));
    EQUAL(got, minimum);
    join_pair();
}

static void post_buffer(char *start, size_t len, int context) {
    struct fi_msg message = {.msg_iov = &(struct iovec){start, len}, .iov_count = 1, .addr = ANY,
                             .context = CONTEXT(context)};
    POST(fi_recvmsg(b.ep, &message, FI_MULTI_RECV));
}

/* Each buffer takes three messages, and then has less than the minimum. */
static void fill_two_buffers(size_t len) {
    size_t room = 3 * len + len / 2;
    char *buffers = calloc(2, room);
    open_with_minimum(len);
    post_buffer(buffers, room, 1);
    post_buffer(buffers + room, room, 2);
    for (int index = 0; index < 6; index++) {
        char *sent = pattern(len, index);
        POST(fi_send(a.ep, sent, len, NULL, a.peer, NULL));
        entry got = DONE(&b, 1 + index / 3);
        EQUAL(got.len, len);
        EQUAL((char *)got.buf - buffers, index / 3 * room + index % 3 * len);
        EQUAL(got.flags, FI_RECV | FI_MSG | (index % 3 == 2 ? FI_MULTI_RECV : 0));
        OK(memcmp(got.buf, sent, len));
    }
    CHECK(is_quiet(&b));
}

static void short_messages(void) { fill_two_buffers(100); }
static void long_messages(void) { fill_two_buffers(300000); }

static void earlier_messages_and_a_later_receive(void) {
    char buffer[4], last;
    open_with_minimum(1);
    POST(fi_inject(a.ep, "ab", 2, a.peer));
    settle();
    post_buffer(buffer, 4, 1);
    POST(fi_recv(b.ep, &last, 1, NULL, ANY, CONTEXT(2)));
    EQUAL(DONE(&b, 1).flags & FI_MULTI_RECV, 0);
    POST(fi_inject(a.ep, "cd", 2, a.peer));
    CHECK(DONE(&b, 1).flags & FI_MULTI_RECV);
    POST(fi_inject(a.ep, "e", 1, a.peer));
    DONE(&b, 2);
    OK(memcmp(buffer, "abcd", 4));
    EQUAL(last, 'e');
}

static void truncating_and_cancelling_release_the_buffer(void) {
    char buffer[4];
    open_with_minimum(1);
    post_buffer(buffer, 4, 1);
    POST(fi_inject(a.ep, "abcdef", 6, a.peer));
    entry got = FAILED(&b, 1, FI_ETRUNC);
    EQUAL(got.olen, 2);
    CHECK(got.flags & FI_MULTI_RECV);
    post_buffer(buffer, 4, 2);
    OK(fi_cancel(&b.ep->fid, CONTEXT(2)));
    CHECK(FAILED(&b, 2, FI_ECANCELED).flags & FI_MULTI_RECV);
    CHECK(is_quiet(&b));
}

int main(void) {
    RUN(short_messages);
    RUN(long_messages);
    RUN(earlier_messages_and_a_later_receive);
    RUN(truncating_and_cancelling_release_the_buffer);
    return failures;
}
