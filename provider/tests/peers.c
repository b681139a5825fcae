/* Peers that die or stop calling, and strangers. */
#include "support.h"
#include <sys/socket.h>

/* Gives each of two processes an endpoint `a`, whose peer is the other's. It returns as fork does. */
static pid_t open_two_processes(uint64_t caps) {
    int sockets[2];
    char name[64];
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets));
    pid_t child = spawn();
    open_domain(hints_for(caps));
    open_end(&a);
    EQUAL(write(sockets[!child], a.name, sizeof name), sizeof name);
    EQUAL(read(sockets[!child], name, sizeof name), sizeof name);
    a.peer = insert(&a, name);
    return child;
}

/* The manual leaves the number open, and it depends on how the death was noticed. */
static int is_loss(entry got) {
    return got.err == FI_ECONNRESET || got.err == FI_EHOSTUNREACH;
}

static void a_killed_peer_fails_what_waits_for_it(void) {
    enum { LEN = 4 << 20 };
    char got, text[256];
    unsigned failed = 0;
    pid_t child = open_two_processes(FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC);
    if (child == 0) {
        POST(fi_tinject(a.ep, "x", 1, a.peer, 0));
        for (;;)
            settle();
    }
    POST(receive_with(&a, &got, 1, 0, 9, 0));
    DONE(&a, 9);
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, NULL, WUNTRACED), child);
    POST(fi_trecv(a.ep, &got, 1, NULL, a.peer, 1, 0, CONTEXT(0)));
    POST(send_with(&a, pattern(LEN, 0), LEN, 1, 1, 0));
    POST(fi_write(a.ep, "x", 1, NULL, a.peer, 0, 1, CONTEXT(2)));
    POST(fi_atomic(a.ep, "x", 1, NULL, a.peer, 0, 1, FI_UINT8, FI_SUM, CONTEXT(3)));
    OK(kill(child, SIGKILL));
    EQUAL(waitpid(child, NULL, 0), child);
    for (int index = 0; index < 4; index++) {
        entry error = next(&a);
        CHECK(is_loss(error));
        CHECK(*fi_cq_strerror(a.cq, error.prov_errno, error.err_data, text, sizeof text));
        failed |= 1u << (uintptr_t)error.op_context;
    }
    EQUAL(failed, 0xf);
    POST(send_with(&a, "x", 1, 0, 4, 0));
    CHECK(is_loss(next(&a)));
    POST(fi_trecv(a.ep, &got, 1, NULL, a.peer, 1, 0, CONTEXT(5)));
    CHECK(is_loss(next(&a)));
    OK(fi_close(&a.ep->fid));
}

/* The initiator makes no call once it has its completion, as a rank that goes on to compute. */
static void a_completed_write_needs_no_more_progress(void) {
    static char target[4];
    uint64_t key;
    if (open_two_processes(FI_TAGGED | FI_RMA) == 0) {
        POST(receive_with(&a, &key, sizeof key, 0, 1, 0));
        DONE(&a, 1);
        POST(fi_writedata(a.ep, "abc", 4, NULL, 7, a.peer, 0, key, CONTEXT(2)));
        DONE(&a, 2);
        pause();
    }
    key = fi_mr_key(expose(target, 4, FI_REMOTE_WRITE));
    POST(fi_tinject(a.ep, &key, sizeof key, a.peer, 0));
    EQUAL(DONE(&a, 0).data, 7);
    OK(strcmp(target, "abc"));
}

static void a_wrong_token_is_refused(void) {
    char text[128], got = 0;
    size_t len = sizeof text;
    struct end stranger;
    open_pair(hints_for(FI_TAGGED));
    open_end(&stranger);
    /* Finds a byte of the name whose change leaves the host and the port as they are. */
    fi_av_straddr(b.av, b.name, text, &len);
    char *host = strstr(text, "127.0.0.1:"), forged[64], other[128];
    CHECK(host);
    host[10 + strspn(host + 10, "0123456789")] = 0;
    size_t at = info->src_addrlen;
    do {
        CHECK(at-- > 0);
        memcpy(forged, b.name, sizeof forged);
        forged[at] ^= 1;
        len = sizeof other;
        fi_av_straddr(b.av, forged, other, &len);
    } while (!strstr(other, host));
    stranger.peer = insert(&stranger, forged);

    POST(receive_with(&b, &got, 1, 0, 1, 0));
    POST(send_with(&stranger, "s", 1, 0, 2, 0));
    entry refusal = next(&stranger);
    CHECK(refusal.err > 0);
    EQUAL(refusal.op_context, 2);
    CHECK(is_quiet(&b));
    POST(fi_tinject(a.ep, "a", 1, a.peer, 0));
    DONE(&b, 1);
    EQUAL(got, 'a');
}

int main(void) {
    RUN(a_killed_peer_fails_what_waits_for_it);
    RUN(a_completed_write_needs_no_more_progress);
    RUN(a_wrong_token_is_refused);
    return failures;
}
