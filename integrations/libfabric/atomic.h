/* An atomic operation, as every form of fi_atomic() describes it. */
#ifndef ATOMIC_H
#define ATOMIC_H

#include "objects.h"

/* The three families of calls. */
enum atomic_form {
    FORM_UPDATE,
    FORM_FETCH,
    FORM_COMPARE
};

struct element_list {
    const struct fi_ioc *parts;
    size_t count;
};

struct atomic_transfer {
    struct transfer transfer; /* Its `remote.len` counts elements, and it has no ranges. */
    enum atomic_form form;
    enum fi_datatype type;
    enum fi_op function;
    struct element_list operand;
    struct element_list compare;
    struct element_list result;
};

/* Takes the lock itself. */
ssize_t atomic_start(struct fid_ep *handle, const struct atomic_transfer *atomic);
/* The bytes in an element, or zero if there is no such operation. */
size_t atomic_element_bytes(enum atomic_form form, enum fi_datatype type, enum fi_op function);

#endif
