/**
 * @file
 * Tagged messages. Those from one peer match in the order sent, and receives in the order posted.
 * Only a send with QS_IF_EXPECTED or QS_URGENT can pass an earlier one.
 *
 * A message costs one lookup for the exact tags that wait and one for each different `tag_ignore`,
 * however many receives share it. Against thousands of different masks, matching is spread over
 * several polls, and until it is done a probe does not see that message or later ones of its space.
 * A receive or a probe also costs a lookup, for exact tags and the 16 masks in most use. With any
 * other mask, the call itself goes through the unmatched messages.
 */
#ifndef QUIESCE_MESSAGE_H
#define QUIESCE_MESSAGE_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * Starts sending a message. Takes QS_CONFIRM, QS_WITH_DATA, QS_MORE, QS_UNTIL_RECEIVED,
 * QS_IF_EXPECTED, QS_URGENT and QS_NOW.
 *
 * A short message succeeds as "accepted" once it is with the kernel, ring or NIC and the library
 * has a copy to replay; it then arrives whether or not the sender polls. A long one, or a short one
 * when the peer holds too many unmatched, waits for a receive, and succeeds when that has the
 * bytes. The first send after a poll leaves at once; later ones may wait for the next poll.
 */
QS_API qs_status qs_send(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                         size_t size, const qs_op_options *options, qs_op *op);

/**
 * Copies a short message for sending, if that can be done at once. It is no operation, and has no
 * completion: the message counts as accepted, and leaves when a send would or the lane has room,
 * which may take polls. Takes QS_WITH_DATA, QS_MORE, QS_IF_EXPECTED and QS_NOW, with `data` and
 * `space`.
 *
 * @retval QS_AGAIN  It is too long, or the peer has no lane or no room now: use qs_send().
 */
QS_API qs_status qs_inject(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                           size_t size, const qs_op_options *options);

/** As qs_send(), gathering the message from @p count ranges. */
QS_API qs_status qs_sendv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                          size_t count, const qs_op_options *options, qs_op *op);

/**
 * Starts receiving the first message from @p peer, or QS_ANY_PEER, whose tag equals @p tag outside
 * the options' `tag_ignore`. After a failure other than QS_TRUNCATED the buffer's contents are
 * unspecified and will not change. Takes QS_CLAIM and QS_RETURNABLE. Without the latter, a cancel
 * or a deadline while a long message is arriving uses that message up, and fails its send.
 */
QS_API qs_status qs_recv(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                         size_t size, const qs_op_options *options, qs_op *op);

/** As qs_recv(), scattering the message over @p count ranges. */
QS_API qs_status qs_recvv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                          size_t count, const qs_op_options *options, qs_op *op);

/**
 * Starts receiving matching messages one after another into @p destination, with one place among
 * the receives. Each goes to the options' callback, which is required, as a receive with QS_MORE in
 * its `flags` and its place in `offset`. Places follow the order of matching with no gaps, though
 * a short message may complete before an earlier long one. One that does not fit is truncated.
 *
 * The operation succeeds once less than @p least_room bytes are left, or none, or `max_operations`
 * messages wait for their callbacks. Its deadline or a cancel ends those that are still arriving as
 * QS_CANCELLED. Its own completion comes once their callbacks have returned, with the bytes used
 * in `size`.
 */
QS_API qs_status qs_recv_many(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                              size_t size, size_t least_room, const qs_op_options *options,
                              qs_op *op);

/** Completes when a message that qs_recv() would match is here, describing it. Takes QS_CLAIM. */
QS_API qs_status qs_probe(qs_worker *worker, qs_peer peer, uint64_t tag,
                          const qs_op_options *options, qs_op *op);

/**
 * A probe that answers at once, in @p found, from what earlier polls brought in. Takes QS_CLAIM.
 *
 * @retval QS_AGAIN  No such message is here.
 */
QS_API qs_status qs_peek(qs_worker *worker, qs_peer peer, uint64_t tag,
                         const qs_op_options *options, qs_event *found);

/**
 * Starts receiving a claimed message. Its handle is stale from now on, or once its peer closes.
 * Takes QS_RETURNABLE.
 */
QS_API qs_status qs_recv_claimed(qs_worker *worker, qs_message message, const qs_range *ranges,
                                 size_t count, const qs_op_options *options, qs_op *op);

/**
 * Drops a message that was claimed, or received with QS_RETURNABLE. If its send still waits, that
 * fails as QS_DISCARDED.
 */
QS_API qs_status qs_discard(qs_worker *worker, qs_message message);

/**
 * Undoes a claim, or a receive with QS_RETURNABLE. The message goes back to its place in the order,
 * where receives and probes find it, those that wait already included. Its handle is then stale.
 *
 * Such a receive gives a `message` if it succeeded, or if it truncated a message that is stored
 * here whole. That pins the peer, as a claim does, but no longer counts against its credit.
 *
 * @param ranges  The memory that received it, unchanged. The call copies a long message from
 *                there, since its sender has let go. For a claimed message they are not used.
 * @retval QS_NO_RESOURCES  There is no memory for that copy. The handle stays valid.
 * @retval QS_INVALID       The ranges are too short, freed or deregistered. The handle stays valid.
 * @return Otherwise why the sender of a claimed message no longer offers it. It is then dropped.
 */
QS_API qs_status qs_put_back(qs_worker *worker, qs_message message, const qs_range *ranges,
                             size_t count);

QS_END_DECLS

#endif
