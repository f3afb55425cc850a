#include "lib/changes.h"

#include "lib/review_request.h"
#include "lib/stored_spec.h"
#include "proto/tree_messages.h"
#include "store/unsaved_work.h"

/* A sandbox under LOCK_CHANGING, which can neither start nor be removed, and the folder that it writes to. */
struct locked_sandbox {
    int lock_fd, data_fd;
    struct store store;
    struct item item;
    struct fds layers;
    struct builtin pause;
};

#define LOCKED_INIT \
    { \
        -1, -1, STORE_INIT, .pause = BUILTIN_INIT \
    }

static void locked_free(struct locked_sandbox *locked)
{
    builtin_free(&locked->pause);
    fd_close(&locked->data_fd);
    fds_free(&locked->layers);
    item_free(&locked->item);
    store_close(&locked->store);
    fd_close(&locked->lock_fd);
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

static int lock_and_open(struct hushbox_sandbox *sandbox, struct locked_sandbox *locked, struct error *error)
{
    int r;

    if ((r = locked->lock_fd = sandbox_lock(sandbox, error)) < 0 ||
        (r = sandbox_read(sandbox, &locked->store, &locked->item, &locked->layers, error)) < 0)
        return r;
    locked->data_fd = open_data(sandbox, error);
    return MIN(locked->data_fd, 0);
}

/* Pauses the guest until `pause` is freed, so that its files agree with each other. Safety does not rest on a pause, as
 * a guest can undo one. */
static void pause_guest(struct hushbox_sandbox *sandbox, struct builtin *pause)
{
    AUTO_BUF struct buf byte = { 0 };
    struct error why = { "it does not answer" };
    int r = builtin_start(pause, sandbox, (const char *[]){ BUILTIN_PAUSE, NULL }, false, &why);

    if (r != -ESRCH && (r < 0 || fd_read_some(pause->out_fd, &byte, 1) != 1))
        handle_notify(sandbox->caller, HUSHBOX_EVENT_WARNING,
                      "the sandbox could not be paused, so files may change meanwhile: %s", why.message);
}

static int copy_files(const struct locked_sandbox *locked, const struct folder *folder, uint64_t *bytes,
                      struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    const struct tree_task task = { TREE_COPY, locked->store.user, .changes_fd = locked->data_fd,
                                    .output_fd = folder->fd };
    int r = tree_call(&task, &result, error);

    *bytes = result.layer_bytes;
    return r;
}

/* For a backend with BACKEND_PULLS_IMAGES. A guest that runs saves its files first. */
static int copy_saved_files(const struct backend *backend, const struct hushbox_sandbox *sandbox,
                            struct locked_sandbox *locked, const struct folder *folder, uint64_t *bytes,
                            struct error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);
    AUTO_MESSAGE struct message request = { .type = CONTROL_SAVE };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = sandbox_connect(sandbox, &keeper, error);

    if (r != -ESRCH && (r < 0 || (r = helper_ask(&keeper, &request, &answer, error)) < 0))
        return r;
    locked->item.layer_count = 0;
    return backend->copy_saved_files(locked->data_fd, folder->fd, bytes, error);
}

/* Turns the locked record into that of a snapshot without a name, and holds its new layer too. */
static int capture(struct hushbox_sandbox *sandbox, struct locked_sandbox *locked, struct error *error)
{
    AUTO_FOLDER struct folder folder = FOLDER_INIT;
    AUTO_STRV struct strv fields = locked->item.fields;
    bool has_base = strv_get(&fields, "option.image") || strv_get(&fields, "option.from");
    const struct backend *saver = backend_of_scope(strv_get(&fields, "scope"));
    struct item *item = &locked->item;
    struct layer layer = { 0 };
    int r;

    item->fields = (struct strv){ 0 };
    if (!has_base && strv_get(&fields, "option.home"))
        return error_refuse(error, "'%s' has no image, and its home is a volume, so there is nothing to save",
                            sandbox->name);
    if ((r = store_make_folder(&locked->store, &folder, error)) < 0)
        return r;
    pause_guest(sandbox, &locked->pause);
    r = saver ? copy_saved_files(saver, sandbox, locked, &folder, &layer.bytes, error)
              : copy_files(locked, &folder, &layer.bytes, error);
    builtin_free(&locked->pause);
    if (r < 0)
        return r;
    memcpy(layer.folder, folder.name, sizeof(layer.folder));
    item->kind = ITEM_SNAPSHOT;
    item->folder[0] = '\0';
    stored_copy_image(&fields, &item->fields);
    if (!has_base)
        strv_add(&item->fields, SPAN("scope=home"));
    return fds_add(&locked->layers, fd_take(&folder.fd)) < 0 || item->fields.failed
               ? error_memory(error)
               : item_add_layer(item, &layer, error);
}

int hushbox_sandbox_snapshot(struct hushbox_sandbox *sandbox, const char *name, struct hushbox_error *error)
{
    AUTO(locked_free) struct locked_sandbox locked = LOCKED_INIT;
    int r;

    if ((r = spec_check_name(span_of(name), inner(error))) < 0 ||
        (r = lock_and_open(sandbox, &locked, inner(error))) < 0)
        return r;

    const struct backend *backend = backend_of_folder(sandbox->folder_fd);
    if (backend_has(backend, BACKEND_USES_REMOTE_STORE)) {
        pause_guest(sandbox, &locked.pause);
        return sandbox_snapshot_remotely(backend, sandbox, name, inner(error));
    }
    if ((r = item_check_free(&locked.store, ITEM_SNAPSHOT, name, inner(error))) < 0)
        return r;
    span_copy(span_of(name), locked.item.name, sizeof(locked.item.name));
    if ((r = capture(sandbox, &locked, inner(error))) == 0)
        r = item_put(&locked.store, &locked.item, false, inner(error));
    fds_free(&locked.layers);
    store_sweep(&locked.store, NULL);
    return r;
}

static int open_source(const struct hushbox_spec *handle, struct hushbox_sandbox **out, struct error *error)
{
    int r = hushbox_sandbox_open(spec_get(&handle->spec, OPTION_FROM), out, (struct hushbox_error *)error);

    if (r == 0)
        hushbox_sandbox_set_listener(*out, handle->listener.hear, handle->listener.context);
    return r;
}

int fork_take_files(const struct hushbox_spec *handle, struct item *base, struct fds *holds, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *source = NULL;
    AUTO(locked_free) struct locked_sandbox locked = LOCKED_INIT;
    int r = open_source(handle, &source, error);

    if (r == 0 && backend_has(backend_of_folder(source->folder_fd), BACKEND_USES_REMOTE_STORE))
        return error_refuse(error, "the files of '%s' are on another machine; fork it with 'hushbox create'",
                            source->name);
    if (r < 0 || (r = lock_and_open(source, &locked, error)) < 0 || (r = capture(source, &locked, error)) < 0)
        return r;
    for (size_t i = 0; i < locked.layers.count; i++)
        if (fds_add(holds, fd_take(&locked.layers.items[i])) < 0)
            return error_memory(error);
    *base = locked.item;
    locked.item = (struct item){ 0 };
    return 0;
}

int fork_pause_source(struct hushbox_spec *handle, struct paused_source *out, struct error *error)
{
    const struct backend *backend = backend_of_spec(&handle->spec);
    struct strv *fork = &handle->spec.options[OPTION_FORK];
    int r;

    if (!fork->count || !backend_has(backend, BACKEND_USES_REMOTE_STORE))
        return 0;
    if ((r = open_source(handle, &out->sandbox, error)) < 0 ||
        (r = out->lock_fd = sandbox_lock(out->sandbox, error)) < 0)
        return r;
    strv_free(fork);
    if (strv_printf(fork, "%s%s", backend->remote_name_prefix, out->sandbox->folder) < 0)
        return error_memory(error);
    pause_guest(out->sandbox, &out->pause);
    return 0;
}

void fork_resume_source(struct paused_source *source)
{
    builtin_free(&source->pause);
    fd_close(&source->lock_fd);
    hushbox_sandbox_free(TAKE(source->sandbox));
}

int changes_review(struct hushbox_sandbox *sandbox, const struct review_request *request, struct error *error)
{
    AUTO(locked_free) struct locked_sandbox locked = LOCKED_INIT;
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    int r;

    if ((r = lock_and_open(sandbox, &locked, error)) < 0 ||
        (r = work_place_of_sandbox(&place, &locked.store, &locked.item, sandbox->folder_fd, locked.data_fd, error)) < 0)
        return r;
    if (place.task.changes_fd < 0 && place.task.record_fd < 0)
        return error_refuse(error, "'%s' keeps no changes apart; make a sandbox with --workspace DIR:cow",
                            sandbox->name);
    /* A diff may wait on a pager, and needs the sandbox neither paused nor locked. */
    if (request->type == TREE_DIFF)
        fd_close(&locked.lock_fd);
    else
        pause_guest(sandbox, &locked.pause);
    r = review_request_run(request, sandbox->caller, &place, error);
    builtin_free(&locked.pause);
    /* While the sandbox is locked it cannot start, and so gain work that the note would not know of. */
    if (r == 0 && request->type != TREE_DIFF)
        review_request_note(&place, &place.record);
    return r;
}

int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    char path[PATH_MAX];
    int r = sandbox->folder_fd < 0 ? -ENOENT : sandbox_read(sandbox, &store, &item, NULL, error);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (!sandbox_is_running(sandbox))
        return unsaved_work_check_stopped(&store, &item, sandbox->folder_fd, error);

    /* If the keeper does not answer, 1 has the caller stop the sandbox and ask again. */
    bool is_layered = unsaved_work_find_cow_workspace(&item, path);
    AUTO_CLOSE int data_fd = is_layered ? open_data(sandbox, NULL) : -1;
    if ((r = work_place_of_sandbox(&place, &store, &item, sandbox->folder_fd, data_fd, error)) < 0 ||
        (r = unsaved_work_check_changes(&place, error)) < 0)
        return r;
    return is_layered || place.record.shares.count || faccessat(sandbox->folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0;
}
