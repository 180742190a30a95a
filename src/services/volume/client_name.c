/* The part of a client's open that needs the system: its name, for clients that it keeps out. */
#include "base/sized.h"
#include "services/volume/client/client.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static qs_status check_label(const char *label)
{
    size_t length = 0;

    while (length < QS_VOLUME_LABEL_BYTES && label[length] >= ' ' && label[length] <= '~')
        length++;
    if (length == 0 || length == QS_VOLUME_LABEL_BYTES || label[length])
        return FAIL(QS_INVALID,
                    "'%.60s' cannot be a client's label; give 1 to %d printable ASCII characters",
                    label, QS_VOLUME_LABEL_BYTES - 1);
    return QS_OK;
}

qs_status qs_volume_client_open(qs_worker *worker, const char *address,
                                const qs_volume_options *volume_options,
                                const qs_op_options *options, qs_volume_client **client, qs_op *op)
{
    qs_volume_options settings;
    char host[HOST_NAME_MAX + 1] = "";
    char name[QS_VOLUME_WRITER_BYTES];

    if (!worker || !address || !client)
        return fail_null("the worker, the address or the place for the client");
    *client = NULL;
    if (sized_read(&settings, sizeof(settings), volume_options, "qs_volume_options") != QS_OK ||
        (settings.label && check_label(settings.label) != QS_OK))
        return QS_INVALID;
    if (settings.worker)
        return FAIL(QS_INVALID, "this client uses the caller's worker; leave out the options' "
                                "`worker`, or use qs_volume_open()");
    (void)gethostname(host, sizeof(host) - 1);
    (void)snprintf(name, sizeof(name), "%.47s (pid %d on %.58s)",
                   settings.label ? settings.label : program_invocation_short_name, (int)getpid(),
                   host);
    return volume_client_open(worker, address, &settings, name, options, client, op);
}
