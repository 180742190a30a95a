/* fi_getinfo(): one offer, cut down to the hints, or none if they ask for more. */
#include "name.h"
#include "order.h"

#include <netinet/in.h>

#define TRANSFERS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define RMA_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define DOMAIN_CAPABILITIES (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define TRANSMIT_CAPABILITIES (TRANSFERS | FI_SEND | FI_READ | FI_WRITE | FI_HMEM)
#define RECEIVE_CAPABILITIES                                                                       \
    (TRANSFERS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV |   \
     FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_HMEM)
#define CAPABILITIES (DOMAIN_CAPABILITIES | TRANSMIT_CAPABILITIES | RECEIVE_CAPABILITIES)
/* Each direction's share of the requests, if every endpoint takes as many. */
#define QUEUE_SIZE (MAX_REQUESTS / MAX_QUEUES)
/* Fields of one bit each, which fit any division of the 64. */
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

static bool is_ours(const char *name)
{
    return !name || strcmp(name, PROVIDER_NAME) == 0;
}

static bool transmit_fits(const struct fi_tx_attr *asked)
{
    return !(asked->caps & ~CAPABILITIES) && !(asked->op_flags & ~TRANSMIT_FLAGS) &&
           !(asked->msg_order & ~ALL_ORDERS) && !asked->comp_order &&
           asked->inject_size <= MAX_INJECT_BYTES && asked->size <= MAX_REQUESTS / 2 &&
           asked->iov_limit <= MAX_IOV && asked->rma_iov_limit <= 1;
}

static bool receive_fits(const struct fi_rx_attr *asked)
{
    return !(asked->caps & ~CAPABILITIES) && !(asked->op_flags & ~RECEIVE_FLAGS) &&
           !(asked->msg_order & ~ALL_ORDERS) && !asked->comp_order &&
           asked->size <= MAX_REQUESTS / 2 && asked->iov_limit <= MAX_IOV;
}

static bool endpoint_fits(const struct fi_ep_attr *asked)
{
    return (asked->type == FI_EP_UNSPEC || asked->type == FI_EP_RDM) &&
           (asked->protocol == FI_PROTO_UNSPEC || asked->protocol == PROTOCOL_ID) &&
           asked->protocol_version <= PROTOCOL_VERSION && asked->max_msg_size <= QS_MAX_SIZE &&
           asked->tx_ctx_cnt <= 1 && asked->rx_ctx_cnt <= 1 && !asked->auth_key_size;
}

static bool domain_fits(const struct fi_domain_attr *asked)
{
    return is_ours(asked->name) && !(asked->caps & ~DOMAIN_CAPABILITIES) &&
           asked->av_type <= FI_AV_TABLE && asked->data_progress <= FI_PROGRESS_MANUAL &&
           asked->mr_key_size <= sizeof(uint64_t) && asked->cq_data_size <= sizeof(uint64_t) &&
           asked->cq_cnt <= MAX_QUEUES && asked->ep_cnt <= MAX_ENDPOINTS &&
           asked->max_ep_tx_ctx <= 1 && asked->max_ep_rx_ctx <= 1 && !asked->max_ep_stx_ctx &&
           !asked->max_ep_srx_ctx && asked->cntr_cnt <= MAX_COUNTERS &&
           asked->mr_iov_limit <= MAX_IOV && asked->mr_cnt <= MAX_REGIONS && !asked->auth_key_size;
}

/* Names the part of the hints that asks for too much, if any does. */
static const char *find_misfit(const struct fi_info *hints)
{
    if ((hints->caps & ~CAPABILITIES) ||
        (hints->caps & (FI_SOURCE | FI_SOURCE_ERR)) == FI_SOURCE_ERR)
        return "caps";
    if (hints->addr_format != FI_FORMAT_UNSPEC && hints->addr_format != FI_SOCKADDR &&
        hints->addr_format != FI_SOCKADDR_IN && hints->addr_format != FI_SOCKADDR_IN6)
        return "addr_format";
    if ((hints->caps & FI_HMEM) &&
        !(hints->domain_attr && (hints->domain_attr->mr_mode & FI_MR_HMEM)))
        return "caps (FI_HMEM needs FI_MR_HMEM)";
    if (hints->ep_attr && !endpoint_fits(hints->ep_attr))
        return "ep_attr";
    if (hints->tx_attr && !transmit_fits(hints->tx_attr))
        return "tx_attr";
    if (hints->rx_attr && !receive_fits(hints->rx_attr))
        return "rx_attr";
    if (hints->domain_attr && !domain_fits(hints->domain_attr))
        return "domain_attr";
    return hints->fabric_attr && !is_ours(hints->fabric_attr->name) ? "fabric_attr" : NULL;
}

uint64_t capabilities_complete(uint64_t capabilities)
{
    if (!(capabilities & TRANSFERS))
        capabilities |= TRANSFERS;
    if ((capabilities & (FI_MSG | FI_TAGGED)) && !(capabilities & MESSAGE_DIRECTIONS))
        capabilities |= MESSAGE_DIRECTIONS;
    if ((capabilities & (FI_RMA | FI_ATOMIC)) && !(capabilities & RMA_DIRECTIONS))
        capabilities |= RMA_DIRECTIONS;
    return capabilities;
}

/*
 * An order costs a wait, so a program that names any has only those and the free ones. One that
 * names none may still count on a send following a write, as it does on most providers.
 */
static uint64_t choose_orders(const struct fi_info *hints)
{
    uint64_t asked = (hints->tx_attr ? hints->tx_attr->msg_order : 0) |
                     (hints->rx_attr ? hints->rx_attr->msg_order : 0);

    return FI_ORDER_SAS | ATOMIC_ORDERS | (asked ? asked : FI_ORDER_SAW);
}

/* The structures may be longer than those in these headers, so fields are set one by one. */
static void offer_transfers(struct fi_info *info, const struct fi_info *hints)
{
    struct fi_tx_attr *transmit = info->tx_attr;
    struct fi_rx_attr *receive = info->rx_attr;
    struct fi_ep_attr *endpoint = info->ep_attr;

    transmit->caps = info->caps & TRANSMIT_CAPABILITIES;
    receive->caps = info->caps & RECEIVE_CAPABILITIES;
    transmit->msg_order = receive->msg_order = choose_orders(hints);
    transmit->iov_limit = receive->iov_limit = MAX_IOV;
    transmit->size =
        hints->tx_attr && hints->tx_attr->size > QUEUE_SIZE ? hints->tx_attr->size : QUEUE_SIZE;
    receive->size =
        hints->rx_attr && hints->rx_attr->size > QUEUE_SIZE ? hints->rx_attr->size : QUEUE_SIZE;
    transmit->op_flags = hints->tx_attr ? hints->tx_attr->op_flags : 0;
    receive->op_flags = hints->rx_attr ? hints->rx_attr->op_flags : 0;
    transmit->inject_size = MAX_INJECT_BYTES;
    transmit->rma_iov_limit = 1;

    endpoint->type = FI_EP_RDM;
    endpoint->protocol = PROTOCOL_ID;
    endpoint->protocol_version = PROTOCOL_VERSION;
    endpoint->max_order_raw_size = endpoint->max_order_war_size = endpoint->max_order_waw_size =
        SIZE_MAX;
    endpoint->max_msg_size = QS_MAX_SIZE;
    endpoint->tx_ctx_cnt = endpoint->rx_ctx_cnt = 1;
    endpoint->mem_tag_format = hints->ep_attr && hints->ep_attr->mem_tag_format
                                   ? hints->ep_attr->mem_tag_format
                                   : ANY_TAG_FORMAT;
}

static void offer_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *asked,
                         uint64_t capabilities, uint32_t version)
{
    domain->threading = asked->threading ? asked->threading : FI_THREAD_SAFE;
    domain->control_progress = asked->control_progress ? asked->control_progress : FI_PROGRESS_AUTO;
    domain->data_progress = asked->data_progress ? asked->data_progress : FI_PROGRESS_AUTO;
    domain->resource_mgmt = FI_RM_ENABLED;
    domain->av_type = asked->av_type;
    if (asked->mr_mode == FI_MR_BASIC || asked->mr_mode == FI_MR_SCALABLE)
        domain->mr_mode = asked->mr_mode;
    else if (version < FI_VERSION(1, 5))
        domain->mr_mode = FI_MR_SCALABLE;
    else
        domain->mr_mode =
            asked->mr_mode & (FI_MR_ALLOCATED | (capabilities & FI_HMEM ? FI_MR_HMEM : 0));
    domain->mr_key_size = domain->cq_data_size = sizeof(uint64_t);
    domain->cq_cnt = MAX_QUEUES;
    domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt = MAX_ENDPOINTS;
    domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
    domain->mr_iov_limit = MAX_IOV;
    domain->mr_cnt = MAX_REGIONS;
    domain->cntr_cnt = MAX_COUNTERS;
    domain->caps = capabilities & DOMAIN_CAPABILITIES;
    domain->max_err_data = QS_TEXT_BYTES;
}

static bool offer_address(const struct parameters *parameters, const struct name *name,
                          void **address, size_t *size)
{
    *size = address_size(parameters);
    *address = malloc(*size);
    return *address && name_to_address(parameters, name, *address, size);
}

static bool read_hinted(const struct parameters *parameters, const void *address, size_t size,
                        struct name *name)
{
    return size >= address_size(parameters) && name_from_address(parameters, address, name);
}

static bool offer_addresses(struct fi_info *info, const struct parameters *parameters,
                            const char *node, const char *service, uint64_t flags,
                            const struct fi_info *hints)
{
    struct name source;
    struct name destination;
    bool names_source = (node || service) && (flags & FI_SOURCE);
    bool names_destination = (node || service) && !names_source;
    bool has_source = hints->src_addr && !names_source
                          ? read_hinted(parameters, hints->src_addr, hints->src_addrlen, &source)
                          : name_resolve(parameters, names_source ? node : NULL,
                                         names_source ? service : NULL, &source);

    info->addr_format = parameters->format;
    if (!has_source || !offer_address(parameters, &source, &info->src_addr, &info->src_addrlen))
        return false;
    if (!names_destination && !hints->dest_addr)
        return true;
    bool has_destination = names_destination ? name_resolve(parameters, node, service, &destination)
                                             : read_hinted(parameters, hints->dest_addr,
                                                           hints->dest_addrlen, &destination);
    return has_destination &&
           offer_address(parameters, &destination, &info->dest_addr, &info->dest_addrlen);
}

static uint32_t choose_format(const char *node, const struct fi_info *hints)
{
    const struct sockaddr *given = hints->src_addr ? hints->src_addr : hints->dest_addr;

    if (hints->addr_format == FI_SOCKADDR_IN || hints->addr_format == FI_SOCKADDR_IN6)
        return hints->addr_format;
    bool is_ipv6 = (node && strchr(node, ':')) || (given && given->sa_family == AF_INET6);
    return is_ipv6 ? FI_SOCKADDR_IN6 : FI_FORMAT_UNSPEC;
}

static uint64_t asked_reach(const struct fi_info *hints)
{
    return (hints->caps | (hints->domain_attr ? hints->domain_attr->caps : 0)) &
           DOMAIN_CAPABILITIES;
}

/*
 * MPI asks for both kinds of reach even for a job on one host, so that is granted with no key. If
 * a peer then turns out to be elsewhere, fi_av_insert() says what is missing.
 */
static bool can_reach(const struct parameters *parameters, const struct fi_info *hints)
{
    if (strcmp(parameters->scheme, "rdma://") == 0 &&
        qs_transport_check(QS_TRANSPORT_RDMA) != QS_OK) {
        WARN("%s\n", qs_last_error());
        return false;
    }
    if (parameters->reaches_other_hosts || asked_reach(hints) != FI_REMOTE_COMM)
        return true;
    if (getenv("FI_PROVIDER") || (hints->fabric_attr && hints->fabric_attr->prov_name))
        explain_loopback("the program asks for FI_REMOTE_COMM, which the settings do not allow");
    return false;
}

static uint64_t choose_capabilities(const struct parameters *parameters,
                                    const struct fi_info *hints)
{
    /* These change what a receive means or cost something, so a program has them only if it asks.
     */
    const uint64_t unasked = CAPABILITIES & ~(FI_DIRECTED_RECV | FI_SOURCE_ERR | FI_RMA_EVENT |
                                              FI_HMEM | FI_REMOTE_COMM);

    return capabilities_complete(hints->caps ? hints->caps : unasked) | FI_LOCAL_COMM |
           (parameters->reaches_other_hosts ? FI_REMOTE_COMM : asked_reach(hints));
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **result)
{
    static const struct fi_info no_hints;
    static const struct fi_domain_attr any_domain;
    struct parameters parameters;

    hints = hints ? hints : &no_hints;
    const char *misfit = find_misfit(hints);
    if (misfit) {
        FI_INFO(&provider, FI_LOG_CORE, "the hints' %s asks for what is not offered\n", misfit);
        return -FI_ENODATA;
    }
    if (!parameters_read(&parameters, choose_format(node, hints)) || !can_reach(&parameters, hints))
        return -FI_ENODATA;
    struct fi_info *info = fi_allocinfo();
    if (!info)
        return -FI_ENOMEM;
    info->caps = choose_capabilities(&parameters, hints);
    offer_transfers(info, hints);
    offer_domain(info->domain_attr, hints->domain_attr ? hints->domain_attr : &any_domain,
                 info->caps, version);
    info->domain_attr->name = strdup(PROVIDER_NAME);
    info->fabric_attr->name = strdup(PROVIDER_NAME);
    if (!info->domain_attr->name || !info->fabric_attr->name ||
        !offer_addresses(info, &parameters, node, service, flags, hints)) {
        fi_freeinfo(info);
        return -FI_ENODATA;
    }
    *result = info;
    return 0;
}
