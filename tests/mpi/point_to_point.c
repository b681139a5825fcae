/* Sends between every two ranks, in each way that MPI can receive, and checks every byte. */
#include "check.h"

#define WORLD MPI_COMM_WORLD
#define GUARD 0xa5

static const int SIZES[] = {0, 1, 8, 65, 1000, 4096, 12289, 70001, 300007, (1 << 20) + 3};

enum way { EXPECTED, UNEXPECTED, SYNCHRONOUS, PROBED, CLAIMED, WAYS };

static uint32_t seed_of(int size, int from, int tag) {
    return (uint32_t)((size * ranks + from) * 100 + tag);
}

/* Each rank sends to the one that is `distance` ahead, which is itself if that is 0. */
static void shift(int distance, int size, enum way way) {
    int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks, tag = way;
    uint8_t *out = allocate(size), *in = allocate(size);
    MPI_Request send, receive;
    MPI_Message message;
    MPI_Status status;
    fill(out, size, seed_of(size, rank, tag));
    in[size] = GUARD;

    if (way == EXPECTED)
        MPI_Irecv(in, size + 1, MPI_BYTE, from, tag, WORLD, &receive);
    /* This also keeps the wildcards of one shift from matching a message of the next. */
    MPI_Barrier(WORLD);
    (way == SYNCHRONOUS ? MPI_Issend : MPI_Isend)(out, size, MPI_BYTE, to, tag, WORLD, &send);

    if (way == EXPECTED) {
        MPI_Wait(&receive, &status);
    } else if (way == CLAIMED) {
        MPI_Mprobe(MPI_ANY_SOURCE, tag, WORLD, &message, &status);
        CHECK(status.MPI_SOURCE == from && bytes_of(&status) == size);
        MPI_Mrecv(in, size + 1, MPI_BYTE, &message, &status);
    } else if (way == PROBED) {
        MPI_Probe(from, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == tag && bytes_of(&status) == size);
        MPI_Recv(in, size + 1, MPI_BYTE, from, tag, WORLD, &status);
    } else {
        if (way == UNEXPECTED)
            MPI_Barrier(WORLD);
        MPI_Recv(in, size + 1, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    }
    CHECK(status.MPI_SOURCE == from && status.MPI_TAG == tag && bytes_of(&status) == size);
    CHECK(matches(in, size, seed_of(size, from, tag)) && in[size] == GUARD);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
    free(in);
}

/* A small message must not overtake a large one that was sent before it. */
static void keep_order(void) {
    enum { COUNT = LENGTH(SIZES) };
    int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks, largest = SIZES[COUNT - 1];
    uint8_t *out = allocate(largest), *in = allocate(largest);
    MPI_Request sends[COUNT];
    MPI_Status status;
    fill(out, largest, rank);
    MPI_Barrier(WORLD);
    for (int index = COUNT - 1; index >= 0; index--)
        MPI_Isend(out, SIZES[index], MPI_BYTE, to, 0, WORLD, &sends[index]);
    for (int index = COUNT - 1; index >= 0; index--) {
        fill(in, SIZES[index], ranks);
        MPI_Recv(in, largest, MPI_BYTE, from, 0, WORLD, &status);
        CHECK(bytes_of(&status) == SIZES[index] && matches(in, SIZES[index], from));
    }
    for (int index = 0; index < COUNT; index++)
        MPI_Wait(&sends[index], MPI_STATUS_IGNORE);
    free(out);
    free(in);
}

static void cancel_receive(void) {
    MPI_Request receive;
    MPI_Status status;
    int value, is_cancelled;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, WAYS, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

int main(void) {
    start();
    for (int distance = 0; distance < ranks; distance++)
        for (int index = 0; index < LENGTH(SIZES); index++)
            for (enum way way = EXPECTED; way < WAYS; way++)
                shift(distance, SIZES[index], way);
    keep_order();
    cancel_receive();
    return finish();
}
