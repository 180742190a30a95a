/* Processes and what they own. The record of a dead one stays until the world ends. */
#include "world/kernel.h"

#define FIRST_ID 100

static struct list processes = {{&processes.ends, &processes.ends}};
static unsigned started;
static struct sim_process *current;
static void (*act_while_copied)(struct sim_process *owner);

void sim_processes_open(void)
{
    started = 0;
    act_while_copied = NULL;
    current = NULL;
}

void sim_processes_close(void)
{
    current = NULL;
    LIST_FOR_EACH (process, &processes, struct sim_process, link) {
        process->calls_under_way = 0; /* A failure may have jumped out of them. */
        sim_process_kill(process);
    }
    LIST_FOR_EACH (process, &processes, struct sim_process, link)
        sim_free(process);
    list_init(&processes);
}

struct sim_process *sim_process_start(unsigned host)
{
    if (host >= SIM_MAX_HOSTS)
        sim_fail("there is no host %u; give less than %d", host, SIM_MAX_HOSTS);
    struct sim_process *process = sim_alloc(sizeof(*process));

    process->host = host;
    process->number = ++started;
    list_init(&process->resources);
    list_init(&process->files);
    list_init(&process->blocks);
    list_init(&process->mappings);
    list_append(&processes, &process->link);
    sim_trace("process %u starts on host %u", process->number, host);
    return process;
}

struct sim_process *sim_enter(struct sim_process *process)
{
    struct sim_process *last = current;

    current = process;
    return last;
}

struct sim_process *sim_current(void)
{
    return current;
}

struct sim_process *sim_caller(void)
{
    if (!current || current->dead)
        sim_fail("a system call came from no living process; call sim_enter() first");
    return current;
}

unsigned sim_process_host(const struct sim_process *process)
{
    return process->host;
}

unsigned sim_process_number(const struct sim_process *process)
{
    return process->number;
}

size_t sim_process_heap_bytes(const struct sim_process *process)
{
    return process->heap_bytes;
}

pid_t sim_process_id(const struct sim_process *process)
{
    return (pid_t)(FIRST_ID + process->number);
}

bool sim_process_lives(pid_t id)
{
    LIST_FOR_EACH (process, &processes, struct sim_process, link) {
        if (sim_process_id(process) == id)
            return !process->dead;
    }
    return false;
}

void sim_while_copied(void (*act)(struct sim_process *owner))
{
    act_while_copied = act;
}

void sim_process_is_copied(pid_t id)
{
    struct sim_process *reader = sim_caller();

    reader->calls_under_way++;
    sim_enter(NULL);
    LIST_FOR_EACH (owner, &processes, struct sim_process, link) {
        if (act_while_copied && sim_process_id(owner) == id && owner->calls_under_way == 0)
            act_while_copied(owner);
    }
    sim_enter(reader);
    reader->calls_under_way--;
}

void sim_process_freeze(struct sim_process *process, bool frozen)
{
    sim_trace("process %u %s", process->number, frozen ? "freezes" : "thaws");
    process->frozen = frozen;
    if (!frozen)
        sim_jobs_resume(process);
}

static void bury(struct sim_process *process)
{
    process->dead = true;
    if (current == process)
        current = NULL;
}

void sim_process_kill(struct sim_process *process)
{
    if (process->dead)
        return;
    if (process->calls_under_way > 0)
        sim_fail("process %u is within a call; kill it between calls", process->number);
    sim_trace("process %u is killed", process->number);
    struct sim_process *last = sim_enter(process);
    bool time_stood = sim_stop_time(true);

    process->failure_odds = 0;
    LIST_DRAIN (resource, &process->resources, struct sim_resource, link)
        resource->release(resource);
    LIST_DRAIN (file, &process->files, struct sim_file, in_owner)
        sim_file_close(file);
    sim_gpu_release(process);
    sim_mappings_release(process);
    sim_heap_release(process);
    sim_stop_time(time_stood);
    sim_enter(last);
    bury(process);
}

void sim_process_exit(struct sim_process *process)
{
    const struct sim_resource *resource =
        LIST_FIRST(&process->resources, struct sim_resource, link);
    const struct sim_file *file = LIST_FIRST(&process->files, struct sim_file, in_owner);

    if (resource || file)
        sim_fail("process %u leaked: %s", process->number,
                 resource ? resource->name : file->kind->name);
    if (!list_empty(&process->mappings))
        sim_fail("process %u leaked: a mapping", process->number);
    if (!list_empty(&process->blocks))
        sim_fail("process %u leaked: %zu bytes of heap", process->number, process->heap_bytes);
    if (sim_gpu_release(process) > 0)
        sim_fail("process %u leaked: an object of the CUDA driver's", process->number);
    sim_trace("process %u exits", process->number);
    bury(process);
}

void sim_resource_add(struct sim_resource *resource, const char *name,
                      void (*release)(struct sim_resource *resource))
{
    *resource = (struct sim_resource){.name = name, .release = release};
    list_prepend(&sim_caller()->resources, &resource->link);
}

void sim_resource_remove(struct sim_resource *resource)
{
    list_remove(&resource->link);
}

void sim_process_set_failure_odds(struct sim_process *process, uint64_t odds)
{
    process->failure_odds = odds;
}

bool sim_call_fails(const char *name)
{
    if (!current || !sim_one_in(current->failure_odds))
        return false;
    sim_note(name);
    return true;
}
