/* fi_msg(3) and fi_tagged(3): sends and receives. */
#include "support.h"

static void transfer(size_t len, size_t room, int is_tagged, int is_expected) {
    char *sent = pattern(len, len), *got = calloc(1, room + 1);
    uint64_t kind = is_tagged ? FI_TAGGED : FI_MSG, tag = INT64_MAX - len;
    size_t taken = len < room ? len : room;
    for (int step = 0; step < 2; step++) {
        if (step == is_expected)
            POST(is_tagged ? fi_tsenddata(a.ep, sent, len, NULL, 0xfeedbeef, a.peer, tag, CONTEXT(1))
                           : fi_senddata(a.ep, sent, len, NULL, 0xfeedbeef, a.peer, CONTEXT(1)));
        else
            POST(is_tagged ? fi_trecv(b.ep, got, room, NULL, ANY, tag, 0, CONTEXT(2))
                           : fi_recv(b.ep, got, room, NULL, ANY, CONTEXT(2)));
        for (int round = 0; round < 200; round++)
            progress();
    }
    EQUAL(DONE(&a, 1).flags, FI_SEND | kind);
    entry done = FAILED(&b, 2, len > room ? FI_ETRUNC : 0);
    EQUAL(done.flags, FI_RECV | FI_REMOTE_CQ_DATA | kind);
    EQUAL(done.len, taken);
    EQUAL(done.olen, len - taken);
    EQUAL(done.data, 0xfeedbeef);
    EQUAL(done.tag, is_tagged ? tag : 0);
    OK(memcmp(got, sent, taken));
    EQUAL(got[taken], 0);
    free(sent);
    free(got);
}

static void every_size_whole_and_truncated(void) {
    open_pair(hints_for(FI_MSG | FI_TAGGED));
    size_t inject = info->tx_attr->inject_size;
    size_t sizes[] = {0, 1, 63, 1000, inject, inject + 1, 65537, 1 << 20, 4 << 20};
    for (size_t size = 0; size < COUNT(sizes); size++)
        for (int way = 0; way < 4; way++) {
            transfer(sizes[size], sizes[size] + way, way & 1, way >> 1);
            transfer(sizes[size], sizes[size] / 2, way & 1, way >> 1);
        }
}

static void lists_of_buffers(void) {
    open_pair(hints_for(FI_TAGGED));
    for (size_t len = 30; len <= 300000; len *= 100) {
        char *sent = pattern(len, 1), *got = calloc(1, len + 1);
        struct iovec from[] = {{sent, 7}, {NULL, 0}, {sent + 7, len - 7}};
        struct iovec into[] = {{got + len - 10, 10}, {got, len - 10}};
        POST(fi_trecvv(b.ep, into, NULL, 2, ANY, 5, 0, CONTEXT(2)));
        POST(fi_tsendv(a.ep, from, NULL, 3, a.peer, 5, CONTEXT(1)));
        DONE(&a, 1);
        entry done = DONE(&b, 2);
        EQUAL(done.len, len);
        EQUAL(done.flags, FI_RECV | FI_TAGGED);
        OK(memcmp(got + len - 10, sent, 10));
        OK(memcmp(got, sent + 10, len - 10));
    }
}

static void kinds_and_tags_match_apart(void) {
    char got[3] = "";
    open_pair(hints_for(FI_MSG | FI_TAGGED));
    POST(fi_trecv(b.ep, got, 1, NULL, ANY, 0x120, 0xf, CONTEXT(1)));
    POST(fi_trecv(b.ep, got + 1, 1, NULL, ANY, 0, ~0ull, CONTEXT(2)));
    POST(fi_inject(a.ep, "u", 1, a.peer));
    CHECK(is_quiet(&b));
    POST(fi_tinject(a.ep, "x", 1, a.peer, 0x130));
    EQUAL(DONE(&b, 2).tag, 0x130);
    POST(fi_tinject(a.ep, "y", 1, a.peer, 0x12c));
    EQUAL(DONE(&b, 1).tag, 0x12c);
    POST(fi_recv(b.ep, got + 2, 1, NULL, ANY, CONTEXT(3)));
    DONE(&b, 3);
    OK(memcmp(got, "yxu", 3));
    POST(fi_recv(b.ep, got, 1, NULL, ANY, CONTEXT(4)));
    POST(fi_tinject(a.ep, "z", 1, a.peer, 0));
    CHECK(is_quiet(&b));
}

static void directed_receives(void) {
    char got[2];
    open_pair(hints_for(FI_TAGGED | FI_DIRECTED_RECV));
    fi_addr_t itself = insert(&b, b.name);
    POST(fi_trecv(b.ep, got, 1, NULL, itself, 0, 0, CONTEXT(1)));
    POST(fi_trecv(b.ep, got + 1, 1, NULL, b.peer, 0, 0, CONTEXT(2)));
    POST(fi_tinject(a.ep, "a", 1, a.peer, 0));
    DONE(&b, 2);
    POST(fi_tinject(b.ep, "b", 1, itself, 0));
    DONE(&b, 1);
    OK(memcmp(got, "ba", 2));
}

static void match_complete_waits_for_the_receive(void) {
    char got;
    open_pair(hints_for(FI_TAGGED));
    POST(send_with(&a, "m", 1, 0, 1, FI_MATCH_COMPLETE));
    CHECK(is_quiet(&a));
    POST(receive_with(&b, &got, 1, 0, 2, 0));
    DONE(&a, 1);
    DONE(&b, 2);
    EQUAL(got, 'm');
}

int main(void) {
    RUN(every_size_whole_and_truncated);
    RUN(lists_of_buffers);
    RUN(kinds_and_tags_match_apart);
    RUN(directed_receives);
    RUN(match_complete_waits_for_the_receive);
    return failures;
}
