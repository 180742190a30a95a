/* NIXL's plugin interface, which is C++. Each method translates one call for backend.h. */
#include "backend.h"
#include "report.h"

#include <backend/backend_plugin.h>

namespace
{

nixl_mem_list_t memory_types()
{
    return {DRAM_SEG, VRAM_SEG};
}

nixl_status_t to_nixl(qs_status status)
{
    switch (status) {
    case QS_OK:
        return NIXL_SUCCESS;
    case QS_INVALID:
    case QS_TOO_BIG:
    case QS_OUT_OF_RANGE:
    case QS_BAD_ADDRESS:
        return NIXL_ERR_INVALID_PARAM;
    case QS_STALE:
    case QS_NOT_FOUND:
    case QS_REVOKED:
        return NIXL_ERR_NOT_FOUND;
    case QS_REFUSED:
        return NIXL_ERR_NOT_ALLOWED;
    case QS_BUSY:
        return NIXL_ERR_REPOST_ACTIVE;
    case QS_CANCELLED:
        return NIXL_ERR_CANCELED;
    /* This tells the program to remove the agent, and to load its successor's metadata. */
    case QS_PEER_CLOSED:
    case QS_PEER_RESTARTED:
    case QS_UNREACHABLE:
    case QS_DENIED: /* The worker that now has the address did not make the grant. */
        return NIXL_ERR_REMOTE_DISCONNECT;
    default:
        return NIXL_ERR_BACKEND;
    }
}

bytes bytes_of(const std::string &text)
{
    return {text.data(), text.size()};
}

memory memory_of(const nixlBasicDesc &descriptor, nixl_mem_t type)
{
    return {descriptor.addr, descriptor.len, type == VRAM_SEG ? QS_MEMORY_CUDA : QS_MEMORY_HOST,
            descriptor.devId};
}

/*
 * NIXL only stores a metadata pointer and hands it back, perhaps after its memory has gone. So the
 * pointer holds a region's id, which can be checked, and points to nothing.
 */
nixlBackendMD *as_metadata(region_id id)
{
    return reinterpret_cast<nixlBackendMD *>(id);
}

region_id id_of(const nixlBackendMD *metadata)
{
    return reinterpret_cast<region_id>(metadata);
}

nixl_b_params_t default_parameters()
{
    nixl_b_params_t parameters;

    for (int i = 0; i < SETTING_COUNT; i++)
        parameters[setting_name(setting(i))] = setting_default(setting(i));
    return parameters;
}

struct Request final : nixlBackendReqH {
    transfer *inner = nullptr;
};

transfer *transfer_of(nixlBackendReqH *handle)
{
    return static_cast<Request *>(handle)->inner;
}

class Engine final : public nixlBackendEngine
{
  public:
    explicit Engine(const nixlBackendInitParams *init) : nixlBackendEngine(init)
    {
        const nixl_b_params_t defaults = default_parameters();
        const char *settings[SETTING_COUNT];

        /* Programs pass the parameters of other backends too, so these are no error. */
        for (const auto &[name, value] : getCustomParams()) {
            if (defaults.count(name) == 0)
                report_line("ignoring the unknown parameter '%s'", name.c_str());
        }
        /* This keeps a value that the program gave. */
        for (const auto &[name, value] : defaults)
            (void)setInitParam(name, value);
        for (int i = 0; i < SETTING_COUNT; i++)
            settings[i] = getCustomParams().at(setting_name(setting(i))).c_str();
        initErr = backend_open(bytes_of(localAgent), settings, &core) != QS_OK;
    }

    ~Engine() override
    {
        if (core)
            backend_close(core);
    }

    bool supportsRemote() const override
    {
        return true;
    }

    bool supportsLocal() const override
    {
        return true;
    }

    bool supportsNotif() const override
    {
        return true;
    }

    nixl_mem_list_t getSupportedMems() const override
    {
        return memory_types();
    }

    nixl_status_t getConnInfo(std::string &contact) const override
    {
        contact = backend_contact(core);
        return NIXL_SUCCESS;
    }

    nixl_status_t loadRemoteConnInfo(const std::string &agent, const std::string &contact) override
    {
        return to_nixl(remote_add(core, bytes_of(agent), bytes_of(contact)));
    }

    /* Connecting began when the agent's metadata was loaded. */
    nixl_status_t connect(const std::string &agent) override
    {
        return to_nixl(remote_check(core, bytes_of(agent)));
    }

    nixl_status_t disconnect(const std::string &agent) override
    {
        return to_nixl(remote_remove(core, bytes_of(agent)));
    }

    nixl_status_t registerMem(const nixlBlobDesc &descriptor, const nixl_mem_t &type,
                              nixlBackendMD *&metadata) override
    {
        region_id id = 0;

        if (type != DRAM_SEG && type != VRAM_SEG)
            return REPORT(NIXL_ERR_NOT_SUPPORTED, "only DRAM and VRAM can be registered");
        qs_status status = region_register(core, memory_of(descriptor, type), &id);
        metadata = as_metadata(id);
        return to_nixl(status);
    }

    nixl_status_t deregisterMem(nixlBackendMD *metadata) override
    {
        return to_nixl(region_deregister(core, id_of(metadata)));
    }

    nixl_status_t getPublicData(const nixlBackendMD *metadata, std::string &exported) const override
    {
        exported.resize(QS_GRANT_BYTES);
        return to_nixl(
            region_export(core, id_of(metadata), reinterpret_cast<uint8_t *>(exported.data())));
    }

    /* A region of this agent's serves as either side of a transfer. */
    nixl_status_t loadLocalMD(nixlBackendMD *metadata, nixlBackendMD *&as_target) override
    {
        as_target = metadata;
        return NIXL_SUCCESS;
    }

    nixl_status_t loadRemoteMD(const nixlBlobDesc &descriptor, const nixl_mem_t &type,
                               const std::string &, nixlBackendMD *&metadata) override
    {
        region_id id = 0;
        qs_status status =
            region_import(core, memory_of(descriptor, type), bytes_of(descriptor.metaInfo), &id);

        metadata = as_metadata(id);
        return to_nixl(status);
    }

    nixl_status_t unloadMD(nixlBackendMD *metadata) override
    {
        region_forget(core, id_of(metadata));
        return NIXL_SUCCESS;
    }

    /* NIXL has checked that the lists agree in their counts and sizes. */
    nixl_status_t prepXfer(const nixl_xfer_op_t &operation, const nixl_meta_dlist_t &local,
                           const nixl_meta_dlist_t &remote, const std::string &,
                           nixlBackendReqH *&handle, const nixl_opt_b_args_t *) const override
    {
        auto request = std::make_unique<Request>();
        std::vector<span> spans(static_cast<size_t>(local.descCount()));

        for (size_t i = 0; i < spans.size(); i++)
            spans[i] = {id_of(local[i].metadataP), id_of(remote[i].metadataP), local[i].addr,
                        remote[i].addr, local[i].len};
        qs_status status = transfer_prepare(core, operation == NIXL_WRITE, spans.data(),
                                            spans.size(), &request->inner);
        if (status == QS_OK)
            handle = request.release();
        return to_nixl(status);
    }

    nixl_status_t postXfer(const nixl_xfer_op_t &, const nixl_meta_dlist_t &,
                           const nixl_meta_dlist_t &, const std::string &agent,
                           nixlBackendReqH *&handle,
                           const nixl_opt_b_args_t *options) const override
    {
        bool notifies = options && options->hasNotif;
        bytes message = notifies ? bytes_of(options->notifMsg) : bytes{};
        qs_status status =
            transfer_post(transfer_of(handle), bytes_of(agent), notifies ? &message : nullptr);

        return status == QS_OK ? NIXL_IN_PROG : to_nixl(status);
    }

    nixl_status_t checkXfer(nixlBackendReqH *handle) const override
    {
        qs_status status = QS_OK;

        return transfer_has_ended(transfer_of(handle), &status) ? to_nixl(status) : NIXL_IN_PROG;
    }

    nixl_status_t releaseReqH(nixlBackendReqH *handle) const override
    {
        transfer_release(transfer_of(handle));
        delete handle;
        return NIXL_SUCCESS;
    }

    nixl_status_t genNotif(const std::string &agent, const std::string &message) const override
    {
        return to_nixl(notification_send(core, bytes_of(agent), bytes_of(message)));
    }

    nixl_status_t getNotifs(notif_list_t &notifications) override
    {
        auto append = [](void *list, bytes agent, bytes message) {
            static_cast<notif_list_t *>(list)->emplace_back(
                std::string(agent.start, agent.size), std::string(message.start, message.size));
        };

        inbox_take(core, append, &notifications);
        return NIXL_SUCCESS;
    }

  private:
    backend *core = nullptr;
};

} // namespace

nixlBackendPlugin *nixl_plugin_init()
{
    static nixlBackendPlugin plugin = {
        .api_version = NIXL_PLUGIN_API_VERSION,
        .create_engine = [](const nixlBackendInitParams *init) -> nixlBackendEngine * {
            return new Engine(init);
        },
        .destroy_engine = [](nixlBackendEngine *engine) { delete engine; },
        .get_plugin_name = [] { return "QUIESCE"; },
        .get_plugin_version = [] { return QUIESCE_VERSION; },
        .get_backend_options = default_parameters,
        .get_backend_mems = memory_types,
    };

    return &plugin;
}

/* NIXL looks for this. The plugin has no state outside its engines. */
void nixl_plugin_fini()
{
}
