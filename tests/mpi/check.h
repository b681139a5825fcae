/* What the checking programs share: starting, finishing, and data that shows where it came from. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

static int rank, ranks;

static inline void check(int holds, const char *condition, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s:%d: %s is false\n", rank, file, line, condition);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static inline void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks >= 2);
}

static inline int finish(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("all %d ranks passed\n", ranks);
    return MPI_Finalize();
}

static inline void *allocate(size_t size) {
    void *memory = calloc(size + 1, 1);
    CHECK(memory != NULL);
    return memory;
}

/* The pattern has no short period, so a fragment in the wrong place does not match. */
static inline uint8_t pattern(uint32_t seed, size_t offset) {
    uint32_t mixed = (seed * 0x85ebca6bu + (uint32_t)offset + 1) * 0x9e3779b1u;
    return (uint8_t)(((mixed ^ mixed >> 15) * 0xc2b2ae35u) >> 24);
}

static inline void fill(uint8_t *data, size_t size, uint32_t seed) {
    for (size_t offset = 0; offset < size; offset++)
        data[offset] = pattern(seed, offset);
}

static inline int matches(const uint8_t *data, size_t size, uint32_t seed) {
    for (size_t offset = 0; offset < size; offset++) {
        if (data[offset] != pattern(seed, offset)) {
            fprintf(stderr, "rank %d: byte %zu of %zu is wrong\n", rank, offset, size);
            return 0;
        }
    }
    return 1;
}

static inline int bytes_of(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}
