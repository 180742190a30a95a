/** @file `quiesce info`: what this machine offers, and which transport would be chosen. */
#include "common/commands.h"
#include "common/endpoint.h"
#include "common/output.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <quiesce/quiesce.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

/* The report is built as JSON, and the text is printed from that, so the two cannot differ. */

static void add_transports(cJSON *report, const qs_worker *worker)
{
    static const qs_transport best_first[] = {QS_TRANSPORT_SHM, QS_TRANSPORT_RDMA,
                                              QS_TRANSPORT_TCP};
    cJSON *transports = cJSON_AddObjectToObject(report, "transports");
    qs_transport local = QS_TRANSPORT_NONE;
    qs_transport remote = QS_TRANSPORT_NONE;

    for (size_t index = 0; index < sizeof best_first / sizeof *best_first; index++) {
        qs_transport transport = best_first[index];
        cJSON *entry = cJSON_AddObjectToObject(transports, qs_transport_name(transport));
        qs_privacy privacy = qs_worker_privacy(worker, transport);
        bool is_there = qs_transport_check(transport) == QS_OK;
        bool usable = is_there && privacy != QS_PRIVACY_NONE;

        cJSON_AddBoolToObject(entry, "usable", usable);
        if (!usable) {
            cJSON_AddStringToObject(entry, "reason",
                                    is_there ? "it cannot be encrypted, and encryption is required"
                                             : qs_last_error());
            continue;
        }
        cJSON_AddStringToObject(entry, "privacy", qs_privacy_name(privacy));
        local = local ? local : transport;
        remote = remote || transport == QS_TRANSPORT_SHM ? remote : transport;
    }
    cJSON_AddStringToObject(report, "local_transport", qs_transport_name(local));
    cJSON_AddStringToObject(report, "remote_transport", qs_transport_name(remote));
}

static void add_port_addresses(cJSON *entry, const qs_port_info *port)
{
    cJSON *addresses = cJSON_AddArrayToObject(entry, "addresses");
    uint32_t listed = 0;

    for (; listed < port->address_count && listed < QS_MAX_PORT_ADDRESSES; listed++) {
        cJSON_AddItemToArray(addresses, cJSON_CreateString(port->addresses[listed]));
    }
    cJSON_AddNumberToObject(entry, "addresses_omitted", port->address_count - listed);
}

static void add_ports(cJSON *report)
{
    cJSON *ports = cJSON_AddArrayToObject(report, "rdma_ports");
    qs_port_info port = QS_INIT(qs_port_info);

    for (unsigned index = 0; qs_port_query(index, &port) == QS_OK; index++) {
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddStringToObject(entry, "device", port.device);
        cJSON_AddNumberToObject(entry, "port", port.port);
        cJSON_AddBoolToObject(entry, "active", port.active != 0);
        cJSON_AddStringToObject(entry, "link_layer", port.link_layer);
        cJSON_AddNumberToObject(entry, "mtu_bytes", port.mtu_bytes);
        cJSON_AddBoolToObject(entry, "memory_windows", port.windows != 0);
        add_port_addresses(entry, &port);
        cJSON_AddItemToArray(ports, entry);
    }
}

static void add_addresses(cJSON *report)
{
    cJSON *addresses = cJSON_AddArrayToObject(report, "addresses");
    struct ifaddrs *list = NULL;

    if (getifaddrs(&list) != 0) {
        return;
    }
    for (const struct ifaddrs *link = list; link; link = link->ifa_next) {
        int family = link->ifa_addr ? link->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t size =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        char host[NI_MAXHOST];

        if ((family == AF_INET || family == AF_INET6) && (link->ifa_flags & IFF_UP) &&
            getnameinfo(link->ifa_addr, size, host, sizeof host, NULL, 0, NI_NUMERICHOST) == 0) {
            cJSON *entry = cJSON_CreateObject();
            cJSON_AddStringToObject(entry, "interface", link->ifa_name);
            cJSON_AddStringToObject(entry, "address", host);
            cJSON_AddItemToArray(addresses, entry);
        }
    }
    freeifaddrs(list);
}

/** No limit is null. */
static void add_limit(cJSON *report, const char *key, rlim_t limit)
{
    cJSON_AddItemToObject(report, key,
                          limit == RLIM_INFINITY ? cJSON_CreateNull()
                                                 : cJSON_CreateNumber((double)limit));
}

static void add_limits(cJSON *report)
{
    struct rlimit memory = {0};
    struct rlimit files = {0};

    getrlimit(RLIMIT_MEMLOCK, &memory);
    getrlimit(RLIMIT_NOFILE, &files);
    add_limit(report, "locked_memory_bytes", memory.rlim_cur);
    add_limit(report, "open_files", files.rlim_cur);
}

static const char *text_of(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(cJSON_GetObjectItem(object, key));

    return text ? text : "";
}

static double number_of(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(cJSON_GetObjectItem(object, key));
}

static bool holds(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(cJSON_GetObjectItem(object, key));
}

static const cJSON *first_of(const cJSON *object, const char *key)
{
    return cJSON_GetArrayItem(cJSON_GetObjectItem(object, key), 0);
}

static const char *explain_privacy(const cJSON *transport)
{
    if (strcmp(text_of(transport, "privacy"), qs_privacy_name(QS_PRIVACY_LOCAL)) == 0) {
        return "and never leaves this machine";
    }
    if (strcmp(text_of(transport, "privacy"), qs_privacy_name(QS_PRIVACY_ENCRYPTED)) == 0) {
        return "and encrypted between machines";
    }
    return strcmp(transport->string, qs_transport_name(QS_TRANSPORT_RDMA)) == 0
               ? "but in the clear, since RDMA cannot be encrypted"
               : "but in the clear, since there is no key or encryption is off";
}

static void print_transports(const cJSON *report)
{
    printf("\nTransports, best first\n");
    for (const cJSON *entry = first_of(report, "transports"); entry; entry = entry->next) {
        printf("  %-5s %s%s\n", entry->string, holds(entry, "usable") ? "usable, " : "not usable: ",
               holds(entry, "usable") ? explain_privacy(entry) : text_of(entry, "reason"));
    }
    printf("\nHOST:PORT would choose\n"
           "  %-5s for a peer of the same user on this machine\n"
           "  %-5s for any other peer that has it, since shared memory does not reach those\n",
           text_of(report, "local_transport"), text_of(report, "remote_transport"));
}

static void print_port_addresses(const cJSON *port)
{
    for (const cJSON *address = first_of(port, "addresses"); address; address = address->next) {
        printf(" %s", cJSON_GetStringValue(address));
    }
    if (number_of(port, "addresses_omitted") > 0) {
        printf(" and %.0f more", number_of(port, "addresses_omitted"));
    }
    printf("\n");
}

static void print_devices(const cJSON *report)
{
    printf("\nRDMA ports\n%s", first_of(report, "rdma_ports") ? "" : "  none\n");
    for (const cJSON *port = first_of(report, "rdma_ports"); port; port = port->next) {
        printf("  %s port %.0f: %s, %s, MTU %.0f, %s memory windows ", text_of(port, "device"),
               number_of(port, "port"), holds(port, "active") ? "active" : "down",
               text_of(port, "link_layer"), number_of(port, "mtu_bytes"),
               holds(port, "memory_windows") ? "with" : "no");
        print_port_addresses(port);
    }
    printf("\nAddresses\n");
    for (const cJSON *entry = first_of(report, "addresses"); entry; entry = entry->next) {
        printf("  %-14s %s\n", text_of(entry, "interface"), text_of(entry, "address"));
    }
}

static struct amount limit_of(const cJSON *report, const char *key, enum quantity quantity)
{
    if (!cJSON_IsNumber(cJSON_GetObjectItem(report, key))) {
        return (struct amount){"unlimited"};
    }
    return format_quantity(quantity, (uint64_t)number_of(report, key));
}

static bool run_info(const struct arguments *arguments)
{
    qs_worker *worker = endpoint_open(arguments, QS_WORKER_OPTIONS(.pool_bytes = 1));

    if (!worker) {
        return false;
    }
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "version", qs_version());
    add_transports(report, worker);
    endpoint_close(worker);
    add_ports(report);
    add_addresses(report);
    add_limits(report);
    if (arguments->json) {
        return print_json(report);
    }
    printf("quiesce %s\n", qs_version());
    print_transports(report);
    print_devices(report);
    printf("\nLimits\n"
           "  locked memory  %s (ulimit -l), which bounds what RDMA can pin\n"
           "  open files     %s (ulimit -n), which bounds the number of peers\n",
           limit_of(report, "locked_memory_bytes", QUANTITY_SIZE).text,
           limit_of(report, "open_files", QUANTITY_COUNT).text);
    cJSON_Delete(report);
    return true;
}

const struct command info_command = {
    .name = "info",
    .summary = "Show transports and their encryption, devices, addresses and limits",
    .run = run_info,
};
