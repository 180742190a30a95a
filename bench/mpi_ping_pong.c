/* Usage: mpi_ping_pong BYTES COUNT, on two ranks. Prints the time one way, in microseconds. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES 4096

static void bounce(int rank, char *out, char *in, int size, long count)
{
    for (long i = 0; i < count; i++) {
        if (rank == 0)
            MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(in, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int word_count, char **words)
{
    int rank = 0;

    if (word_count != 3)
        return 2;
    int size = (int)strtol(words[1], NULL, 10);
    long count = strtol(words[2], NULL, 10);
    size_t room = ((size_t)size / PAGE_BYTES + 1) * PAGE_BYTES;
    char *buffers = aligned_alloc(PAGE_BYTES, 2 * room);
    if (!buffers)
        return 1;
    memset(buffers, 1, 2 * room);
    MPI_Init(&word_count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bounce(rank, buffers, buffers + room, size, count / 10 + 1);
    double start_s = MPI_Wtime();
    bounce(rank, buffers, buffers + room, size, count);
    if (rank == 0)
        printf("%f\n", (MPI_Wtime() - start_s) * 1e6 / 2 / (double)count);
    free(buffers);
    return MPI_Finalize();
}
