/**
 * @file
 * Tagged messages. Messages from one peer match in the order sent, and receives in the order
 * posted. Only a send with QS_IF_EXPECTED or QS_URGENT can overtake an earlier one.
 *
 * Matching an arriving message costs one lookup for all receives with exact tags, and one for each
 * different `tag_ignore` mask, however many receives share it. With thousands of different masks,
 * matching is spread over several polls. Until it is done, a probe sees neither that message nor
 * later ones in the same space.
 *
 * Starting a receive or a probe costs one lookup if its tag is exact or its mask is among the 16
 * most used. With any other mask, the call searches through the unmatched messages.
 */
#ifndef QUIESCE_MESSAGE_H
#define QUIESCE_MESSAGE_H

#include <quiesce/operation.h>

QS_BEGIN_DECLS

/**
 * Starts sending a message. Takes QS_CONFIRM, QS_WITH_DATA, QS_MORE, QS_UNTIL_RECEIVED,
 * QS_IF_EXPECTED, QS_URGENT and QS_NOW.
 *
 * A short message (see `eager_bytes`) succeeds as *accepted* once the kernel, ring or NIC has it
 * and the library has a copy to replay. It then arrives whether or not the sender polls. A long
 * message waits for a receive, and succeeds when the receive has the bytes. So does a short one if
 * the peer holds too many unmatched messages.
 *
 * The first send after a poll leaves at once; later ones may wait for the next poll.
 */
QS_API qs_status qs_send(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                         size_t size, const qs_op_options *options, qs_op *op);

/**
 * Copies a short message for sending, if that can be done at once. This is not an operation: there
 * is no completion, and @p source may be reused on return. The message counts as accepted. It
 * leaves when a send would, or once the lane has room, which may take further polls. Takes
 * QS_WITH_DATA, QS_MORE, QS_IF_EXPECTED and QS_NOW, and the options `data` and `space`.
 *
 * @retval QS_AGAIN  The message is too long, or the peer has no lane or no room now: use qs_send().
 */
QS_API qs_status qs_inject(qs_worker *worker, qs_peer peer, uint64_t tag, const void *source,
                           size_t size, const qs_op_options *options);

/** As qs_send(), gathering the message from @p count ranges. */
QS_API qs_status qs_sendv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                          size_t count, const qs_op_options *options, qs_op *op);

/**
 * Starts receiving the first message from @p peer, or QS_ANY_PEER, whose tag equals @p tag in every
 * bit that is not set in the options' `tag_ignore`. After a failure other than QS_TRUNCATED the
 * buffer's contents are unspecified and will not change. Takes QS_CLAIM and QS_RETURNABLE. Without
 * QS_RETURNABLE, a cancel or a deadline while a long message is arriving uses that message up, and
 * fails its send.
 */
QS_API qs_status qs_recv(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                         size_t size, const qs_op_options *options, qs_op *op);

/** As qs_recv(), scattering the message over @p count ranges. */
QS_API qs_status qs_recvv(qs_worker *worker, qs_peer peer, uint64_t tag, const qs_range *ranges,
                          size_t count, const qs_op_options *options, qs_op *op);

/**
 * Starts receiving matching messages one after another into @p destination. For matching order, the
 * operation counts as one posted receive. The options must have a callback. It gets each message as
 * a receive event, with QS_MORE in `flags` and the message's position in `offset`. Messages are
 * stored in the order of matching with no gaps, though a short one may complete before an earlier
 * long one. A message that does not fit is truncated.
 *
 * The operation succeeds once the buffer is full or has less than @p least_room bytes left, or once
 * `max_operations` messages are waiting for their callbacks. A deadline or a cancel ends the
 * messages that are still arriving as QS_CANCELLED. The operation's own completion comes after
 * every message's callback has returned, and its `size` is the number of bytes used.
 */
QS_API qs_status qs_recv_many(qs_worker *worker, qs_peer peer, uint64_t tag, void *destination,
                              size_t size, size_t least_room, const qs_op_options *options,
                              qs_op *op);

/**
 * Starts a probe, which completes when a message that qs_recv() would match is here. The completion
 * describes the message, and does not receive it. Takes QS_CLAIM.
 */
QS_API qs_status qs_probe(qs_worker *worker, qs_peer peer, uint64_t tag,
                          const qs_op_options *options, qs_op *op);

/**
 * As qs_probe(), but answers at once in @p found, from the messages that earlier polls took in.
 * Takes QS_CLAIM.
 *
 * @retval QS_AGAIN  No such message is here.
 */
QS_API qs_status qs_peek(qs_worker *worker, qs_peer peer, uint64_t tag,
                         const qs_op_options *options, qs_event *found);

/**
 * Starts receiving a claimed message. The @p message handle is stale after this call, or once its
 * peer closes. Takes QS_RETURNABLE.
 */
QS_API qs_status qs_recv_claimed(qs_worker *worker, qs_message message, const qs_range *ranges,
                                 size_t count, const qs_op_options *options, qs_op *op);

/**
 * Drops a message that was claimed, or received with QS_RETURNABLE. If its send is still pending,
 * the send fails as QS_DISCARDED.
 */
QS_API qs_status qs_discard(qs_worker *worker, qs_message message);

/**
 * Undoes a claim, or a receive with QS_RETURNABLE. The message goes back to its place in the order,
 * where receives and probes find it, including those that are already waiting. Its handle is then
 * stale.
 *
 * A receive with QS_RETURNABLE gives a `message` if it succeeded, or if it truncated a message that
 * is stored here whole. That handle pins the peer, as a claim does, but does not count against the
 * peer's limits on unmatched messages.
 *
 * @param ranges  The memory that received the message, unchanged. The call copies a long message
 *                from there, since the sender has released its own buffer. Ignored for a claimed
 *                message.
 * @retval QS_NO_RESOURCES  There is no memory for that copy. The handle stays valid.
 * @retval QS_INVALID       The ranges are too short, freed or deregistered. The handle stays valid.
 * @return Otherwise, if the sender of a claimed message has stopped offering it, the reason. The
 *         message is then dropped.
 */
QS_API qs_status qs_put_back(qs_worker *worker, qs_message message, const qs_range *ranges,
                             size_t count);

QS_END_DECLS

#endif
