/*
 * Copies between stages and a GPU. They are gathered into batches, each of which is one call to the
 * driver and one event. The worker asks about events from a timer, so no thread waits for them.
 */
#include "memory/gpu_private.h"

#define BATCH_BYTES MIB
/* The timer runs at a quarter of the time since the last news, within these bounds. */
#define LEAST_PAUSE_NS (5 * QS_US)
#define LONGEST_PAUSE_NS QS_MS
#define GATES_AT_ONCE 64
#define PARTS_AT_ONCE 128

static struct copy_queue *queue_of(const struct copy *copy)
{
    struct gpu *gpu = (*gpu_use_of(copy->hold.op))->gpu;

    return copy->kind == COPY_OUT ? &gpu->outward : &gpu->inward;
}

static void finish(struct gpus *gpus, struct copy *copy)
{
    list_move_to_end(&gpus->finished, &copy->link);
    chore_schedule(gpus->worker, CHORE_OUTPUT, &gpus->chore);
}

/* No more of it goes to the driver. */
static void cut_short(struct copy *copy, qs_status status)
{
    if (copy->status != QS_OK || copy->submitted == copy->size)
        return;
    copy->status = status;
    if (copy->batch > queue_of(copy)->retired)
        list_move_to_end(&queue_of(copy)->flying, &copy->link);
    else
        finish(copy->hold.op->worker->gpus, copy);
}

static void stop(struct hold *hold)
{
    struct copy *copy = CONTAINER_OF(hold, struct copy, hold);

    if (copy->kind != COPY_WIPE)
        cut_short(copy, QS_CANCELLED);
}

void copy_cancel_if_unstarted(struct copy *copy)
{
    if (copy->submitted == 0)
        cut_short(copy, QS_CANCELLED);
}

/* Returns false if it must wait for its operation's stream. */
static bool pass_gate(struct gpus *gpus, struct copy *copy)
{
    qs_status status = op_ask_stream(copy->hold.op);

    if (status == QS_AGAIN)
        return false;
    if (status != QS_OK) {
        cut_short(copy, status);
    } else if (copy->kind == COPY_NONE) {
        copy->submitted = copy->size;
        finish(gpus, copy);
    } else {
        list_move_to_end(&queue_of(copy)->waiting, &copy->link);
    }
    return true;
}

void copy_start(struct copy *copy, struct op *op)
{
    struct gpus *gpus = op->worker->gpus;

    /* One that only waits counts as one byte, so that it too is unfinished until it is submitted.
     */
    copy->size = copy->kind == COPY_NONE ? 1 : copy->size;
    copy->submitted = 0;
    copy->status = QS_OK;
    copy->batch = 0;
    hold_take(&copy->hold, op, NULL, stop);
    gpus->copy_count++;
    gpus->busy_ns = op->worker->now_ns;
    list_append(&gpus->gated, &copy->link);
    pass_gate(gpus, copy);
    chore_schedule(op->worker, CHORE_OUTPUT, &gpus->chore);
}

/* An operation may have host memory too, which the CPU copies here. */
static void add_part(struct batch *batch, struct copy *copy, struct iovec part, bool is_on_gpu)
{
    void *staged = copy->kind == COPY_WIPE ? copy->hold.op->worker->gpus->stages.zeros
                                           : copy->bytes + copy->submitted;
    void *to = copy->kind == COPY_OUT ? staged : part.iov_base;
    void *from = copy->kind == COPY_OUT ? part.iov_base : staged;

    if (is_on_gpu) {
        batch->to[batch->count] = to;
        batch->from[batch->count] = from;
        batch->sizes[batch->count++] = part.iov_len;
    } else {
        memcpy(to, from, part.iov_len);
    }
    batch->size += part.iov_len;
    copy->submitted += (uint32_t)part.iov_len;
    copy->at.offset += part.iov_len;
}

static bool is_full(const struct batch *batch)
{
    return batch->count == BATCH_PARTS || batch->size >= BATCH_BYTES;
}

static void add_copy(struct batch *batch, struct copy *copy)
{
    const struct op *op = copy->hold.op;
    struct iovec items[PARTS_AT_ONCE];

    while (copy->submitted < copy->size && !is_full(batch)) {
        struct parts parts = {items, min_u64(COUNT_OF(items), BATCH_PARTS - batch->count)};
        uint64_t run = cursor_run(&copy->at, copy->size - copy->submitted);
        const struct region *region = segment_region(op_segment_at(op, copy->at.offset));

        op_list_parts(op, copy->at.offset, op_bytes_in_region(op, copy->at.offset, run), &parts);
        for (size_t i = 0; i < parts.count; i++)
            add_part(batch, copy, items[i], region && region->gpu);
    }
}

int batch_submit(struct gpus *gpus, void *stream)
{
    struct cuda_copy_attributes attributes = {CUDA_SOURCE_IN_STREAM_ORDER};
    struct batch *batch = &gpus->batch;
    size_t first = 0;
    size_t failed = 0;

    return batch->count == 0
               ? CUDA_OK
               : gpus->cuda.cuMemcpyBatchAsync(batch->to, batch->from, batch->sizes, batch->count,
                                               &attributes, &first, 1, &failed, stream);
}

static void fail_batch(struct gpus *gpus, struct copy_queue *queue, uint64_t number, int error)
{
    struct copy *partly = LIST_FIRST(&queue->waiting, struct copy, link);

    gpus->last_error = error;
    if (partly && partly->batch >= number)
        cut_short(partly, QS_BROKEN);
    LIST_FOR_EACH (copy, &queue->flying, struct copy, link) {
        if (copy->batch >= number)
            copy->status = QS_BROKEN;
    }
}

/* A call that fails may have started some copies, so its event is awaited all the same. */
static void submit_batch(struct gpus *gpus, struct copy_queue *queue)
{
    uint64_t number = ++queue->issued;

    if (number == queue->retired + 1)
        queue->retired_ns = os_now_ns();
    gpus->batch.count = gpus->batch.size = 0;
    LIST_DRAIN (copy, &queue->waiting, struct copy, link) {
        add_copy(&gpus->batch, copy);
        copy->batch = number;
        if (copy->submitted == copy->size)
            list_move_to_end(&queue->flying, &copy->link);
        if (is_full(&gpus->batch))
            break;
    }
    int error = batch_submit(gpus, queue->stream);
    int unrecorded =
        gpus->cuda.cuEventRecord(queue->events[number % BATCHES_IN_FLIGHT], queue->stream);
    if (unrecorded) /* Nothing else would tell of the batch's end. */
        gpus->cuda.cuStreamSynchronize(queue->stream);
    if (error || unrecorded)
        fail_batch(gpus, queue, number, error ? error : unrecorded);
}

/* An event reports an error only once its context has died, and runs nothing any more. */
static void retire_batches(struct gpus *gpus, struct copy_queue *queue)
{
    while (queue->retired < queue->issued) {
        uint64_t number = queue->retired + 1;
        int answer = gpus->cuda.cuEventQuery(queue->events[number % BATCHES_IN_FLIGHT]);

        if (answer == CUDA_NOT_READY)
            break;
        if (answer != CUDA_OK)
            fail_batch(gpus, queue, number, answer);
        queue->retired = number;
        queue->retired_ns = gpus->busy_ns = gpus->worker->now_ns;
    }
    LIST_DRAIN (copy, &queue->flying, struct copy, link) {
        if (copy->batch > queue->retired)
            break;
        list_move_to_end(&gpus->finished, &copy->link);
    }
}

/* Returns whether the queue is stuck. */
static bool serve_queue(struct gpu *gpu, struct copy_queue *queue)
{
    struct gpus *gpus = gpu->all;
    const qs_worker *worker = gpus->worker;

    if (queue->retired == queue->issued && list_empty(&queue->waiting))
        return false;
    int mode = gpu_enter(&gpus->cuda, gpu->context);
    retire_batches(gpus, queue);
    while (queue->issued - queue->retired < BATCHES_IN_FLIGHT && !list_empty(&queue->waiting))
        submit_batch(gpus, queue);
    gpu_leave(&gpus->cuda, mode);
    return queue->retired < queue->issued &&
           worker->now_ns > queue->retired_ns + worker->options.lane_timeout_ns;
}

/* The oldest few are asked about, and those that must go on waiting go to the back. */
static void serve_gated(struct gpus *gpus)
{
    const struct link *last = gpus->gated.ends.previous;
    unsigned waiting = 0;

    LIST_DRAIN (copy, &gpus->gated, struct copy, link) {
        if (!pass_gate(gpus, copy)) {
            list_move_to_end(&gpus->gated, &copy->link);
            waiting++;
        }
        if (&copy->link == last || waiting == GATES_AT_ONCE)
            return;
    }
}

/* The owner may start the copy again, so another hold stands in for its own. */
static void tell_owner(struct gpus *gpus, struct copy *copy)
{
    struct op *op = copy->hold.op;
    struct hold stand_in = {0};

    list_remove(&copy->link);
    gpus->copy_count--;
    hold_take(&stand_in, op, NULL, hold_keep);
    hold_drop(&copy->hold);
    copy->done(copy, op, copy->status);
    hold_drop(&stand_in);
}

static void serve_later(struct timer *timer)
{
    struct gpus *gpus = CONTAINER_OF(timer, struct gpus, timer);

    chore_schedule(gpus->worker, CHORE_OUTPUT, &gpus->chore);
}

static void serve(struct chore *chore)
{
    struct gpus *gpus = CONTAINER_OF(chore, struct gpus, chore);
    qs_worker *worker = gpus->worker;
    bool is_stuck = false;

    serve_gated(gpus);
    LIST_FOR_EACH (gpu, &gpus->open, struct gpu, link) {
        is_stuck |= serve_queue(gpu, &gpu->inward);
        is_stuck |= serve_queue(gpu, &gpu->outward);
    }
    if (is_stuck && !gpus->is_stuck)
        worker_post(worker, &gpus->stuck.completion, false);
    gpus->is_stuck = is_stuck;
    LIST_DRAIN (copy, &gpus->finished, struct copy, link)
        tell_owner(gpus, copy);
    uint64_t now_ns = gpus->copy_count > 0 ? os_now_ns() : 0;
    if (gpus->copy_count > 0)
        timer_set(&worker->timers, &gpus->timer,
                  now_ns + max_u64(LEAST_PAUSE_NS,
                                   min_u64((now_ns - gpus->busy_ns) / 4, LONGEST_PAUSE_NS)),
                  serve_later);
}

static int deliver_stuck(struct announcement *stuck, qs_event *event, int capacity)
{
    (void)capacity;
    list_remove(&stuck->completion.link);
    *event = (qs_event){.kind = QS_EVENT_STUCK,
                        .status = QS_STUCK,
                        .detail = "a GPU has not finished a copy, so its operations stay pending; "
                                  "check nvidia-smi"};
    return 1;
}

void copies_open(struct gpus *gpus)
{
    LISTS_INIT(&gpus->gated, &gpus->finished);
    gpus->chore.run = serve;
    gpus->stuck = (struct announcement){{.kind = ANNOUNCEMENT}, deliver_stuck};
}

void copies_close(struct gpus *gpus)
{
    assert(gpus->copy_count == 0);
    timer_clear(&gpus->worker->timers, &gpus->timer);
    list_remove_if_linked(&gpus->chore.link);
}

uint32_t copies_running(const qs_worker *worker)
{
    return worker->gpus ? worker->gpus->copy_count : 0;
}

void op_fail_copy(struct op *op, qs_status status)
{
    const struct gpus *gpus = op->worker->gpus;

    if (op->state != OP_RUNNING)
        return;
    if (status == QS_BROKEN)
        op_fail(op, FAILURE(status, "the GPU failed: %s; check its kernels, and nvidia-smi",
                            cuda_text(&gpus->cuda, gpus->last_error)));
    else
        op_end(op, status);
}
