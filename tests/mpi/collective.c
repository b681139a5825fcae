/* Runs collectives at sizes that take each protocol, and checks every byte. */
#include "check.h"

static const int SIZES[] = {0, 1, 8, 100, 4096, 12289, 70001, 300007};

static uint32_t seed_of(int size, int from, int to) {
    return (uint32_t)((size * ranks + from) * ranks + to);
}

static void broadcast(MPI_Comm comm, int size) {
    uint8_t *data = allocate(size);
    for (int root = 0; root < ranks; root++) {
        if (rank == root)
            fill(data, size, seed_of(size, root, root));
        MPI_Bcast(data, size, MPI_BYTE, root, comm);
        CHECK(matches(data, size, seed_of(size, root, root)));
    }
    free(data);
}

static void gather_to_all(MPI_Comm comm, int size) {
    uint8_t *mine = allocate(size), *all = allocate(size * ranks);
    fill(mine, size, seed_of(size, rank, 0));
    MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, comm);
    for (int from = 0; from < ranks; from++)
        CHECK(matches(all + from * size, size, seed_of(size, from, 0)));
    free(mine);
    free(all);
}

static void all_to_all(MPI_Comm comm, int size) {
    uint8_t *out = allocate(size * ranks), *in = allocate(size * ranks);
    MPI_Request request;
    for (int to = 0; to < ranks; to++)
        fill(out + to * size, size, seed_of(size, rank, to));
    MPI_Ialltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int from = 0; from < ranks; from++)
        CHECK(matches(in + from * size, size, seed_of(size, from, rank)));
    free(out);
    free(in);
}

static void reduce(MPI_Comm comm, int size) {
    int count = size / (int)sizeof(int64_t);
    int64_t *terms = allocate(size), *sums = allocate(size);
    for (int index = 0; index < count; index++)
        terms[index] = (index + 1) * (rank + 1);
    MPI_Allreduce(terms, sums, count, MPI_INT64_T, MPI_SUM, comm);
    for (int index = 0; index < count; index++)
        CHECK(sums[index] == (index + 1) * ranks * (ranks + 1) / 2);
    MPI_Scan(terms, sums, count, MPI_INT64_T, MPI_SUM, comm);
    for (int index = 0; index < count; index++)
        CHECK(sums[index] == (index + 1) * (rank + 1) * (rank + 2) / 2);
    free(terms);
    free(sums);
}

static void run_all(MPI_Comm comm) {
    MPI_Comm_rank(comm, &rank);
    for (int index = 0; index < LENGTH(SIZES); index++) {
        broadcast(comm, SIZES[index]);
        gather_to_all(comm, SIZES[index]);
        all_to_all(comm, SIZES[index]);
        reduce(comm, SIZES[index]);
    }
}

int main(void) {
    MPI_Comm reversed;
    start();
    run_all(MPI_COMM_WORLD);
    /* Here a sender's rank differs from its place in the address vector. */
    MPI_Comm_split(MPI_COMM_WORLD, 0, ranks - rank, &reversed);
    run_all(reversed);
    MPI_Comm_free(&reversed);
    return finish();
}
