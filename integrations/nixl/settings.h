/* The backend's parameters: their names, their defaults and what their values mean. */
#ifndef NIXL_SETTINGS_H
#define NIXL_SETTINGS_H

#include <quiesce/worker.h>

QS_BEGIN_DECLS

enum setting {
    SETTING_ADDRESS,
    SETTING_KEY_FILE,
    SETTING_NO_AUTH,
    SETTING_TIMEOUT_MS,
    SETTING_COUNT
};

const char *setting_name(enum setting setting);

/* The value of its environment variable if that is set, and otherwise the built-in one. */
const char *setting_default(enum setting setting);

/* Checks the values, and sets the options that they stand for. */
qs_status settings_apply(const char *const values[SETTING_COUNT], qs_worker_options *options);

QS_END_DECLS

#endif
