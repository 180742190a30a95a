/* Something that becomes an event: part of an operation, of a peer or of a queue of briefs. */
#ifndef CORE_NOTICE_H
#define CORE_NOTICE_H

#include "base/list.h"

#include <quiesce/event.h>

/* The kind of a notice that stands for a run of briefs. No event has it. */
#define NOTICE_OF_BRIEFS ((qs_event_kind)63)

struct notice {
    struct link link;
    qs_event_kind kind;
};

#endif
