/* Starts 100,000 sends, passes a barrier that is queued behind them, and only then receives. */
#include "check.h"

#define COUNT 100000

int main(void) {
    static int values[COUNT];
    static MPI_Request sends[COUNT];
    start();
    for (int index = 0; rank == 0 && index < COUNT; index++) {
        values[index] = index;
        MPI_Isend(&values[index], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &sends[index]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int index = 0; index < COUNT; index++) {
        if (rank == 0) {
            MPI_Wait(&sends[index], MPI_STATUS_IGNORE);
        } else if (rank == 1) {
            int value = -1;
            MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(value == index);
        }
    }
    return finish();
}
