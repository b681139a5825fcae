/* The transport of the race on a bare ring in each direction, which shows what two copies cost.
 * It has no matching and no failure handling: receives must be waited for in the order of the sends,
 * and have their lengths. It cannot run `solo`. */
#include <err.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "transport.h"

#ifndef RING_BYTES
#define RING_BYTES (1 << 20)
#endif
#ifndef RECORD_BYTES
#define RECORD_BYTES (16 << 10)
#endif
#define LINE 64
/* A record starts with its stamp, which is the complement of its position and is stored last. */
#define STAMP sizeof(uint64_t)

struct ring {
    _Alignas(4096) _Atomic uint64_t consumed;
    /* A record that passes the end runs on, instead of wrapping. */
    _Alignas(4096) unsigned char bytes[RING_BYTES + RECORD_BYTES];
};

struct receive {
    unsigned char *room;
    size_t len;
};

static struct ring *outgoing, *incoming;
static uint64_t head, head_limit, tail, published_tail;
static struct receive receives[WINDOW];
static unsigned started_receives;

/* Copies in vectors, because glibc's memcpy is several times slower at some sizes and alignments. */
static inline void copy(unsigned char *to, const unsigned char *from, size_t len)
{
    typedef unsigned char vector __attribute__((vector_size(32), aligned(1), may_alias));
    if (len < sizeof(vector)) {
        memcpy(to, from, len);
        return;
    }
    size_t last = len - sizeof(vector);
    for (size_t offset = 0; offset < last; offset += sizeof(vector))
        *(volatile vector *)(to + offset) = *(const vector *)(from + offset);
    *(vector *)(to + last) = *(const vector *)(from + last);
}

static inline size_t fragment(size_t left)
{
    return left < RECORD_BYTES - STAMP ? left : RECORD_BYTES - STAMP;
}

static inline uint64_t record_end(uint64_t position, size_t len)
{
    return (position + STAMP + len + LINE - 1) & -(uint64_t)LINE;
}

void transport_prepare(void)
{
    int flags = MAP_SHARED | MAP_ANONYMOUS;
    outgoing = mmap(NULL, 2 * sizeof(struct ring), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (outgoing == MAP_FAILED)
        err(1, "mapping the rings");
}

void transport_connect(int is_leader, int reading, int writing)
{
    (void)reading;
    (void)writing;
    incoming = outgoing + is_leader;
    outgoing += !is_leader;
}

request transport_send(uint64_t tag, const void *data, size_t len)
{
    (void)tag;
    for (size_t sent = 0; sent < len;) {
        size_t part = fragment(len - sent);
        uint64_t end = record_end(head, part);
        while (end > head_limit)
            head_limit = RING_BYTES + atomic_load(&outgoing->consumed);
        unsigned char *record = outgoing->bytes + head % RING_BYTES;
        copy(record + STAMP, (const unsigned char *)data + sent, part);
        atomic_store_explicit((_Atomic uint64_t *)record, ~head, memory_order_release);
        head = end;
        sent += part;
    }
    return NULL;
}

request transport_receive(uint64_t tag, void *room, size_t len)
{
    (void)tag;
    struct receive *receive = &receives[started_receives++ % WINDOW];
    receive->room = room;
    receive->len = len;
    return receive;
}

void transport_wait(request started)
{
    const struct receive *receive = started;
    for (size_t taken = 0; receive != NULL && taken < receive->len;) {
        size_t part = fragment(receive->len - taken);
        unsigned char *record = incoming->bytes + tail % RING_BYTES;
        while (atomic_load((_Atomic uint64_t *)record) != ~tail)
            continue;
        copy(receive->room + taken, record + STAMP, part);
        tail = record_end(tail, part);
        taken += part;
        if (tail - published_tail >= RING_BYTES / 8) {
            published_tail = tail;
            atomic_store_explicit(&incoming->consumed, tail, memory_order_release);
        }
    }
}
