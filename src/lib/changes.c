#include "lib/changes.h"

#include "lib/backend_calls.h"
#include "lib/builtin.h"
#include "lib/launch.h"
#include "lib/sandbox.h"
#include "lib/stored_spec.h"
#include "proto/agent_frames.h"
#include "proto/tree_messages.h"
#include "store/guest_writable.h"
#include "store/unsaved_work.h"

/* A sandbox under LOCK_CHANGING, which can neither start nor be removed, and the folder that it writes to. */
struct locked_sandbox {
    int lock_fd, data_fd;
    struct store store;
    struct item item;
    struct fds layers;
    struct builtin pause;
};

#define HELD_INIT \
    { \
        -1, -1, STORE_INIT, .pause = BUILTIN_INIT \
    }

static void held_free(struct locked_sandbox *held)
{
    builtin_free(&held->pause);
    fd_close(&held->data_fd);
    fds_free(&held->layers);
    item_free(&held->item);
    store_close(&held->store);
    fd_close(&held->lock_fd);
}

static int open_data(const struct hushbox_sandbox *sandbox, struct error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_FOLDER };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = sandbox_connect(sandbox, &keeper, error);

    if (r == 0 && (r = helper_ask(&keeper, &request, &answer, error)) == 0)
        return (r = message_only_fd(&answer)) >= 0 ? r : error_set(error, -EPROTO, "hear from the keeper");
    return r == -ESRCH || r == -EPIPE ? unsaved_work_open_data(sandbox->folder_fd, error) : r;
}

static int hold(struct hushbox_sandbox *sandbox, struct locked_sandbox *held, struct error *error)
{
    int r;

    if ((r = held->lock_fd = sandbox_lock(sandbox, error)) < 0 ||
        (r = sandbox_read(sandbox, &held->store, &held->item, &held->layers, error)) < 0 ||
        (r = held->data_fd = open_data(sandbox, error)) < 0)
        return r;
    return 0;
}

/* A pause makes the files consistent with each other. Safety does not rest on it, since a guest can undo it. */
void changes_pause_guest(struct hushbox_sandbox *sandbox, struct builtin *pause)
{
    AUTO_BUF struct buf byte = { 0 };
    struct error why = { "it does not answer" };
    int r = builtin_start(pause, sandbox, (const char *[]){ BUILTIN_PAUSE, NULL }, false, &why);

    if (r != -ESRCH && (r < 0 || fd_read_some(pause->out_fd, &byte, 1) != 1))
        handle_notify(sandbox->caller, HUSHBOX_EVENT_WARNING,
                      "the sandbox could not be paused, so files may change meanwhile: %s", why.message);
}

static int copy_files(const struct locked_sandbox *held, const struct folder *folder, uint64_t *bytes,
                      struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    const struct tree_task task = { TREE_COPY, held->store.user, .changes_fd = held->data_fd, .output_fd = folder->fd };
    int r = tree_call(&task, &result, error);

    *bytes = result.layer_bytes;
    return r;
}

/* For a backend with BACKEND_PULLS_IMAGES. A guest that runs saves its files first. */
static int copy_saved_files(const struct backend *backend, const struct hushbox_sandbox *sandbox,
                            struct locked_sandbox *held, const struct folder *folder, uint64_t *bytes,
                            struct error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_SAVE };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = sandbox_connect(sandbox, &keeper, error);

    if (r != -ESRCH && (r < 0 || (r = helper_ask(&keeper, &request, &answer, error)) < 0))
        return r;
    held->item.layer_count = 0;
    return backend->copy_saved_files(held->data_fd, folder->fd, bytes, error);
}

/* Turns the held record into that of a snapshot without a name, and holds its new layer too. */
static int capture(struct hushbox_sandbox *sandbox, struct locked_sandbox *held, struct error *error)
{
    AUTO_FOLDER struct folder folder = FOLDER_INIT;
    AUTO_STRV struct strv fields = held->item.fields;
    bool has_base = strv_get(&fields, "option.image") || strv_get(&fields, "option.from");
    const struct backend *saver = backend_of_scope(strv_get(&fields, "scope"));
    struct item *item = &held->item;
    struct layer layer = { 0 };
    int r;

    item->fields = (struct strv){ 0 };
    if (!has_base && strv_get(&fields, "option.home"))
        return error_refuse(error, "'%s' has no image, and its home is a volume, so there is nothing to save",
                            sandbox->name);
    if ((r = store_make_folder(&held->store, &folder, error)) < 0)
        return r;
    changes_pause_guest(sandbox, &held->pause);
    r = saver ? copy_saved_files(saver, sandbox, held, &folder, &layer.bytes, error)
              : copy_files(held, &folder, &layer.bytes, error);
    builtin_free(&held->pause);
    if (r < 0)
        return r;
    memcpy(layer.folder, folder.name, sizeof(layer.folder));
    item->kind = ITEM_SNAPSHOT;
    item->folder[0] = '\0';
    stored_copy_image(&fields, &item->fields);
    if (!has_base)
        strv_add(&item->fields, SPAN("scope=home"));
    return fds_add(&held->layers, fd_take(&folder.fd)) < 0 || item->fields.failed ? error_memory(error)
                                                                                  : item_add_layer(item, &layer, error);
}

int changes_capture(struct hushbox_sandbox *sandbox, struct item *out, struct fds *holds, struct error *error)
{
    AUTO(held_free) struct locked_sandbox held = HELD_INIT;
    int r;

    if ((r = hold(sandbox, &held, error)) < 0 || (r = capture(sandbox, &held, error)) < 0)
        return r;
    for (size_t i = 0; i < held.layers.count; i++)
        if (fds_add(holds, fd_take(&held.layers.items[i])) < 0)
            return error_memory(error);
    *out = held.item;
    held.item = (struct item){ 0 };
    return 0;
}

int hushbox_sandbox_snapshot(struct hushbox_sandbox *sandbox, const char *name, struct hushbox_error *error)
{
    AUTO(held_free) struct locked_sandbox held = HELD_INIT;
    int r;

    if ((r = spec_check_name(span_of(name), inner(error))) < 0 || (r = hold(sandbox, &held, inner(error))) < 0)
        return r;

    const struct backend *backend = backend_of_folder(sandbox->folder_fd);
    if (backend_has(backend, BACKEND_USES_REMOTE_STORE)) {
        changes_pause_guest(sandbox, &held.pause);
        return lib_snapshot_remotely(backend, sandbox, name, inner(error));
    }
    if ((r = item_check_free(&held.store, ITEM_SNAPSHOT, name, inner(error))) < 0)
        return r;
    span_copy(span_of(name), held.item.name, sizeof(held.item.name));
    if ((r = capture(sandbox, &held, inner(error))) == 0)
        r = item_put(&held.store, &held.item, false, inner(error));
    fds_free(&held.layers);
    store_sweep(&held.store, NULL);
    return r;
}

static int review(struct hushbox_sandbox *sandbox, enum tree_type type, unsigned flags, int out_fd, struct error *error)
{
    AUTO(held_free) struct locked_sandbox held = HELD_INIT;
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    char path[PATH_MAX];
    int r = hold(sandbox, &held, error);

    if (r < 0)
        return r;
    if (!unsaved_work_find_cow_workspace(&held.item, path))
        return error_refuse(error, "'%s' keeps no changes apart; make a sandbox with --workspace DIR:cow",
                            sandbox->name);

    AUTO_CLOSE int workspace_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace_fd < 0)
        return error_set(error, -errno, "open the workspace %s", path);
    if (type == TREE_APPLY && (r = guest_writable_record_folder(&sandbox->caller->spec, path, error)) < 0)
        return r;

    const struct tree_task task = { type,
                                    held.store.user,
                                    sandbox->name,
                                    flags,
                                    sandbox->caller->spec.caller,
                                    .folder_fd = sandbox->folder_fd,
                                    .workspace_fd = workspace_fd,
                                    .changes_fd = held.data_fd,
                                    .output_fd = out_fd };
    /* A diff may wait on a pager, and needs the sandbox neither paused nor locked. */
    if (type == TREE_APPLY)
        changes_pause_guest(sandbox, &held.pause);
    else
        fd_close(&held.lock_fd);
    r = tree_call(&task, &result, error);
    for (size_t i = 0; i < result.warnings.count; i++)
        handle_notify(sandbox->caller, HUSHBOX_EVENT_WARNING, "%s", result.warnings.items[i]);
    return r;
}

int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    char path[PATH_MAX];
    int r = sandbox->folder_fd < 0 ? -ENOENT : sandbox_read(sandbox, &store, &item, NULL, error);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (!sandbox_is_running(sandbox))
        return unsaved_work_check_stopped(&store, &item, sandbox->folder_fd, error);
    if (!unsaved_work_find_cow_workspace(&item, path))
        return faccessat(sandbox->folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0;

    /* If the keeper does not answer, 1 has the caller stop the sandbox and ask again. */
    AUTO_CLOSE int data_fd = open_data(sandbox, NULL);
    return data_fd >= 0 && (r = unsaved_work_check_changes(&store, &item, sandbox->folder_fd, data_fd, error)) < 0 ? r
                                                                                                                   : 1;
}

int hushbox_sandbox_diff(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error)
{
    return review(sandbox, TREE_DIFF, flags & (HUSHBOX_JSON | HUSHBOX_BRIEF), out_fd, inner(error));
}

int hushbox_sandbox_apply(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error)
{
    return review(sandbox, TREE_APPLY, flags & (HUSHBOX_JSON | HUSHBOX_FORCE), out_fd, inner(error));
}
