/*
 * Takes the place of libibverbs and librdmacm in the wheel, and forwards each call to the system's.
 *
 * The wheel cannot link to them, since it must load where they are not installed. Nor can it bring
 * copies: the devices' drivers are plugins that register with the system's libibverbs, so a copy
 * would find no device. Posting and polling are inline calls to the driver, and do not pass here.
 *
 * When the library starts to call another of their functions, setup.py fails to link until that has
 * a line below. `nm -D libquiesce.so` gives its version.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

/* The header wraps these functions in macros of the same names. */
#undef ibv_query_port
#undef ibv_reg_mr

static void *rdma_core;
static bool has_every_function;

/* Runs before the constructors that find each function. librdmacm brings libibverbs with it. */
__attribute__((constructor(101))) static void load(void)
{
    rdma_core = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);
    has_every_function = rdma_core != NULL;
}

static void *find(const char *name, const char *version)
{
    void *function = rdma_core ? dlvsym(rdma_core, name, version) : NULL;

    has_every_function &= function != NULL;
    return function;
}

/* Defines real_NAME, which points to the system's function. */
#define FIND(name, version)                                                                        \
    static __typeof__(name) *real_##name;                                                          \
    __attribute__((constructor(102))) static void find_##name(void)                                \
    {                                                                                              \
        *(void **)&real_##name = find(#name, version);                                             \
    }

/* The library starts with one of these two. Every other call needs something that they gave. */
FIND(ibv_get_device_list, "IBVERBS_1.1")
FIND(rdma_create_event_channel, "RDMACM_1.0")

static void *fail_as_missing(void)
{
    errno = ELIBACC;
    return NULL;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    return has_every_function ? real_ibv_get_device_list(num_devices) : fail_as_missing();
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    return has_every_function ? real_rdma_create_event_channel() : fail_as_missing();
}

/* From a list of up to six types, these make the parameters and the arguments that pass them on. */
#define SEVENTH(a, b, c, d, e, f, seventh, ...) seventh
#define PARAMETERS_1(A) A a
#define PARAMETERS_2(A, B) A a, B b
#define PARAMETERS_3(A, B, C) A a, B b, C c
#define PARAMETERS_4(A, B, C, D) A a, B b, C c, D d
#define PARAMETERS_5(A, B, C, D, E) A a, B b, C c, D d, E e
#define PARAMETERS_6(A, B, C, D, E, F) A a, B b, C c, D d, E e, F f
#define PARAMETERS(...)                                                                            \
    SEVENTH(__VA_ARGS__, PARAMETERS_6, PARAMETERS_5, PARAMETERS_4, PARAMETERS_3, PARAMETERS_2,     \
            PARAMETERS_1, )                                                                        \
    (__VA_ARGS__)
#define ARGUMENTS(...)                                                                             \
    SEVENTH(__VA_ARGS__, (a, b, c, d, e, f), (a, b, c, d, e), (a, b, c, d), (a, b, c), (a, b),     \
            (a), )

/* The compiler checks each line's types against the header's declaration. */
#define FORWARD(version, result, name, ...)                                                        \
    FIND(name, version)                                                                            \
    result name(PARAMETERS(__VA_ARGS__))                                                           \
    {                                                                                              \
        return real_##name ARGUMENTS(__VA_ARGS__);                                                 \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
FORWARD("IBVERBS_1.1", void, ibv_ack_async_event, struct ibv_async_event *)
FORWARD("IBVERBS_1.1", void, ibv_ack_cq_events, struct ibv_cq *, unsigned int)
FORWARD("IBVERBS_1.1", struct ibv_pd *, ibv_alloc_pd, struct ibv_context *)
FORWARD("IBVERBS_1.1", int, ibv_close_device, struct ibv_context *)
FORWARD("IBVERBS_1.0", struct ibv_comp_channel *, ibv_create_comp_channel, struct ibv_context *)
FORWARD("IBVERBS_1.1", struct ibv_cq *, ibv_create_cq, struct ibv_context *, int, void *,
        struct ibv_comp_channel *, int)
FORWARD("IBVERBS_1.1", struct ibv_qp *, ibv_create_qp, struct ibv_pd *, struct ibv_qp_init_attr *)
FORWARD("IBVERBS_1.1", int, ibv_dealloc_pd, struct ibv_pd *)
FORWARD("IBVERBS_1.1", int, ibv_dereg_mr, struct ibv_mr *)
FORWARD("IBVERBS_1.0", int, ibv_destroy_comp_channel, struct ibv_comp_channel *)
FORWARD("IBVERBS_1.1", int, ibv_destroy_cq, struct ibv_cq *)
FORWARD("IBVERBS_1.1", int, ibv_destroy_qp, struct ibv_qp *)
FORWARD("IBVERBS_1.1", const char *, ibv_event_type_str, enum ibv_event_type)
FORWARD("IBVERBS_1.1", void, ibv_free_device_list, struct ibv_device **)
FORWARD("IBVERBS_1.1", int, ibv_get_async_event, struct ibv_context *, struct ibv_async_event *)
FORWARD("IBVERBS_1.1", int, ibv_get_cq_event, struct ibv_comp_channel *, struct ibv_cq **, void **)
FORWARD("IBVERBS_1.1", const char *, ibv_get_device_name, struct ibv_device *)
FORWARD("IBVERBS_1.1", int, ibv_modify_qp, struct ibv_qp *, struct ibv_qp_attr *, int)
FORWARD("IBVERBS_1.1", struct ibv_context *, ibv_open_device, struct ibv_device *)
FORWARD("IBVERBS_1.1", int, ibv_query_device, struct ibv_context *, struct ibv_device_attr *)
FORWARD("IBVERBS_1.1", int, ibv_query_gid, struct ibv_context *, uint8_t, int, union ibv_gid *)
FORWARD("IBVERBS_1.1", int, ibv_query_port, struct ibv_context *, uint8_t,
        struct _compat_ibv_port_attr *)
FORWARD("IBVERBS_1.1", int, ibv_query_qp, struct ibv_qp *, struct ibv_qp_attr *, int,
        struct ibv_qp_init_attr *)
FORWARD("IBVERBS_1.12", struct ibv_mr *, ibv_reg_dmabuf_mr, struct ibv_pd *, uint64_t, size_t,
        uint64_t, int, int)
FORWARD("IBVERBS_1.1", struct ibv_mr *, ibv_reg_mr, struct ibv_pd *, void *, size_t, int)
FORWARD("IBVERBS_1.8", struct ibv_mr *, ibv_reg_mr_iova2, struct ibv_pd *, void *, size_t, uint64_t,
        unsigned int)
FORWARD("IBVERBS_1.1", const char *, ibv_wc_status_str, enum ibv_wc_status)
FORWARD("RDMACM_1.0", int, rdma_accept, struct rdma_cm_id *, struct rdma_conn_param *)
FORWARD("RDMACM_1.0", int, rdma_ack_cm_event, struct rdma_cm_event *)
FORWARD("RDMACM_1.0", int, rdma_bind_addr, struct rdma_cm_id *, struct sockaddr *)
FORWARD("RDMACM_1.0", int, rdma_connect, struct rdma_cm_id *, struct rdma_conn_param *)
FORWARD("RDMACM_1.0", int, rdma_create_id, struct rdma_event_channel *, struct rdma_cm_id **,
        void *, enum rdma_port_space)
FORWARD("RDMACM_1.0", void, rdma_destroy_event_channel, struct rdma_event_channel *)
FORWARD("RDMACM_1.0", int, rdma_destroy_id, struct rdma_cm_id *)
FORWARD("RDMACM_1.0", int, rdma_disconnect, struct rdma_cm_id *)
FORWARD("RDMACM_1.2", int, rdma_establish, struct rdma_cm_id *)
FORWARD("RDMACM_1.0", void, rdma_free_devices, struct ibv_context **)
FORWARD("RDMACM_1.0", int, rdma_get_cm_event, struct rdma_event_channel *, struct rdma_cm_event **)
FORWARD("RDMACM_1.0", struct ibv_context **, rdma_get_devices, int *)
FORWARD("RDMACM_1.0", __be16, rdma_get_src_port, struct rdma_cm_id *)
FORWARD("RDMACM_1.2", int, rdma_init_qp_attr, struct rdma_cm_id *, struct ibv_qp_attr *, int *)
FORWARD("RDMACM_1.0", int, rdma_listen, struct rdma_cm_id *, int)
FORWARD("RDMACM_1.0", int, rdma_migrate_id, struct rdma_cm_id *, struct rdma_event_channel *)
FORWARD("RDMACM_1.0", int, rdma_reject, struct rdma_cm_id *, const void *, uint8_t)
FORWARD("RDMACM_1.0", int, rdma_resolve_addr, struct rdma_cm_id *, struct sockaddr *,
        struct sockaddr *, int)
FORWARD("RDMACM_1.0", int, rdma_resolve_route, struct rdma_cm_id *, int)
FORWARD("RDMACM_1.0", int, rdma_set_option, struct rdma_cm_id *, int, int, void *, size_t)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
