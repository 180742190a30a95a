/* A GPU's queues of work. */
#include "cuda/model.h"

/* Far longer than an operation takes to complete, so that a missing flush shows. */
#define NIC_WRITE_NS UINT64_C(50000000)

void gpu_model_open(struct gpu_model *model, struct gpu_traits traits)
{
    *model = (struct gpu_model){traits};
    LISTS_INIT(&model->streams, &model->events, &model->default_stream.work,
               &model->nic_writes.work);
    list_append(&model->streams, &model->default_stream.link);
    list_append(&model->streams, &model->nic_writes.link);
}

void gpu_model_close(struct gpu_model *model)
{
    LIST_FOR_EACH (stream, &model->streams, struct gpu_stream, link) {
        LIST_FOR_EACH (work, &stream->work, struct gpu_work, link)
            gpu_host_free(work);
        if (stream != &model->default_stream && stream != &model->nic_writes)
            gpu_host_free(stream);
    }
    LIST_FOR_EACH (event, &model->events, struct gpu_event, link)
        gpu_host_free(event);
}

void gpu_event_put(struct gpu_event *event)
{
    if (event->pending > 0 || !event->is_destroyed)
        return;
    list_remove(&event->link);
    gpu_host_free(event);
}

static void run_until(const struct gpu_model *model, struct gpu_stream *stream, uint64_t time_ns)
{
    LIST_FOR_EACH (work, &stream->work, struct gpu_work, link) {
        if (work->due_ns > time_ns || (work->word && *work->word < work->least))
            return;
        if (!model->has_failed)
            copy_bytes(work->to, work->from, work->size);
        if (work->event) {
            work->event->pending--;
            gpu_event_put(work->event);
        }
        list_remove(&work->link);
        gpu_host_free(work);
    }
}

void gpu_advance(struct gpu_model *model)
{
    if (model->is_stuck)
        return;
    LIST_FOR_EACH (stream, &model->streams, struct gpu_stream, link) {
        if (!list_empty(&stream->work))
            run_until(model, stream, gpu_host_now_ns());
    }
}

void gpu_drain(struct gpu_model *model, struct gpu_stream *stream)
{
    run_until(model, stream, UINT64_MAX);
    stream->last_due_ns = 0;
}

static struct gpu_work *add(struct gpu_stream *stream, struct gpu_work work, size_t room)
{
    struct gpu_work *added = gpu_host_alloc(sizeof(*added) + room);

    *added = work;
    list_append(&stream->work, &added->link);
    return added;
}

void gpu_queue(struct gpu_stream *stream, struct gpu_work work, uint64_t delay_ns)
{
    work.due_ns = stream->last_due_ns = max_u64(stream->last_due_ns, gpu_host_now_ns()) + delay_ns;
    add(stream, work, 0);
}

void gpu_take_nic_write(struct gpu_model *model, void *to, const void *bytes, size_t size)
{
    gpu_advance(model);
    if (model->traits.orders_writes) {
        copy_bytes(to, bytes, size);
        return;
    }
    struct gpu_work *work =
        add(&model->nic_writes,
            (struct gpu_work){.due_ns = gpu_host_now_ns() + NIC_WRITE_NS, .to = to, .size = size},
            size);
    copy_bytes(work->bytes, bytes, size);
    work->from = work->bytes;
}
