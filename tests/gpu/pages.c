/*
 * Measures paged transfers of 32 KiB pages from another process's pool into a GPU, beside one
 * cuMemcpy of as many bytes from pinned memory. Usage: quiesce-gpu-pages [PAGES]
 */
#include "harness/gpu.h"

#include <quiesce/quiesce.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ARRAYS = 64,
    PAGE_BYTES = 32 << 10,
    DEFAULT_PAGES = 256,
    MOST_PAGES = 1024,
    PAIRS = 9
};

#define GOAL 0.8

struct bench {
    qs_worker *worker;
    qs_peer peer;
    qs_remote remote;
    qs_array arrays[ARRAYS];
    uint32_t here[MOST_PAGES];
    uint32_t there[MOST_PAGES];
    qs_pages pages;
    size_t size;
    char *on_gpu;
    char *pinned;
};

static void check(qs_status status)
{
    if (status != QS_OK) {
        (void)fprintf(stderr, "quiesce-gpu-pages: %s\n", qs_last_error());
        exit(EXIT_FAILURE);
    }
}

static qs_worker *open_worker(size_t size)
{
    qs_worker *worker = NULL;

    check(qs_worker_open(&QS_WORKER_OPTIONS(.pool_bytes = 2 * size + (1 << 30)), &worker));
    return worker;
}

static void list_arrays(char *start, size_t page_count, qs_array *arrays)
{
    for (size_t i = 0; i < ARRAYS; i++)
        arrays[i] = (qs_array){start + i * page_count * PAGE_BYTES, page_count, PAGE_BYTES};
}

/* Grants twice as many pages as are read, each with its number in every byte, until its peer goes.
 */
static void own(const char *address, size_t page_count, size_t size)
{
    qs_worker *worker = open_worker(size);
    uint8_t ticket[QS_GRANT_BYTES];
    qs_array arrays[ARRAYS];
    qs_event event = {0};
    void *memory = NULL;
    qs_op grant;

    check(qs_alloc(worker, 2 * size, &memory));
    for (size_t page = 0; page < 2 * size / PAGE_BYTES; page++)
        memset((char *)memory + page * PAGE_BYTES, (uint8_t)page, PAGE_BYTES);
    list_arrays(memory, 2 * page_count, arrays);
    check(qs_grant_arrays(worker, QS_ANY_PEER, arrays, ARRAYS, QS_ACCESS_READ, NULL, &grant));
    check(qs_grant_export(worker, grant, ticket));
    check(qs_listen(worker, address, NULL));
    while (qs_wait(worker, &event, 1, 60 * QS_SECOND) > 0 && event.kind != QS_EVENT_PEER_DOWN) {
        if (event.kind == QS_EVENT_PEER_UP)
            check(qs_send(worker, event.peer, 0, ticket, sizeof(ticket), NULL, NULL));
    }
    qs_worker_close(worker);
}

static void finish(struct bench *bench, qs_status status, const qs_op *op)
{
    check(status);
    check(qs_await(bench->worker, *op, NULL));
}

static void set_up(struct bench *bench, const char *address, size_t page_count)
{
    uint8_t ticket[QS_GRANT_BYTES];
    qs_region region;
    qs_op op;

    gpu_start();
    bench->worker = open_worker(0);
    bench->on_gpu = gpu_alloc(bench->size);
    bench->pinned = gpu_alloc_pinned(bench->size);
    check(qs_register(bench->worker, bench->on_gpu, bench->size,
                      &QS_REGION_OPTIONS(.kind = QS_MEMORY_CUDA), &region));
    finish(bench, qs_connect(bench->worker, address, NULL, &bench->peer, &op), &op);
    finish(bench, qs_recv(bench->worker, bench->peer, 0, ticket, sizeof(ticket), NULL, &op), &op);
    check(qs_grant_import(ticket, sizeof(ticket), &bench->remote));
    list_arrays(bench->on_gpu, page_count, bench->arrays);
    for (uint32_t i = 0; i < page_count; i++) {
        bench->here[i] = (uint32_t)page_count - 1 - i;
        bench->there[i] = 2 * i;
    }
    bench->pages = QS_PAGES(.arrays = bench->arrays, .array_count = ARRAYS, .count = page_count,
                            .indexes = bench->here, .remote_indexes = bench->there);
}

static double time_pages(struct bench *bench)
{
    uint64_t start_ns = qs_now_ns();
    qs_op op;

    finish(bench,
           qs_read_pages(bench->worker, bench->peer, &bench->remote, &bench->pages, NULL, &op),
           &op);
    return (double)(qs_now_ns() - start_ns);
}

static double time_copy(struct bench *bench)
{
    uint64_t start_ns = qs_now_ns();

    gpu_copy(bench->on_gpu, bench->pinned, bench->size);
    return (double)(qs_now_ns() - start_ns);
}

static bool has_right_bytes(const struct bench *bench)
{
    size_t count = bench->pages.count;
    bool is_right = true;

    gpu_copy(bench->pinned, bench->on_gpu, bench->size);
    for (size_t i = 0; i < ARRAYS * count; i++) {
        const char *page =
            bench->pinned + (i / count * count + bench->here[i % count]) * PAGE_BYTES;

        is_right &= (uint8_t)*page == (uint8_t)(i / count * 2 * count + bench->there[i % count]) &&
                    memcmp(page, page + 1, PAGE_BYTES - 1) == 0;
    }
    return is_right;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, PAIRS, sizeof(*values), compare);
    return values[PAIRS / 2];
}

static void report(struct bench *bench)
{
    double rates[PAIRS];
    double ratios[PAIRS];

    for (size_t i = 0; i < PAIRS; i++) {
        double copy_ns = time_copy(bench);
        double pages_ns = time_pages(bench);

        rates[i] = (double)bench->size / pages_ns;
        ratios[i] = copy_ns / pages_ns;
    }
    printf("%zu pages of 32 KiB from each of %d arrays, into a GPU over shared memory: %.1f GB/s\n",
           bench->pages.count, ARRAYS, median(rates));
    printf("Against one pinned cuMemcpy: %.2f. At least %.1f: %s\n", median(ratios), GOAL,
           median(ratios) >= GOAL ? "holds" : "MISSED");
}

int main(int argc, char **argv)
{
    size_t page_count = argc > 1 ? strtoul(argv[1], NULL, 10) : DEFAULT_PAGES;
    static struct bench bench;
    char address[64];
    int status = 0;

    if (argc > 2 || page_count < 1 || page_count > MOST_PAGES) {
        (void)fprintf(stderr, "Usage: quiesce-gpu-pages [PAGES], with 1 to %d pages\n", MOST_PAGES);
        return 2;
    }
    bench.size = page_count * ARRAYS * PAGE_BYTES;
    (void)snprintf(address, sizeof(address), "shm://gpu-pages-%d", (int)getpid());
    pid_t owner = fork();
    if (owner == 0) {
        own(address, page_count, bench.size);
        return EXIT_SUCCESS;
    }
    set_up(&bench, address, page_count);
    report(&bench);
    bool is_right = has_right_bytes(&bench);
    if (!is_right)
        (void)fprintf(stderr, "quiesce-gpu-pages: a page came with the wrong bytes\n");
    qs_worker_close(bench.worker);
    gpu_free(bench.on_gpu);
    waitpid(owner, &status, 0);
    return is_right && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
