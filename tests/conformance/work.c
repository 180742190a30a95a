/* Posting work, and checking what comes of it. */
#include "fixture.h"

#include <endian.h>

void watch(uint64_t time_ns)
{
    for (uint64_t end_ns = platform_now_ns() + time_ns; platform_now_ns() < end_ns;)
        platform_pause();
}

void register_again(struct end *end, unsigned access)
{
    if (use(end)->region)
        assert_int_equal(ibv_dereg_mr(end->region), 0);
    end->region = ibv_reg_mr(end->domain, end->bytes, sizeof(end->bytes), access);
    assert_non_null(end->region);
}

enum ibv_qp_state state_of(struct end *end)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr initial;

    assert_int_equal(ibv_query_qp(use(end)->id->qp, &attributes, IBV_QP_STATE, &initial), 0);
    return attributes.qp_state;
}

void enter_error_state(struct end *end)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};

    assert_int_equal(ibv_modify_qp(use(end)->id->qp, &attributes, IBV_QP_STATE), 0);
}

int try_post(struct end *end, struct ibv_send_wr request, uint32_t size)
{
    bool needs_key = size > 0 && !(request.send_flags & IBV_SEND_INLINE);
    struct ibv_sge part = {(uintptr_t)end->bytes, size, needs_key ? end->region->lkey : 0};
    struct ibv_send_wr *refused = NULL;

    request.sg_list = &part;
    request.num_sge = size > 0;
    int error = ibv_post_send(use(end)->id->qp, &request, &refused);
    if (error)
        assert_ptr_equal(refused, &request);
    return error;
}

static void post_signalled(struct end *end, struct ibv_send_wr request, uint32_t size)
{
    request.send_flags = IBV_SEND_SIGNALED;
    assert_int_equal(try_post(end, request, size), 0);
}

void post_send(struct end *end, uint64_t id, uint32_t size, unsigned flags)
{
    struct ibv_send_wr request = {.wr_id = id,
                                  .opcode = IBV_WR_SEND_WITH_IMM,
                                  .send_flags = flags,
                                  .imm_data = htobe32((uint32_t)id)};

    assert_int_equal(try_post(end, request, size), 0);
}

void post_access(enum ibv_wr_opcode opcode, uint32_t key, uint32_t offset, uint32_t size)
{
    struct ibv_send_wr request = {
        .wr_id = opcode, .opcode = opcode, .wr.rdma = {(uintptr_t)server->bytes + offset, key}};

    post_signalled(client, request, size);
}

void post_marker(struct end *end, uint64_t id)
{
    post_signalled(end, (struct ibv_send_wr){.wr_id = id, .opcode = IBV_WR_RDMA_WRITE}, 0);
}

void post_receive(struct end *end, uint64_t id)
{
    struct ibv_sge part = {(uintptr_t)end->bytes, sizeof(end->bytes), end->region->lkey};
    struct ibv_recv_wr request = {id, NULL, &part, 1};
    struct ibv_recv_wr *refused = NULL;

    assert_int_equal(ibv_post_recv(use(end)->id->qp, &request, &refused), 0);
}

struct ibv_wc expect_completion(struct end *end, uint64_t id, enum ibv_wc_status status)
{
    struct ibv_wc completion = {0};

    WAIT_UNTIL(ibv_poll_cq(use(end)->queue, 1, &completion) == 1);
    assert_int_equal(completion.status, status);
    assert_int_equal(completion.wr_id, id);
    assert_int_equal(completion.qp_num, end->id->qp->qp_num);
    return completion;
}

void expect_no_completion(struct end *end)
{
    struct ibv_wc completion;

    watch(WATCH_NS);
    assert_int_equal(ibv_poll_cq(use(end)->queue, 1, &completion), 0);
}

void expect_access(enum ibv_wr_opcode opcode, uint32_t key, uint32_t offset, uint32_t size,
                   enum ibv_wc_status status)
{
    post_access(opcode, key, offset, size);
    expect_completion(client, opcode, status);
}

uint32_t bind_window(uint32_t size)
{
    if (!server->window) {
        register_again(server, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
        server->window = ibv_alloc_mw(server->domain, IBV_MW_TYPE_2);
        assert_non_null(server->window);
    }
    struct ibv_mw *window = server->window;
    struct ibv_mw_bind_info binding = {server->region, (uintptr_t)server->bytes, size,
                                       REMOTE_RIGHTS};
    uint32_t key = ibv_inc_rkey(window->rkey);

    post_signalled(
        server, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {window, key, binding}},
        0);
    expect_completion(server, 0, IBV_WC_SUCCESS);
    window->rkey = key;
    return key;
}

void post_invalidate(uint64_t id)
{
    struct ibv_send_wr request = {
        .wr_id = id, .opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = server->window->rkey};

    post_signalled(server, request, 0);
}

bool all_are(const uint8_t *bytes, size_t size, uint8_t value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}
