/* CUDA memory, which the CPU cannot touch. */
#include "side.h"

#include <dlfcn.h>

#define SIZE (256 * (size_t)1024)
#define CUDA(name, type)                                                                           \
    (((union {                                                                                     \
         void *symbol;                                                                             \
         type call;                                                                                \
     }){dlsym(driver, name)})                                                                      \
         .call)

typedef int (*with_flags)(unsigned);
typedef int (*with_device)(void **, int);
typedef int (*with_pointer)(void *);
typedef int (*with_size)(void **, size_t);
typedef int (*with_two_pointers)(void *, const void *, size_t);

static void *driver;

struct device_buffer {
    void *address;
    struct fid_mr *region;
};

static int open_gpu_pair(void **state)
{
    static struct pair pair;
    struct side *sides[] = {&pair.a, &pair.b};
    void *context = NULL;

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert_non_null(driver);
    OK(CUDA("cuInit", with_flags)(0));
    OK(CUDA("cuDevicePrimaryCtxRetain", with_device)(&context, 0));
    OK(CUDA("cuCtxPushCurrent_v2", with_pointer)(context));
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        struct fi_info *hints = hints_new(USUAL | FI_HMEM);

        hints->domain_attr->mr_mode = FI_MR_HMEM;
        side_prepare(sides[i], hints, 0);
    }
    pair_introduce(&pair);
    *state = &pair;
    return 0;
}

static int register_as(struct side *side, enum fi_hmem_iface device, struct device_buffer *buffer)
{
    const struct fi_mr_attr attributes = {.mr_iov = &(struct iovec){buffer->address, SIZE},
                                          .iov_count = 1,
                                          .access = FI_SEND | FI_RECV | BOTH_WAYS,
                                          .requested_key = KEY,
                                          .iface = device};

    return fi_mr_regattr(side->domain, &attributes, 0, &buffer->region);
}

static void fill(struct device_buffer buffer, int value)
{
    uint8_t *bytes = bytes_new(SIZE, value);

    OK(CUDA("cuMemcpy", with_two_pointers)(buffer.address, bytes, SIZE));
    free(bytes);
}

static struct device_buffer buffer_new(struct side *side, int value)
{
    struct device_buffer buffer;

    OK(CUDA("cuMemAlloc_v2", with_size)(&buffer.address, SIZE));
    OK(register_as(side, FI_HMEM_CUDA, &buffer));
    fill(buffer, value);
    return buffer;
}

static void buffer_free(struct device_buffer buffer)
{
    OK(fi_close(&buffer.region->fid));
    OK(CUDA("cuMemFree_v2", with_pointer)(buffer.address));
}

static void assert_holds(struct device_buffer buffer, size_t size, int value)
{
    uint8_t *bytes = bytes_new(size, 0);

    OK(CUDA("cuMemcpy", with_two_pointers)(bytes, buffer.address, size));
    assert_true(bytes_all(bytes, size, value));
    free(bytes);
}

static void messages_reads_and_writes_move_it(void **state)
{
    const size_t sizes[] = {8, SIZE};
    struct pair *pair = *state;
    struct device_buffer here = buffer_new(&pair->a, 1);
    struct device_buffer there = buffer_new(&pair->b, 0);
    void *descriptor = fi_mr_desc(here.region);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        fill(here, 1);
        OK(fi_recv(pair->b.endpoint, there.address, SIZE, fi_mr_desc(there.region), OTHER, pair));
        OK(fi_send(pair->a.endpoint, here.address, sizes[i], descriptor, OTHER, pair));
        expect(&pair->b, 0, pair);
        expect(&pair->a, 0, pair);
        assert_holds(there, sizes[i], 1);
        fill(there, 2);
        OK(fi_read(pair->a.endpoint, here.address, sizes[i], descriptor, OTHER, 0, KEY, pair));
        expect(&pair->a, 0, pair);
        assert_holds(here, sizes[i], 2);
        fill(here, 3);
        OK(fi_write(pair->a.endpoint, here.address, sizes[i], descriptor, OTHER, 0, KEY, pair));
        expect(&pair->a, 0, pair);
        assert_holds(there, sizes[i], 3);
    }
    buffer_free(here);
    buffer_free(there);
}

static void what_would_need_the_cpu_is_refused(void **state)
{
    struct pair *pair = *state;
    struct fid_ep *a = pair->a.endpoint;
    struct device_buffer here = buffer_new(&pair->a, 1);
    struct device_buffer there = buffer_new(&pair->b, 0);

    assert_int_equal(register_as(&pair->a, FI_HMEM_ROCR, &(struct device_buffer){here.address}),
                     -FI_ENOSYS);
    assert_int_equal(fi_inject_write(a, here.address, 8, OTHER, 0, KEY), -FI_EINVAL);
    assert_int_equal(fi_inject_atomic(a, here.address, 1, OTHER, 0, KEY, FI_INT8, FI_SUM),
                     -FI_EINVAL);
    OK(fi_atomic(a, "\1", 1, NULL, OTHER, 0, KEY, FI_INT8, FI_SUM, pair));
    assert_non_null(strstr(expect(&pair->a, FI_EINVAL, pair).error_data, "GPU"));
    assert_holds(there, SIZE, 0);
    buffer_free(here);
    buffer_free(there);
}

int run_gpu_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_reads_and_writes_move_it),
        cmocka_unit_test(what_would_need_the_cpu_is_refused),
    };

    return cmocka_run_group_tests_name("GPU memory", tests, open_gpu_pair, pair_close);
}
