/*
 * Tells one image from every other, by what the kernel knows of it and with nothing written to it.
 * Users keep the result in their settings, so a later version must come to the same one.
 */
#ifndef SERVICES_VOLUME_IDENTITY_H
#define SERVICES_VOLUME_IDENTITY_H

#include "services/volume/digest.h"

#include <quiesce/status.h>

#define IDENTITY_TEXT_BYTES (2 * DIGEST_BYTES + 1)

struct identity {
    char text[IDENTITY_TEXT_BYTES]; /* In hexadecimal. */
    bool is_temporary;              /* The device has no name, so this holds only for one boot. */
    struct digest boot;             /* Stands for this boot of this machine. */
};

/* Identifies an open file or block device. */
qs_status identity_find(struct identity *identity, int fd);

#endif
