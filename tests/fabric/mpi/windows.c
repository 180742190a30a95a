/* An MPI job that checks its own results: messages, and each kind of access to a window. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGS 100000
#define ROUNDS 50

/* Where things are in each rank's window, in longs. */
enum {
    TICKETS,
    LOCK,
    GUARDED,
    SUMS,
    COPY = SUMS + LONGS,
    WINDOW_LONGS = COPY + LONGS
};

static int rank;
static int ranks;
static long mine[LONGS];
static long got[LONGS];

static void check(bool holds, const char *what)
{
    if (!holds) {
        (void)fprintf(stderr, "rank %d: wrong %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void check_run(const long *values, long step, long first, const char *what)
{
    for (long i = 0; i < LONGS; i++)
        check(values[i] == first + step * i, what);
}

static void pass_messages(void)
{
    int before = (rank + ranks - 1) % ranks;

    MPI_Sendrecv(mine, LONGS, MPI_LONG, (rank + 1) % ranks, 0, got, LONGS, MPI_LONG, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_run(got, 1, before, "message");
    MPI_Allreduce(mine, got, LONGS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    check_run(got, ranks, (long)ranks * (ranks - 1) / 2, "reduction");
}

static void access_between_fences(MPI_Win window, const long *memory)
{
    int next = (rank + 1) % ranks;

    MPI_Win_fence(0, window);
    MPI_Put(mine, LONGS, MPI_LONG, next, COPY, LONGS, MPI_LONG, window);
    for (int target = 0; target < ranks; target++)
        MPI_Accumulate(mine, LONGS, MPI_LONG, target, SUMS, LONGS, MPI_LONG, MPI_SUM, window);
    MPI_Win_fence(0, window);
    check_run(memory + COPY, 1, (rank + ranks - 1) % ranks, "put");
    check_run(memory + SUMS, ranks, (long)ranks * (ranks - 1) / 2, "accumulate");
    MPI_Get(got, LONGS, MPI_LONG, next, COPY, LONGS, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    check_run(got, 1, rank, "get");
}

/* Every number from zero up must be drawn once, which the sum shows. */
static void draw_tickets(MPI_Win window)
{
    const long one = 1;
    const long count = (long)ranks * ROUNDS;
    long sum = 0;

    for (int round = 0; round < ROUNDS; round++) {
        long ticket = 0;

        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, TICKETS, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    check(sum == count * (count - 1) / 2, "tickets");
}

static void swap_lock(MPI_Win window, long from, long to)
{
    for (long old = -1; old != from; MPI_Win_flush(0, window))
        MPI_Compare_and_swap(&to, &from, &old, MPI_LONG, 0, LOCK, window);
}

/* The get and the put lose a count unless compare-and-swap keeps the other ranks out. */
static void count_under_a_lock(MPI_Win window)
{
    long value = 0;

    for (int round = 0; round < ROUNDS / 10; round++) {
        swap_lock(window, 0, rank + 1);
        MPI_Get(&value, 1, MPI_LONG, 0, GUARDED, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, GUARDED, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        swap_lock(window, rank + 1, 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Get_accumulate(NULL, 0, MPI_LONG, &value, 1, MPI_LONG, 0, GUARDED, 1, MPI_LONG, MPI_NO_OP,
                       window);
    MPI_Win_flush(0, window);
    check(value == (long)ranks * (ROUNDS / 10), "count under the lock");
}

static void use_window(MPI_Win window, long *memory)
{
    for (long i = 0; i < WINDOW_LONGS; i++)
        memory[i] = 0;
    access_between_fences(window, memory);
    MPI_Win_lock_all(0, window);
    draw_tickets(window);
    count_under_a_lock(window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

int main(int count, char **words)
{
    static long own_memory[WINDOW_LONGS];
    long *memory = NULL;
    MPI_Win window;

    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (long i = 0; i < LONGS; i++)
        mine[i] = rank + i;
    pass_messages();
    MPI_Win_create(own_memory, sizeof(own_memory), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    use_window(window, own_memory);
    MPI_Win_allocate(sizeof(own_memory), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &memory,
                     &window);
    use_window(window, memory);
    printf("rank %d of %d is right\n", rank, ranks);
    return MPI_Finalize();
}
