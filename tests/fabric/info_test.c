/* What is offered, and what is refused. */
#include "side.h"

static void assert_refused(struct fi_info *hints)
{
    struct fi_info *info = NULL;

    assert_int_equal(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), -FI_ENODATA);
    fi_freeinfo(hints);
}

#define REFUSED_WITH(setting)                                                                      \
    do {                                                                                           \
        struct fi_info *hints = hints_new(FI_MSG);                                                 \
        hints->setting;                                                                            \
        assert_refused(hints);                                                                     \
    } while (0)

static void hints_for_what_does_not_work_get_nothing(void **state)
{
    (void)state;
    assert_refused(hints_new(FI_MSG | FI_REMOTE_COMM));
    assert_refused(hints_new(FI_MSG | FI_HMEM));
    assert_refused(hints_new(FI_RMA | FI_TRIGGER));
    assert_refused(hints_new(FI_MSG | FI_FENCE));
    assert_refused(hints_new(FI_MSG | FI_SOURCE_ERR));
    REFUSED_WITH(ep_attr->type = FI_EP_MSG);
    REFUSED_WITH(ep_attr->type = FI_EP_DGRAM);
    REFUSED_WITH(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
    REFUSED_WITH(tx_attr->comp_order = FI_ORDER_STRICT);
    REFUSED_WITH(tx_attr->inject_size = 4097);
    REFUSED_WITH(rx_attr->iov_limit = 5);
    REFUSED_WITH(domain_attr->cq_data_size = 9);
    REFUSED_WITH(ep_attr->protocol = FI_PROTO_RXM);
    REFUSED_WITH(addr_format = FI_SOCKADDR_IB);
}

static void with_no_hints_it_has_socket_addresses_and_claims_no_other_host(void **state)
{
    struct fi_info *hints = hints_new(0);
    struct fi_info *info = NULL;

    (void)state;
    OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    assert_int_equal(info->addr_format, FI_SOCKADDR_IN);
    assert_true(info->ep_attr->protocol & FI_PROV_SPECIFIC);
    assert_int_equal(info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_ATOMIC),
                     FI_LOCAL_COMM | FI_ATOMIC);
    assert_true(info->tx_attr->msg_order & FI_ORDER_SAW);
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

static void endpoints_with_different_hints_reach_each_other(void **state)
{
    struct fi_info *hints = hints_new(FI_TAGGED);
    struct pair pair;

    (void)state;
    hints->addr_format = FI_SOCKADDR_IN;
    side_prepare(&pair.a, hints, 0);
    side_prepare(&pair.b, hints_new(USUAL), 0);
    pair_introduce(&pair);
    pass_marker(&pair.a, &pair.b);
    pass_marker(&pair.b, &pair.a);
    pair_close(&(void *){&pair});
}

static void bad_calls_are_refused_and_leave_no_entry(void **state)
{
    struct side *side = &((struct pair *)*state)->a;
    static char bytes[4097];
    struct iovec many[5] = {0};

    assert_int_equal(fi_inject(side->endpoint, bytes, sizeof(bytes), OTHER), -FI_EMSGSIZE);
    assert_int_equal(fi_send(side->endpoint, bytes, 1, NULL, OTHER + 1, NULL), -FI_EINVAL);
    assert_int_equal(fi_send(side->endpoint, NULL, 1, NULL, OTHER, NULL), -FI_EINVAL);
    assert_int_equal(fi_sendv(side->endpoint, many, NULL, 5, OTHER, NULL), -FI_EINVAL);
    assert_int_equal(fi_sendmsg(side->endpoint, &(struct fi_msg){0}, FI_FENCE), -FI_EBADFLAGS);
    assert_int_equal(fi_trecvmsg(side->endpoint, &(struct fi_msg_tagged){0}, FI_CLAIM), -FI_EINVAL);
    assert_int_equal(fi_shutdown(side->endpoint, 0), -FI_ENOSYS);
    assert_int_equal(fi_close(&side->queue->fid), -FI_EBUSY);
    assert_int_equal(fi_close(&side->domain->fid), -FI_EBUSY);
    expect_nothing(side);
}

static void malformed_names_are_not_inserted(void **state)
{
    struct pair *pair = *state;
    char names[4][NAME_BYTES] = {""};
    fi_addr_t addresses[4];
    int errors[4];

    memset(names[1], ':', NAME_BYTES);
    /* As the same loopback address would be from another host. */
    memcpy(names[2], pair->b.name, NAME_BYTES);
    names[2][NAME_BYTES - 1] ^= 1;
    memcpy(names[3], pair->b.name, NAME_BYTES);
    assert_int_equal(fi_av_insert(pair->a.vector, names, 4, addresses, FI_SYNC_ERR, errors), 1);
    for (size_t i = 0; i < 3; i++)
        assert_true(errors[i] > 0 && addresses[i] == FI_ADDR_NOTAVAIL);
    assert_int_equal(errors[3], 0);
    assert_int_equal(addresses[3], OTHER + 1);
}

int run_info_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hints_for_what_does_not_work_get_nothing),
        cmocka_unit_test(with_no_hints_it_has_socket_addresses_and_claims_no_other_host),
        cmocka_unit_test(endpoints_with_different_hints_reach_each_other),
        PAIR_TEST(bad_calls_are_refused_and_leave_no_entry),
        PAIR_TEST(malformed_names_are_not_inserted),
    };

    return cmocka_run_group_tests_name("info", tests, NULL, NULL);
}
