/* Usage: race ping|stream SIZE plain|touch
 *
 * Prints the seconds that one message takes between two ranks, and then the floor before and after:
 * the seconds that a cache line takes from one rank's CPU to the other's. With `touch`, the sender
 * writes every cache line of a message and the receiver reads every one.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define SPAN 0.03 /* The seconds that are measured, after at least half as long a warm-up. */
#define WINDOW 64
#define WINDOW_BYTES (4 << 20)
#define LINE 64
#define FLOOR_TRIPS 2000

static int size, window, is_touching;
static size_t stride;
static uint8_t *out, *in;

static void produce(uint8_t *data, long round) {
    for (int offset = 0; is_touching && offset < size; offset += LINE)
        data[offset] = (uint8_t)round;
}

static void consume(const uint8_t *data, long round) {
    for (int offset = 0; is_touching && offset < size; offset += LINE)
        CHECK(data[offset] == (uint8_t)round);
}

static void ping(long round) {
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            produce(out, round);
            MPI_Send(out, size, MPI_BYTE, 1 - rank, 0, WORLD);
        } else {
            MPI_Recv(in, size, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
            consume(in, round);
        }
    }
}

/* Rank 0 sends a window of messages, each from its own buffer, and rank 1 acknowledges them. */
static void stream(long round) {
    static MPI_Request requests[WINDOW];
    MPI_Status *volatile ignored = MPI_STATUSES_IGNORE; /* GCC takes MPICH's for an empty array. */
    for (int slot = 0; slot < window; slot++) {
        if (rank == 0) {
            produce(out + slot * stride, round);
            MPI_Isend(out + slot * stride, size, MPI_BYTE, 1, 0, WORLD, &requests[slot]);
        } else {
            MPI_Irecv(in + slot * stride, size, MPI_BYTE, 0, 0, WORLD, &requests[slot]);
        }
    }
    MPI_Waitall(window, requests, ignored);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    } else {
        for (int slot = 0; slot < window; slot++)
            consume(in + slot * stride, round);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    }
}

/* Returns rank 0's time on both ranks, so that they agree on when to stop. */
static double time_rounds(void (*loop)(long), long rounds) {
    MPI_Barrier(WORLD);
    double begin = MPI_Wtime();
    for (long round = 0; round < rounds; round++)
        loop(round);
    double seconds = MPI_Wtime() - begin;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
    return seconds;
}

/* The runner gives each job its own /dev/shm, so the name is free and needs no removal. */
static atomic_long *share_line(void) {
    int file = shm_open("/race-floor", O_CREAT | O_RDWR, 0600);
    CHECK(file >= 0 && ftruncate(file, LINE) == 0);
    void *line = mmap(NULL, LINE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(line != MAP_FAILED);
    return line;
}

/* Takes the best of a few batches, so that one interrupt does not spoil the round. */
static double time_floor(atomic_long *line) {
    static long turn;
    double best = 1;
    for (int batch = 0; batch < 5; batch++) {
        double begin = MPI_Wtime();
        for (int trip = 0; trip < FLOOR_TRIPS; trip++, turn += 2) {
            while (atomic_load_explicit(line, memory_order_acquire) != turn + rank)
                continue;
            atomic_store_explicit(line, turn + rank + 1, memory_order_release);
        }
        double each = (MPI_Wtime() - begin) / (2 * FLOOR_TRIPS);
        best = each < best ? each : best;
    }
    return best;
}

static uint8_t *allocate_window(void) {
    void *memory = NULL;
    CHECK(posix_memalign(&memory, 4096, window * stride) == 0);
    return memset(memory, 1, window * stride);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 4 && ranks == 2);
    void (*loop)(long) = strcmp(argv[1], "ping") == 0 ? ping : stream;
    size = atoi(argv[2]);
    is_touching = strcmp(argv[3], "touch") == 0;
    CHECK(size > 0);
    stride = ((size_t)size + LINE - 1) / LINE * LINE;
    window = loop == ping ? 1 : WINDOW;
    while (window > 2 && window * stride > WINDOW_BYTES)
        window /= 2;
    out = allocate_window();
    in = allocate_window();
    atomic_long *line = share_line();

    /* The first rounds connect and fault pages in, so they say nothing about the rate. */
    time_rounds(loop, 4);
    long rounds = 4;
    double seconds;
    while ((seconds = time_rounds(loop, rounds)) < SPAN / 2)
        rounds *= 2;
    rounds = (long)(rounds * SPAN / seconds) + 1;

    double floor_before = time_floor(line);
    seconds = time_rounds(loop, rounds);
    MPI_Barrier(WORLD);
    double floor_after = time_floor(line);
    long messages = rounds * (loop == ping ? 2 : window);
    if (rank == 0)
        printf("race: %g %g %g\n", seconds / messages, floor_before, floor_after);
    return finish();
}
