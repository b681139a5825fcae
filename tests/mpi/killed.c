/* Kills rank 1 once every two ranks are connected, while the others are still talking to it. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

#define SIZE 300000

int main(void) {
    start();
    uint8_t *out = allocate(SIZE * ranks), *in = allocate(SIZE * ranks);
    for (int round = 0; round < 20; round++) {
        if (rank == 1 && round == 10) {
            fprintf(stderr, "rank 1 is being killed\n");
            /* The launcher may drop output that it has not forwarded when a rank dies. */
            usleep(300000);
            raise(SIGKILL);
        }
        MPI_Alltoall(out, SIZE, MPI_BYTE, in, SIZE, MPI_BYTE, MPI_COMM_WORLD);
    }
    return finish();
}
