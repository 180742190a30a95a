/* The entry point, the parameters, and errors in libfabric's terms. */
#include "provider.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#define NEWEST_MAJOR_VERSION 2

struct fi_provider provider = {
    .version = FI_VERSION(QUIESCE_MAJOR, QUIESCE_MINOR),
    .name = PROVIDER_NAME,
    .getinfo = info_get,
    .fabric = fabric_open,
};

static const struct {
    const char *name;
    const char *help;
} definitions[] = {
    {"transport", "shm, rdma, tcp, or auto for the best that reaches each peer (default: auto)"},
    {"interface", "The network interface or IP address to listen on. Any but loopback needs a key "
                  "(default: all with a key, and 127.0.0.1 without)"},
    {"key_file", "A file with the key that all peers share (default: QUIESCE_KEY_FILE, or no key)"},
    {"timeout", "Milliseconds after which any operation fails (default: 0, for never)"},
    {"peer_timeout",
     "Milliseconds out of reach after which a peer counts as dead (default: 30000)"},
};

static const char *parameter(const char *name, const char *otherwise)
{
    char *value = NULL;

    return fi_param_get_str(&provider, name, &value) == 0 && *value ? value : otherwise;
}

static bool read_milliseconds(const char *name, uint64_t zero_ns, uint64_t *time_ns)
{
    const char *text = parameter(name, "0");
    char *end = NULL;
    long long value = strtoll(text, &end, 10);

    if (*end || value < 0 || value > INT_MAX) {
        WARN("the parameter %s is \"%s\"; give milliseconds from 0 to %d\n", name, text, INT_MAX);
        return false;
    }
    *time_ns = value ? (uint64_t)value * QS_MS : zero_ns;
    return true;
}

static const char *read_scheme(void)
{
    static const char *const schemes[][2] = {
        {"auto", ""}, {"shm", "shm://"}, {"rdma", "rdma://"}, {"tcp", "tcp://"}};
    const char *transport = parameter("transport", "auto");

    for (size_t i = 0; i < sizeof(schemes) / sizeof(schemes[0]); i++) {
        if (strcmp(transport, schemes[i][0]) == 0)
            return schemes[i][1];
    }
    WARN("the parameter transport is \"%s\"; give auto, shm, rdma or tcp\n", transport);
    return NULL;
}

/* The first digits of the kernel's random boot id, and the number of the network namespace. */
static uint32_t identify_host(void)
{
    FILE *boot_id = fopen("/proc/sys/kernel/random/boot_id", "re");
    char digits[sizeof("01234567")] = "";
    struct stat network = {0};

    if (boot_id) {
        (void)!fgets(digits, sizeof(digits), boot_id);
        (void)fclose(boot_id);
    }
    (void)stat("/proc/self/ns/net", &network);
    return (uint32_t)(strtoul(digits, NULL, 16) ^ network.st_ino);
}

void explain_loopback(const char *trouble)
{
    static atomic_flag has_explained = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&has_explained))
        (void)fprintf(stderr,
                      "quiesce: %s. To reach other hosts, every process needs the same key from "
                      "`quiesce keygen` in FI_QUIESCE_KEY_FILE, an FI_QUIESCE_TRANSPORT other than "
                      "shm, and an FI_QUIESCE_INTERFACE that is unset or not loopback.\n",
                      trouble);
}

bool parameters_read(struct parameters *parameters, uint32_t format)
{
    static const char *const default_interfaces[2][2] = {{"127.0.0.1", "0.0.0.0"}, {"::1", "::"}};
    const char *interface = parameter("interface", NULL);
    const char *key_file = parameter("key_file", secure_getenv("QUIESCE_KEY_FILE"));
    bool has_key = key_file && *key_file;
    bool is_ipv6 = format == FI_SOCKADDR_IN6 ||
                   (format != FI_SOCKADDR_IN && interface && strchr(interface, ':'));

    parameters->scheme = read_scheme();
    parameters->interface = interface ? interface : default_interfaces[is_ipv6][has_key];
    parameters->key_file = key_file;
    parameters->format = is_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
    parameters->host = identify_host();
    parameters->reaches_other_hosts =
        has_key && parameters->scheme && strcmp(parameters->scheme, "shm://") != 0;
    return parameters->scheme &&
           read_milliseconds("timeout", QS_FOREVER, &parameters->timeout_ns) &&
           read_milliseconds("peer_timeout", 30 * QS_SECOND, &parameters->peer_timeout_ns);
}

ssize_t refuse_call(void)
{
    return -FI_ENOSYS;
}

/* libfabric's codes are errno values, but for a few of its own and a few that it uses otherwise. */
int error_of(qs_status status)
{
    switch (status) {
    case QS_TRUNCATED:
        return FI_ETRUNC;
    case QS_FAILED: /* The only remote call asks for a key. */
    case QS_REVOKED:
        return FI_ENOKEY;
    case QS_OUT_OF_RANGE:
        return FI_EACCES;
    case QS_INCOMPATIBLE:
        return FI_ECONNREFUSED;
    case QS_BAD_ADDRESS:
        return FI_EADDRNOTAVAIL;
    case QS_STALE:
    case QS_EXPIRED:
        return FI_EIO;
    default:
        return qs_status_errno(status);
    }
}

OUT_OF_LINE int report_refusal(qs_status status)
{
    if (status != QS_AGAIN)
        WARN("%s\n", qs_last_error());
    return -error_of(status);
}

const char *give_text(const char *text, char *buffer, size_t size)
{
    if (!buffer || size == 0)
        return text;
    (void)snprintf(buffer, size, "%s", text);
    return buffer;
}

QS_API struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
    /* libfabric hides a provider from programs that ask for a later version than it declares. */
    provider.fi_version = FI_MAJOR(fi_version()) <= NEWEST_MAJOR_VERSION
                              ? fi_version()
                              : FI_VERSION(NEWEST_MAJOR_VERSION, 0);
    for (size_t i = 0; i < sizeof(definitions) / sizeof(definitions[0]); i++)
        fi_param_define(&provider, definitions[i].name, FI_PARAM_STRING, "%s", definitions[i].help);
    return &provider;
}
