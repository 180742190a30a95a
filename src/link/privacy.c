/* Which lanes are encrypted, and which are not allowed because they could not be. */
#include "link/private.h"
#include "os/memory.h"

#include <stdio.h>
#include <strings.h>

#define VARIABLE "QUIESCE_ENCRYPTION"

static const char *const encryption_names[] = {
    [QS_ENCRYPTION_ON] = "on", [QS_ENCRYPTION_REQUIRED] = "required", [QS_ENCRYPTION_OFF] = "off"};

static qs_status read_variable(uint32_t *encryption)
{
    const char *text = os_variable(VARIABLE);
    char word[16] = "on";
    char more = '\0';
    int words = text ? sscanf(text, "%15s %c", word, &more) : 0;

    for (uint32_t value = QS_ENCRYPTION_ON; words <= 1 && value <= QS_ENCRYPTION_OFF; value++) {
        if (strcasecmp(word, encryption_names[value]) == 0) {
            *encryption = value;
            return QS_OK;
        }
    }
    return FAIL(QS_INVALID, VARIABLE " is '%.40s'; set it to on, required or off", text);
}

qs_status privacy_open(qs_worker *worker)
{
    uint32_t *encryption = &worker->options.encryption;

    if (*encryption == 0 && read_variable(encryption) != QS_OK)
        return QS_INVALID;
    worker->links->bars_rdma = *encryption == QS_ENCRYPTION_REQUIRED;
    if (*encryption == QS_ENCRYPTION_REQUIRED && worker->links->keys.count == 0)
        return FAIL(QS_INVALID, "encryption is required, and there is no key; make one with "
                                "quiesce keygen, and name it in QUIESCE_KEY_FILE");
    return QS_OK;
}

void privacy_bar_rdma(qs_worker *worker)
{
    worker->links->bars_rdma = true;
}

qs_status privacy_check_transport(const qs_worker *worker, qs_transport transport,
                                  struct failure *failure)
{
    if (transport != QS_TRANSPORT_RDMA || !worker->links->bars_rdma)
        return QS_OK;
    return FAIL_INTO(failure, QS_NO_DEVICE,
                     "RDMA cannot be encrypted, and encryption is required; use TCP, or set "
                     "encryption to on");
}

uint8_t privacy_offer(const struct lane *lane)
{
    bool is_tcp = lane->transport->kind == QS_TRANSPORT_TCP;

    return (uint8_t)((lane->worker->options.encryption == QS_ENCRYPTION_OFF ? FRAME_TRUSTING : 0) |
                     (is_tcp && ip_is_loopback(&lane->channel->remote.ip) ? FRAME_LOOPBACK : 0));
}

/* Loopback may lead to a proxy, and from there off the host. So both ends must see one path. */
qs_privacy privacy_choose(const struct lane *lane, uint8_t their_offer, bool is_direct)
{
    uint8_t agreed = privacy_offer(lane) & their_offer;

    if (lane->transport->kind == QS_TRANSPORT_SHM || ((agreed & FRAME_LOOPBACK) && is_direct))
        return QS_PRIVACY_LOCAL;
    if (lane->transport->kind == QS_TRANSPORT_RDMA || !lane->tls || (agreed & FRAME_TRUSTING))
        return QS_PRIVACY_CLEAR;
    return QS_PRIVACY_ENCRYPTED;
}

qs_privacy qs_worker_privacy(const qs_worker *worker, qs_transport transport)
{
    if (!worker || privacy_check_transport(worker, transport, &(struct failure){0}) != QS_OK)
        return QS_PRIVACY_NONE;
    if (transport == QS_TRANSPORT_SHM)
        return QS_PRIVACY_LOCAL;
    bool encrypts =
        worker->links->keys.count > 0 && worker->options.encryption != QS_ENCRYPTION_OFF;
    return transport == QS_TRANSPORT_TCP && encrypts ? QS_PRIVACY_ENCRYPTED : QS_PRIVACY_CLEAR;
}

const char *qs_privacy_name(qs_privacy privacy)
{
    static const char *const names[] = {[QS_PRIVACY_LOCAL] = "local",
                                        [QS_PRIVACY_ENCRYPTED] = "encrypted",
                                        [QS_PRIVACY_CLEAR] = "clear"};

    return privacy >= QS_PRIVACY_LOCAL && privacy <= QS_PRIVACY_CLEAR ? names[privacy] : "none";
}
