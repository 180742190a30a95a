/* What each status is called, what to do about it, and its errno value. */
#include "base/error.h"

#include <errno.h>

static const struct wording {
    int error;
    const char *name;
    const char *text;
} wordings[1 - STATUS_LOWEST] = {
    [-QS_OK] = {0, "ok", "it succeeded"},
    [-QS_AGAIN] = {EAGAIN, "try again", "it is not possible just now; poll, then try again"},
    [-QS_TOO_BIG] = {EMSGSIZE, "can never fit", "it can never fit; use less, or raise the limit"},
    [-QS_INVALID] = {EINVAL, "invalid argument",
                     "an argument is wrong; see the call's documentation"},
    [-QS_STALE] = {ESTALE, "stale handle", "the handle names nothing any more; stop using it"},
    [-QS_BUSY] = {EBUSY, "busy",
                  "an operation or a grant still uses the memory; wait for its completion"},
    [-QS_NO_RESOURCES] = {ENOMEM, "out of resources",
                          "the system is out of memory; free some, or raise its limits"},
    [-QS_TIMED_OUT] = {ETIMEDOUT, "timed out",
                       "the deadline passed; check that the peer is running, or allow more time"},
    [-QS_CANCELLED] = {ECANCELED, "cancelled",
                       "the operation was cancelled; start it again if it is needed"},
    [-QS_TRUNCATED] = {EMSGSIZE, "truncated",
                       "the message is longer than the buffer; probe for its size first"},
    [-QS_WITHDRAWN] = {ECONNABORTED, "withdrawn",
                       "the sender gave up on the matched message; receive again"},
    [-QS_DISCARDED] = {ECONNABORTED, "discarded",
                       "the receiver gave up on the matched message; send it again"},
    [-QS_REVOKED] = {EKEYREVOKED, "revoked", "the grant was revoked; ask its owner for a new one"},
    [-QS_EXPIRED] = {EKEYEXPIRED, "expired",
                     "the grant's lifetime passed; ask its owner for a new one"},
    [-QS_DENIED] = {EACCES, "denied",
                    "no grant of that peer allows this access; ask its owner for one that does"},
    [-QS_OUT_OF_RANGE] = {EINVAL, "out of range",
                          "the access reaches past the end of the grant; check offset and size"},
    [-QS_CLOSED] = {ECANCELED, "closed", "this side closed the peer; connect again to go on"},
    [-QS_PEER_CLOSED] = {ECONNRESET, "peer closed",
                         "the peer closed the connection; see its log for why"},
    [-QS_PEER_RESTARTED] = {ECONNRESET, "peer restarted",
                            "the peer restarted and lost its state; start the work again"},
    [-QS_UNREACHABLE] = {EHOSTUNREACH, "unreachable",
                         "the peer could not be reached in time; check it and the network"},
    [-QS_REFUSED] = {ECONNREFUSED, "key refused",
                     "the two sides do not share a key; give both the same one"},
    [-QS_INCOMPATIBLE] = {EPROTO, "incompatible",
                          "the other side does not speak this protocol; check the address"},
    [-QS_BROKEN] = {EIO, "broken", "the peer or a device misbehaved; see the logs of both sides"},
    [-QS_BAD_ADDRESS] = {EINVAL, "bad address",
                         "the address is wrong; use HOST:PORT, tcp://, rdma:// or shm://NAME"},
    [-QS_ADDRESS_IN_USE] = {EADDRINUSE, "address in use",
                            "something else listens there; choose another port or name"},
    [-QS_NO_DEVICE] = {ENODEV, "no RDMA device",
                       "no RDMA device serves the address; see quiesce info, or use tcp://"},
    [-QS_STUCK] = {EBUSY, "stuck",
                   "a driver will not let go of memory; keep the buffers, check the "
                   "kernel log and reset the device"},
    [-QS_EVICTED] = {ECONNRESET, "evicted",
                     "the peer was idle and made room for another; keep peers that you "
                     "need, or raise max_peers"},
    [-QS_NO_METHOD] = {EOPNOTSUPP, "no such method",
                       "the server has no such method; check the name and the address"},
    [-QS_NOT_FOUND] = {ENOENT, "not found", "the cache has no block with that key; put it first"},
    [-QS_EXISTS] =
        {EEXIST, "exists",
         "the cache keeps the block that the key has already; delete that to replace it"},
    [-QS_FAILED] = {EREMOTEIO, "failed",
                    "the server reports an error; see its code, and the server's log"},
    [-QS_NO_ADDRESS] = {EADDRNOTAVAIL, "address not available",
                        "the host is unknown, or this process cannot use the address; check it"},
    [-QS_NO_SPACE] = {ENOSPC, "no space",
                      "the disk is full, or the volume ends there; free some space"},
    [-QS_READ_ONLY] = {EROFS, "read-only", "the volume takes no changes; serve it for writing"},
    [-QS_IO_ERROR] = {EIO, "input/output error", "a disk failed; check it and the kernel's log"},
    [-QS_UNCONFIRMED] = {ECOMM, "unconfirmed",
                         "the worker is closed, but sends that succeeded may not have arrived; "
                         "check their peer, or raise linger_ns"},
    [-QS_OVERLOADED] = {EAGAIN, "overloaded",
                        "the server has too many calls waiting, and did not run this one; call "
                        "less often, or add servers"},
    [-QS_DRAINING] = {ESHUTDOWN, "draining",
                      "the server is ending, and did not run the call; call another, or use a "
                      "channel"},
    [-QS_FENCED] = {EPERM, "fenced",
                    "another client has taken over the volume; stop using it, or take it back"},
};

static const struct wording *wording_of(qs_status status)
{
    static const struct wording unknown = {EIO, "unknown status",
                                           "the status is from a later version; upgrade"};

    return status <= QS_OK && status >= STATUS_LOWEST ? &wordings[-status] : &unknown;
}

const char *qs_status_name(qs_status status)
{
    return wording_of(status)->name;
}

const char *qs_status_text(qs_status status)
{
    return wording_of(status)->text;
}

int qs_status_errno(qs_status status)
{
    return wording_of(status)->error;
}
