/* What the two programs agree on. tests/programs/interop/script.rs says the same in Rust. */

#ifndef SCRIPT_H
#define SCRIPT_H

#include <stddef.h>
#include <stdint.h>

enum side { UCX, RCLINK };
enum form { SHORT, BCOPY, ZCOPY };
enum layout { AM_SHORT, AM_SHORT_IOV, AM_BCOPY, AM_ZCOPY, LAYOUTS };

enum {
    AREA = 1 << 18, /* bytes that each side exposes */
    SEEDS = 65521,  /* places in the noise at which a pattern can start */
    NOISE = AREA + SEEDS,
    GAP = 3,        /* untouched bytes before each transfer */
    AM_IDS = 32,
    BURST = 16,     /* messages before the other side replies */
    ADDS = 50,
};

static const struct transfer { enum form form; size_t len; } TRANSFERS[] = {
    {SHORT, 1}, {SHORT, 61}, {BCOPY, 1}, {BCOPY, 4097}, {BCOPY, 8192},
    {ZCOPY, 65}, {ZCOPY, 4096}, {ZCOPY, 200003},
};

/* No two bytes are alike, and the sums carry and wrap. */
static const uint64_t FIRST_WORD = 0xf1e2d3c4b5a69788, ADDEND = 0x0102030405060708,
                      SWAPPED = 0x1122334455667788;

/* The longest messages that a side can send. */
struct limits { uint64_t max_short, max_segment; };

static inline void make_noise(uint8_t *noise)
{
    uint32_t state = 1;
    for (size_t i = 0; i < NOISE; i++) {
        state = state * 1664525 + 1013904223;
        noise[i] = state >> 24;
    }
}

/* Where in the noise a side's pattern number `n` starts. */
static inline size_t pattern_start(enum side side, uint64_t n)
{
    return (2 * n + side) * 7919 % SEEDS;
}

/* The length of a side's message number `n`: the longest, the shortest, and then any. */
static inline size_t message_len(struct limits limits, uint64_t n)
{
    uint64_t min = n % LAYOUTS == AM_SHORT ? 8 : 0;
    uint64_t max = n % LAYOUTS < AM_BCOPY ? limits.max_short : limits.max_segment;
    switch (n / LAYOUTS % 32) {
    case 0: return max;
    case 1: return min;
    default: return min + (n * 2654435761 >> 8) % (max - min + 1);
    }
}

static inline uint8_t message_id(uint64_t n)
{
    return (n + n / AM_IDS) % AM_IDS;
}

#endif
