#include "settings.h"

#include "report.h"

#include <stdlib.h>
#include <string.h>

#define MAX_TIMEOUT_MS 86400000 /* A day. */

/* Each has a variable too, since vLLM passes no parameters to a backend other than UCX. */
static const struct {
    const char *name;
    const char *variable;
    const char *built_in;
} settings[SETTING_COUNT] = {
    [SETTING_ADDRESS] = {"address", "QUIESCE_NIXL_ADDRESS", "127.0.0.1:0"},
    [SETTING_KEY_FILE] = {"key_file", "QUIESCE_KEY_FILE", ""},
    [SETTING_NO_AUTH] = {"no_auth", "QUIESCE_NIXL_NO_AUTH", "false"},
    [SETTING_TIMEOUT_MS] = {"timeout_ms", "QUIESCE_NIXL_TIMEOUT_MS", "30000"},
};

const char *setting_name(enum setting setting)
{
    return settings[setting].name;
}

const char *setting_default(enum setting setting)
{
    const char *value = secure_getenv(settings[setting].variable);

    return value && *value ? value : settings[setting].built_in;
}

static qs_status refuse(enum setting setting, const char *value, const char *wanted)
{
    return REPORT(QS_INVALID, "%s (or %s) is '%s'; give %s", settings[setting].name,
                  settings[setting].variable, value, wanted);
}

qs_status settings_apply(const char *const values[SETTING_COUNT], qs_worker_options *options)
{
    const char *no_auth = values[SETTING_NO_AUTH];
    const char *timeout = values[SETTING_TIMEOUT_MS];
    uint64_t timeout_ms = strtoull(timeout, NULL, 10);

    if (timeout[strspn(timeout, "0123456789")] || timeout_ms == 0 || timeout_ms > MAX_TIMEOUT_MS)
        return refuse(SETTING_TIMEOUT_MS, timeout, "whole milliseconds, from 1 to a day");
    if (!strcmp(no_auth, "true") || !strcmp(no_auth, "1"))
        options->flags |= QS_NO_AUTH;
    else if (strcmp(no_auth, "false") && strcmp(no_auth, "0"))
        return refuse(SETTING_NO_AUTH, no_auth, "true or false");
    options->timeout_ns = options->linger_ns = timeout_ms * QS_MS;
    options->key_file = values[SETTING_KEY_FILE];
    return QS_OK;
}
