/*
 * The UCX end of tools/interop. tests/programs/interop starts it, and takes the same steps.
 *
 * Usage: peer DEVICE MESSAGES VICTIM
 *        peer --version
 */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h> /* only for the version, which UCT does not give */
#include <unistd.h>

#include "link.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Repeats a call until UCX has the resources for it. */
#define POST(call)                                          \
    ({                                                      \
        ssize_t status_;                                    \
        while ((status_ = (call)) == UCS_ERR_NO_RESOURCE)   \
            link_progress(link);                            \
        CHECK(status_);                                     \
    })

/* Posts a call that is given `&done`, and waits for its end. */
#define COMPLETE(call)                                      \
    do {                                                    \
        uct_completion_t done = {on_completion, 1, UCS_OK}; \
        if (POST(call) == UCS_INPROGRESS)                   \
            while (done.count > 0)                          \
                link_progress(link);                        \
        CHECK(done.status);                                 \
    } while (0)

/* A step that takes longer has hung. */
enum { PATIENCE_SECONDS = 90 };

static uint64_t messages;

struct bytes { void *start; size_t len; };

static size_t pack(void *to, void *argument)
{
    struct bytes *from = argument;
    memcpy(to, from->start, from->len);
    return from->len;
}

static void unpack(void *to, const void *from, size_t len)
{
    memcpy(to, from, len);
}

static void on_completion(uct_completion_t *completion) {}

/* Describes registered bytes as two pieces. */
static void split(struct link *link, uint8_t *start, size_t len, uct_iov_t iov[2])
{
    iov[0] = (uct_iov_t){start, len / 3, link->memory, 0, 1};
    iov[1] = (uct_iov_t){start + len / 3, len - len / 3, link->memory, 0, 1};
}

static void flush(struct link *link)
{
    COMPLETE(uct_ep_flush(link->ep, 0, &done));
}

static void send_messages(struct link *link, uint64_t count)
{
    while (count--) {
        uint64_t n = link->sent++, word;
        uint8_t id = message_id(n), *bytes = link->noise + pattern_start(UCX, n);
        size_t len = message_len(link->limits[UCX], n), header = n % 128 < len ? n % 128 : len;
        uct_iov_t iov[2];
        switch (n % LAYOUTS) {
        case AM_SHORT:
            memcpy(&word, bytes, sizeof word);
            POST(uct_ep_am_short(link->ep, id, word, bytes + sizeof word, len - sizeof word));
            break;
        case AM_SHORT_IOV:
            split(link, bytes, len, iov);
            POST(uct_ep_am_short_iov(link->ep, id, iov, 2));
            break;
        case AM_BCOPY:
            POST(uct_ep_am_bcopy(link->ep, id, pack, &(struct bytes){bytes, len}, 0));
            break;
        case AM_ZCOPY:
            split(link, bytes + header, len - header, iov);
            POST(uct_ep_am_zcopy(link->ep, id, bytes, header, iov, 2, 0, NULL));
            break;
        }
    }
}

/* The messages that the steps so far have had rclink send. */
static uint64_t expected;

static void receive_messages(struct link *link, uint64_t count)
{
    expected += count;
    while (link->received < expected)
        link_progress(link);
}

static void stream(struct link *link, enum side initiator)
{
    (initiator == UCX ? send_messages : receive_messages)(link, messages);
}

/* Grants ride on the replies. */
static void converse(struct link *link, enum side initiator)
{
    for (uint64_t burst = 0; burst < messages / 4 / BURST; burst++) {
        (initiator == UCX ? send_messages : receive_messages)(link, BURST);
        (initiator == UCX ? receive_messages : send_messages)(link, BURST);
    }
}

static void put(struct link *link, enum side initiator)
{
    memset(link->area, 0, AREA);
    memset(link->landing, 0, AREA);
    link_meet(link);
    size_t offset = 0;
    for (size_t i = 0; i < COUNT(TRANSFERS); offset += TRANSFERS[i++].len) {
        offset += GAP;
        uint8_t *bytes = link->noise + pattern_start(initiator, i);
        size_t len = TRANSFERS[i].len;
        uint64_t to = link->peer_area + offset;
        uct_iov_t iov[2];
        if (initiator != UCX) {
            memcpy(link->landing + offset, bytes, len);
            continue;
        }
        if (i % 2)
            CHECK(uct_ep_fence(link->ep, 0));
        switch (TRANSFERS[i].form) {
        case SHORT:
            POST(uct_ep_put_short(link->ep, bytes, len, to, link->peer_key));
            break;
        case BCOPY:
            POST(uct_ep_put_bcopy(link->ep, pack, &(struct bytes){bytes, len}, to, link->peer_key));
            break;
        case ZCOPY:
            split(link, bytes, len, iov);
            POST(uct_ep_put_zcopy(link->ep, iov, 2, to, link->peer_key, NULL));
            break;
        }
    }
    flush(link);
    link_meet(link);
    REQUIRE(memcmp(link->area, link->landing, AREA) == 0);
}

static void get(struct link *link, enum side initiator)
{
    memcpy(link->area, link->noise + pattern_start(UCX, 0), AREA);
    link_meet(link);
    size_t offset = 0;
    for (size_t i = 0; initiator == UCX && i < COUNT(TRANSFERS); offset += TRANSFERS[i++].len) {
        offset += GAP;
        size_t len = TRANSFERS[i].len;
        uint64_t from = link->peer_area + offset;
        uct_iov_t iov[2];
        memset(link->landing, 0, len);
        split(link, link->landing, len, iov);
        if (TRANSFERS[i].form == ZCOPY)
            COMPLETE(uct_ep_get_zcopy(link->ep, iov, 2, from, link->peer_key, &done));
        else /* rc_verbs has no short get. */
            COMPLETE(uct_ep_get_bcopy(link->ep, unpack, link->landing, len, from, link->peer_key,
                                      &done));
        REQUIRE(memcmp(link->landing, link->noise + pattern_start(RCLINK, 0) + offset, len) == 0);
    }
}

/* The atomics work on the second of three words. */
static uint64_t offer_word(struct link *link)
{
    memcpy(link->area, (uint64_t[]){0, FIRST_WORD, 0}, 3 * sizeof(uint64_t));
    link_meet(link);
    return link->peer_area + sizeof(uint64_t);
}

static void check_word(struct link *link, enum side initiator, uint64_t changed)
{
    uint64_t words[] = {0, initiator == UCX ? FIRST_WORD : changed, 0};
    link_meet(link);
    REQUIRE(memcmp(link->area, words, sizeof words) == 0);
}

static void fetch_add(struct link *link, enum side initiator)
{
    uint64_t word = offer_word(link), old = 0;
    for (uint64_t i = 0; initiator == UCX && i < ADDS; i += 2) {
        COMPLETE(uct_ep_atomic64_fetch(link->ep, UCT_ATOMIC_OP_ADD, ADDEND, &old, word,
                                       link->peer_key, &done));
        REQUIRE(old == FIRST_WORD + i * ADDEND);
        POST(uct_ep_atomic64_post(link->ep, UCT_ATOMIC_OP_ADD, ADDEND, word, link->peer_key));
    }
    flush(link);
    check_word(link, initiator, FIRST_WORD + ADDS * ADDEND);
}

static void compare_swap(struct link *link, enum side initiator)
{
    uint64_t word = offer_word(link), old = 0;
    /* A miss, a hit, and a miss that shows the hit. */
    const struct { uint64_t compare, swap, old; } tries[] = {
        {ADDEND, 1, FIRST_WORD}, {FIRST_WORD, SWAPPED, FIRST_WORD}, {FIRST_WORD, 2, SWAPPED},
    };
    for (size_t i = 0; initiator == UCX && i < COUNT(tries); i++) {
        COMPLETE(uct_ep_atomic_cswap64(link->ep, tries[i].compare, tries[i].swap, word,
                                       link->peer_key, &old, &done));
        REQUIRE(old == tries[i].old);
    }
    check_word(link, initiator, SWAPPED);
}

/* The target makes no progress until the flushes have ended. */
static void flush_alone(struct link *link, enum side initiator)
{
    if (initiator != UCX) {
        link_await();
        receive_messages(link, 2);
        return;
    }
    send_messages(link, 1);
    flush(link);
    send_messages(link, 1);
    while (POST(uct_iface_flush(link->iface, 0, NULL)) == UCS_INPROGRESS)
        link_progress(link);
    link_signal();
}

/* Each message is sent once the target has armed, and nothing else ends its sleep. */
static void wake(struct link *link, enum side initiator)
{
    struct pollfd event = {.events = POLLIN};
    CHECK(uct_iface_event_fd_get(link->iface, &event.fd));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        if (initiator == UCX) {
            link_await();
            send_messages(link, 1);
            flush(link);
            continue;
        }
        ucs_status_t status;
        while ((status = uct_iface_event_arm(link->iface, UCT_EVENT_RECV)) == UCS_ERR_BUSY)
            link_progress(link);
        CHECK(status);
        REQUIRE(poll(&event, 1, 0) == 0);
        link_signal();
        REQUIRE(poll(&event, 1, -1) == 1);
        receive_messages(link, 1);
    }
}

static void notice_death(struct link *link)
{
    while (link->failure == UCS_OK) {
        CHECK(uct_ep_check(link->ep, 0, NULL));
        usleep(20000);
        uct_worker_progress(link->worker);
    }
    REQUIRE(link->failure == UCS_ERR_ENDPOINT_TIMEOUT);
}

static void on_alarm(int signal)
{
    static const char text[] = "ucx failed: a step has hung\n";
    _exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? 2 : 1);
}

int main(int argc, char **argv)
{
    static const struct { const char *name; void (*run)(struct link *, enum side); } steps[] = {
        {"stream", stream}, {"converse", converse}, {"put", put}, {"get", get},
        {"fetch-add", fetch_add}, {"compare-swap", compare_swap}, {"flush", flush_alone},
        {"wake", wake},
    };
    static struct link link;
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts(ucp_get_version_string()) < 0;
    REQUIRE(argc == 4);
    messages = strtoull(argv[2], NULL, 10);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGALRM, on_alarm);
    alarm(PATIENCE_SECONDS);

    link_open(&link, argv[1]);
    link_meet(&link);
    for (size_t i = 0; i < COUNT(steps); i++) {
        for (enum side initiator = UCX; initiator <= RCLINK; initiator++) {
            alarm(PATIENCE_SECONDS);
            steps[i].run(&link, initiator);
            flush(&link);
            printf("ucx passed %s by %s\n", steps[i].name, initiator == UCX ? "ucx" : "rclink");
            link_meet(&link);
        }
    }
    REQUIRE(link.received == expected);
    if (strcmp(argv[3], "ucx") == 0)
        raise(SIGKILL);
    notice_death(&link);
    puts("ucx passed death of rclink");
    return 0;
}
