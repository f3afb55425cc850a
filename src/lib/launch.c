#include "lib/launch.h"

#include "base/tree.h"
#include "lib/changes.h"
#include "lib/grant.h"
#include "lib/images.h"
#include "lib/stored_spec.h"
#include "lib/volumes.h"
#include "proto/tree_messages.h"
#include "store/disk.h"
#include "store/guest_writable.h"
#include "store/learn_file.h"
#include "store/output.h"

void launch_free(struct launch *launch)
{
    fd_close(&launch->status_fd);
    fd_close(&launch->folder_fd);
    /* Close the keeper first, or the command could see the end of its input, and finish instead of being killed. */
    helper_close(&launch->keeper);
    for (size_t i = 0; i < COUNT(launch->streams); i++)
        fd_close(&launch->streams[i]);
}

int launch_ask(struct helper *keeper, const struct hushbox_spec *handle, struct message *request,
               struct message *answer, struct error *error)
{
    struct hushbox_event event;
    struct error text;
    int r = helper_ask(keeper, request, answer, error);

    for (; r == 0 && answer->type == CONTROL_EVENT; r = helper_receive(keeper, answer, error)) {
        if (control_event_get(answer, &event, &text) < 0 || event.kind == HUSHBOX_EVENT_ENDED)
            break;
        handle_notify(handle, event.kind, "%s", event.message);
    }
    return r;
}

/* Sockets and not pipes: a write to a socket need not raise SIGPIPE, and a user's pipe memory is capped. */
int launch_describe(struct launch *launch, struct fds *theirs, struct control_launch *out, struct error *error)
{
    int fd, r;

    if ((launch->flags & LAUNCH_RELAY) && (r = fds_add(theirs, fd_take(&launch->streams[STDIN_FILENO]))) < 0)
        return error_set(error, r, "reach " KEEPER_HELPER);
    for (size_t i = 0; i < COUNT(launch->streams) && (launch->flags & LAUNCH_STREAMS); i++) {
        if ((r = fd_make_pair(&launch->streams[i], &fd, error)) < 0)
            return r;
        if (fds_add(theirs, fd) < 0)
            return error_memory(error);
    }
    *out = (struct control_launch){
        launch->flags, launch->options.flags, { launch->options.rows, launch->options.columns }, theirs->items
    };
    return 0;
}

static int open_files(struct launch *launch, const struct spec *spec, struct control_run *run, struct error *error)
{
    int r = output_open(spec, OPTION_STATUS_FILE, &run->status_fd, error);

    if (r < 0)
        return r;
    /* Empty the status file, so that nobody takes the last run's status for this run's. */
    if (run->status_fd >= 0 && output_replace(run->status_fd, SPAN("")) == 0)
        launch->status_fd = fcntl(run->status_fd, F_DUPFD_CLOEXEC, 0);
    r = output_open(spec, OPTION_AUDIT, &run->audit_fd, error);
    return r < 0 ? r : learn_file_open(spec, &run->learn_fd, error);
}

static bool runs_remotely(const struct spec *spec)
{
    return backend_has(backend_of_spec(spec), BACKEND_RUNS_REMOTELY);
}

/* Holds the volumes, and the record of the folders that the guest can write, for as long as the keeper runs. */
static int hold_shares(const struct spec *spec, struct fds *holds, struct error *error)
{
    int fd, r;

    for (size_t i = 0; i <= spec->mount_count && !runs_remotely(spec); i++) {
        const char *name = i < spec->mount_count ? spec->mounts[i].source : spec_get(spec, OPTION_HOME);

        if (!name || name[0] == '/')
            continue;
        if ((fd = volumes_hold(spec, name, error)) < 0)
            return fd;
        if (fds_add(holds, fd) < 0)
            return error_memory(error);
    }
    r = guest_writable_record(spec, &fd, error);
    return r == 0 && fd >= 0 && fds_add(holds, fd) < 0 ? error_memory(error) : r;
}

static void tell_notice(const void *handle, const char *notice)
{
    handle_notify(handle, HUSHBOX_EVENT_NOTICE, "%s", notice);
}

int hushbox_vm_setup(struct hushbox_spec *spec, const char *kernel, struct hushbox_error *error)
{
    char path[PATH_MAX] = "";
    int r;

    if ((r = spec_check_use(&spec->spec, HUSHBOX_OPTION_VM_SETUP, inner(error))) < 0 ||
        (r = handle_compile(spec, inner(error))) < 0)
        return r;
    if (kernel && (!kernel[0] || !path_join(path, spec_caller(&spec->spec, "PWD"), span_of(kernel))))
        return error_refuse(inner(error), "--kernel takes a path, such as /boot/vmlinuz-6.1.0-40-amd64");
    return backend_set_up(&spec->spec, path, &(struct backend_listener){ tell_notice, spec }, inner(error));
}

static int prepare_backend(const struct hushbox_spec *handle, struct error *error)
{
    const struct backend *backend = backend_of_spec(&handle->spec);
    const struct backend_listener listener = { tell_notice, handle };

    return backend->prepare ? backend->prepare(&handle->spec, &listener, error) : 0;
}

/* Empties `run`: a descriptor left open in this process would hold its lock after the keeper has released it. */
static int start_keeper(const struct hushbox_spec *handle, const struct store *store, struct control_run *run,
                        struct launch *launch, struct error *error)
{
    const struct spec *spec = &handle->spec;
    AUTO_MESSAGE struct message request = { .type = spec->storage.is_named ? CONTROL_START : CONTROL_RUN };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO(fds_free) struct fds streams = { 0 };
    int r;

    launch->flags |= run->disk_fd >= 0 ? LAUNCH_DISK : 0;
    if ((r = launch_describe(launch, &streams, &run->launch, error)) < 0 ||
        (r = open_files(launch, spec, run, error)) < 0 || (r = hold_shares(spec, &run->holds, error)) < 0)
        return r;
    if (store->folders_fd >= 0 && (run->folders_fd = fcntl(store->folders_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_set(error, -errno, "reach " KEEPER_HELPER);
    if (control_run_put(&request, spec, run) < 0)
        return error_refuse(error, "the sandbox has too many layers and volumes together; give it fewer volumes");
    return launch_ask(&launch->keeper, handle, &request, &answer, error);
}

static int take_layers(const struct item *item, struct hushbox_spec *handle, struct error *error)
{
    struct spec *spec = &handle->spec;
    struct spec_storage *storage = &spec->storage;
    int r = backend_check_scope(backend_of_spec(spec), item->name, strv_get(&item->fields, "scope"), error);

    if (r < 0)
        return r;
    strv_free(&storage->layers);
    strv_free(&storage->image);
    for (size_t i = 0; i < item->layer_count; i++)
        strv_add(&storage->layers, span_of(item->layers[i].folder));
    stored_copy_image(&item->fields, &storage->image);
    storage->has_root = spec_has_base(spec) && !strv_has(&item->fields, "scope=home");
    return storage->layers.failed || storage->image.failed ? error_memory(error) : grant_check_root(handle, error);
}

static int find_base(struct hushbox_spec *handle, struct store *store, struct item *base, struct fds *holds,
                     struct error *error)
{
    const char *image = spec_get(&handle->spec, OPTION_IMAGE), *snapshot = spec_get(&handle->spec, OPTION_FROM);
    const struct backend *backend = backend_of_spec(&handle->spec);
    int r = 0;

    if (backend_has(backend, BACKEND_USES_REMOTE_STORE))
        return take_layers(base, handle, error);
    if (spec_get(&handle->spec, OPTION_FORK))
        r = fork_take_files(handle, base, holds, error);
    else if (backend_has(backend, BACKEND_PULLS_IMAGES) && !snapshot)
        r = strv_printf(&base->fields, "scope=%s", backend->scope);
    else if (image || snapshot)
        r = item_get(store, image ? ITEM_IMAGE : ITEM_SNAPSHOT, image ? image : snapshot, base, holds, error);

    if (r == -ENOENT && image) {
        handle_notify(handle, HUSHBOX_EVENT_NOTICE, "pulling %s", image);
        r = images_pull(handle, store, image, base, holds, error);
    }
    return r < 0 ? r : take_layers(base, handle, error);
}

static int take_baseline(const struct spec *spec, int folder_fd, struct error *error)
{
    AUTO_CLOSE int workspace_fd = open(spec->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (workspace_fd < 0)
        return error_set(error, -errno, "share the workspace %s; name a folder that exists", spec->workspace);

    const struct tree_task task = { TREE_BASELINE, spec_caller(spec, "USER"), .folder_fd = folder_fd,
                                    .workspace_fd = workspace_fd };
    return tree_call(&task, NULL, error);
}

/* For anyone but root, the keeper refuses --disk. */
static bool has_own_disk(const struct spec *spec)
{
    return spec->limits.disk_bytes && geteuid() == 0 && !runs_remotely(spec);
}

static int lock_and_mount(const struct spec *spec, struct control_run *run, struct error *error)
{
    if ((run->running_fd = folder_lock(run->folder_fd, LOCK_RUNNING, false)) < 0)
        return error_set(error, run->running_fd, "lock the sandbox");
    if (has_own_disk(spec) && (run->disk_fd = disk_mount(run->folder_fd, error)) < 0)
        return run->disk_fd;
    return 0;
}

/* Makes `item`, which has the base's layers, the record of the new sandbox. */
static int record(struct hushbox_spec *handle, const struct launch *launch, struct store *store,
                  struct control_run *run, struct item *item, struct error *error)
{
    const struct spec *spec = &handle->spec;
    int r;

    item->kind = ITEM_SANDBOX;
    span_copy(span_of(spec_get(spec, OPTION_NAME)), item->name, sizeof(item->name));
    span_copy(span_of(spec->storage.folder), item->folder, sizeof(item->folder));
    strv_free(&item->fields);
    if ((r = stored_put(handle, launch->flags, &item->fields, error)) < 0 ||
        (has_own_disk(spec) && (r = disk_make(run->folder_fd, spec->limits.disk_bytes, error)) < 0) ||
        (spec->workspace_mode == WORKSPACE_COW && (r = take_baseline(spec, run->folder_fd, error)) < 0) ||
        (r = lock_and_mount(spec, run, error)) < 0)
        return r;
    /* No trial for a remote sandbox: only its record leads to what must be removed on the other machine. */
    if (!runs_remotely(spec) && (r = folder_begin_trial(store->folders_fd, item->folder)) < 0)
        return error_set(error, r, "make a file in the store");
    if ((r = item_put(store, item, false, error)) < 0)
        return r;
    /* Read the layers back: the record now keeps them from a prune, but may name another pull's copy of one. */
    AUTO_ITEM struct item stored = { 0 };
    if ((r = item_get(store, ITEM_SANDBOX, item->name, &stored, NULL, error)) == 0)
        r = take_layers(&stored, handle, error);
    fds_free(&run->holds);
    return r;
}

static int launch_in_store(struct hushbox_spec *handle, struct store *store, struct launch *launch, struct error *error)
{
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;
    AUTO_FOLDER struct folder folder = FOLDER_INIT;
    AUTO_ITEM struct item item = { 0 };
    struct spec *spec = &handle->spec;
    int r;

    if ((spec->storage.is_named &&
         (r = item_check_free(store, ITEM_SANDBOX, spec_get(spec, OPTION_NAME), error)) < 0) ||
        (r = find_base(handle, store, &item, &run.holds, error)) < 0 ||
        (r = store_make_folder(store, &folder, error)) < 0)
        return r;
    run.folder_fd = fd_take(&folder.fd);
    span_copy(span_of(folder.name), spec->storage.folder, sizeof(spec->storage.folder));
    if (spec->storage.is_named && (launch->folder_fd = tree_open_folder(store->folders_fd, spec->storage.folder)) < 0)
        return error_set(error, launch->folder_fd, "open the sandbox's folder");
    if (!spec->storage.is_named && spec->workspace_mode == WORKSPACE_COW &&
        (r = take_baseline(spec, run.folder_fd, error)) < 0)
        return r;
    if (spec->storage.is_named && (r = record(handle, launch, store, &run, &item, error)) < 0)
        return r;
    if ((r = start_keeper(handle, store, &run, launch, error)) < 0 && spec->storage.is_named) {
        helper_close(&launch->keeper);
        sandbox_remove_remotely(handle, item.name, spec->storage.folder, launch->folder_fd, true, NULL);
        item_delete_by_folder(store, spec->storage.folder, NULL);
    }
    return r;
}

int launch_new(struct hushbox_spec *handle, struct launch *launch, struct error *error)
{
    AUTO(fork_resume_source) struct paused_source source = PAUSED_SOURCE_INIT;
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;
    AUTO_STORE struct store store = STORE_INIT;
    struct spec *spec = &handle->spec;
    int r;

    if ((r = handle_resolve(handle, 0, error)) < 0 || (r = spec_check_use(spec, HUSHBOX_OPTION_RUN, error)) < 0)
        return r;
    if (spec_is_on(spec, OPTION_DRY_RUN))
        return error_refuse(error, "this spec is a dry run; give it to hushbox_spec_describe()");
    spec->storage.is_named = spec_get(spec, OPTION_NAME);
    if ((spec->storage.is_named && (r = stored_check(handle, error)) < 0) || (r = prepare_backend(handle, error)) < 0 ||
        (r = fork_pause_source(handle, &source, error)) < 0)
        return r;
    launch->flags |= spec->storage.is_named && spec_is_on(spec, OPTION_RM) ? LAUNCH_FLEETING : 0;
    if (!spec->storage.is_named && spec->workspace_mode != WORKSPACE_COW &&
        (backend_has(backend_of_spec(spec), BACKEND_USES_REMOTE_STORE) ||
         (!spec_has_base(spec) && !spec->limits.disk_bytes)))
        return start_keeper(handle, &store, &run, launch, error);
    if ((r = store_open(spec, &store, error)) < 0)
        return r;
    store_sweep(&store, NULL);
    if ((r = launch_in_store(handle, &store, launch, error)) < 0) {
        helper_close(&launch->keeper);
        store_sweep(&store, NULL);
    }
    return r;
}

int launch_stored(struct hushbox_spec *handle, struct store *store, const struct item *item, struct launch *launch,
                  struct error *error)
{
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;
    struct spec *spec = &handle->spec;
    int r;

    spec->storage.is_named = true;
    span_copy(span_of(item->folder), spec->storage.folder, sizeof(spec->storage.folder));
    /* The name is no stored option, and the run's record and its lines need it. */
    if (!spec_get(spec, OPTION_NAME) && strv_add(&spec->options[OPTION_NAME], span_of(item->name)) < 0)
        return error_memory(error);
    if ((run.folder_fd = folder_hold(store->folders_fd, item->folder)) < 0)
        return error_set(error, run.folder_fd == -ENOENT ? -EIO : run.folder_fd,
                         "open the sandbox's folder; remove the sandbox");
    if ((r = prepare_backend(handle, error)) < 0 || (r = take_layers(item, handle, error)) < 0 ||
        (r = lock_and_mount(spec, &run, error)) < 0)
        return r;
    return start_keeper(handle, store, &run, launch, error);
}
