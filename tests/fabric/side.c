#include "side.h"

#define MARKER_TAG UINT64_MAX

struct fi_info *hints_new(uint64_t capabilities)
{
    struct fi_info *hints = fi_allocinfo();

    assert_non_null(hints);
    hints->caps = capabilities;
    hints->fabric_attr->prov_name = strdup("quiesce");
    return hints;
}

void side_prepare(struct side *side, struct fi_info *hints, uint64_t bind_flags)
{
    static unsigned count;
    struct fi_info *info = NULL;
    struct fi_av_attr vector = {.type = count++ % 2 ? FI_AV_MAP : FI_AV_TABLE};
    struct fi_cq_attr queue = {.size = 4, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    size_t size = sizeof(side->name);

    OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    assert_int_equal(info->domain_attr->mr_mode, hints->domain_attr->mr_mode);
    OK(fi_fabric(info->fabric_attr, &side->fabric, NULL));
    OK(fi_domain(side->fabric, info, &side->domain, NULL));
    OK(fi_av_open(side->domain, &vector, &side->vector, NULL));
    OK(fi_cq_open(side->domain, &queue, &side->queue, NULL));
    OK(fi_endpoint(side->domain, info, &side->endpoint, NULL));
    OK(fi_ep_bind(side->endpoint, &side->vector->fid, 0));
    OK(fi_ep_bind(side->endpoint, &side->queue->fid, FI_TRANSMIT | FI_RECV | bind_flags));
    OK(fi_getname(&side->endpoint->fid, side->name, &size));
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

void side_open_with(struct side *side, uint64_t capabilities, uint64_t bind_flags, int mr_mode)
{
    struct fi_info *hints = hints_new(capabilities);

    hints->domain_attr->mr_mode = mr_mode;
    side_prepare(side, hints, bind_flags);
    OK(fi_enable(side->endpoint));
}

void side_open(struct side *side, uint64_t capabilities, uint64_t bind_flags)
{
    side_open_with(side, capabilities, bind_flags, 0);
}

void side_close_endpoint(struct side *side)
{
    if (side->endpoint)
        OK(fi_close(&side->endpoint->fid));
    side->endpoint = NULL;
}

void side_close(struct side *side)
{
    side_close_endpoint(side);
    OK(fi_close(&side->queue->fid));
    OK(fi_close(&side->vector->fid));
    OK(fi_close(&side->domain->fid));
    OK(fi_close(&side->fabric->fid));
}

fi_addr_t side_insert(struct side *side, const char *name)
{
    fi_addr_t address = FI_ADDR_NOTAVAIL;

    assert_int_equal(fi_av_insert(side->vector, name, 1, &address, 0, NULL), 1);
    return address;
}

struct fid_mr *expose(struct side *side, void *bytes, size_t size, uint64_t access)
{
    struct fid_mr *region = NULL;

    OK(fi_mr_reg(side->domain, bytes, size, access, 0, KEY, 0, &region, NULL));
    return region;
}

void pair_introduce(struct pair *pair)
{
    OK(fi_enable(pair->a.endpoint));
    OK(fi_enable(pair->b.endpoint));
    assert_int_equal(side_insert(&pair->a, pair->b.name), OTHER);
    assert_int_equal(side_insert(&pair->b, pair->a.name), OTHER);
}

int pair_open(void **state)
{
    static struct pair pair;

    side_prepare(&pair.a, hints_new(USUAL), 0);
    side_prepare(&pair.b, hints_new(USUAL), 0);
    pair_introduce(&pair);
    *state = &pair;
    return 0;
}

int pair_close(void **state)
{
    struct pair *pair = *state;

    side_close(&pair->a);
    side_close(&pair->b);
    return 0;
}

struct outcome next_outcome(struct side *side)
{
    struct outcome outcome = {.source = FI_ADDR_NOTAVAIL};
    ssize_t result =
        fi_cq_sreadfrom(side->queue, &outcome.entry, 1, &outcome.source, NULL, HANG_GUARD_MS);

    if (result == -FI_EAVAIL) {
        outcome.entry.err_data = outcome.error_data;
        outcome.entry.err_data_size = sizeof(outcome.error_data);
        result = fi_cq_readerr(side->queue, &outcome.entry, 0);
        outcome.entry.err_data = NULL;
    }
    assert_int_equal(result, 1);
    return outcome;
}

struct outcome expect(struct side *side, int error, void *context)
{
    struct outcome outcome = next_outcome(side);

    if (outcome.entry.err != error)
        fail_msg("\"%s\" (%s) in place of \"%s\"", fi_strerror(outcome.entry.err),
                 outcome.error_data, fi_strerror(error));
    assert_ptr_equal(outcome.entry.op_context, context);
    return outcome;
}

void expect_nothing(struct side *side)
{
    struct fi_cq_tagged_entry entry;

    assert_int_equal(fi_cq_read(side->queue, &entry, 1), -FI_EAGAIN);
}

void pass_marker(struct side *from, struct side *to)
{
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = MARKER_TAG, .context = to};

    OK(fi_tinject(from->endpoint, NULL, 0, OTHER, MARKER_TAG));
    OK(fi_trecvmsg(to->endpoint, &message, FI_COMPLETION));
    expect(to, 0, to);
}

struct outcome await_message(struct side *side, uint64_t tag, uint64_t flags, void *context)
{
    struct fi_msg_tagged message = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};
    struct outcome outcome;

    do {
        OK(fi_trecvmsg(side->endpoint, &message, FI_PEEK | flags));
        outcome = next_outcome(side);
    } while (outcome.entry.err == FI_ENOMSG);
    return outcome;
}

uint8_t *bytes_new(size_t size, int value)
{
    uint8_t *bytes = malloc(size);

    assert_non_null(bytes);
    return memset(bytes, value, size);
}

bool bytes_all(const uint8_t *bytes, size_t size, int value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}
