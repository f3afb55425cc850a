#include "lib/images.h"

#include "lib/sandbox.h"
#include "lib/stored_spec.h"
#include "lib/values.h"
#include "lib/volumes.h"
#include "proto/image_messages.h"
#include "store/run_expiry.h"

/* A layer that fails is tried again in a new folder. */
#define MAX_FOLDERS (4 * ITEM_MAX_LAYERS)

struct image_transfer {
    const struct hushbox_spec *handle;
    struct store *store;
    struct helper helper;
    struct layer *layers; /* by the numbers that the helper was given */
    size_t layer_count;
    struct fds holds;
};

static void transfer_free(struct image_transfer *transfer)
{
    helper_close(&transfer->helper);
    free(transfer->layers);
    fds_free(&transfer->holds);
    store_sweep(transfer->store, NULL);
}

static int give_layer(struct image_transfer *transfer, const char *digest, struct error *error)
{
    struct layer *layer = transfer->layer_count < MAX_FOLDERS ? APPEND(transfer->layers, transfer->layer_count) : NULL;
    AUTO_FOLDER struct folder folder = FOLDER_INIT;
    int r;

    if (!layer && transfer->layer_count < MAX_FOLDERS)
        return error_memory(error);
    if (!layer)
        return error_refuse(error, "the image has more than %d layers; use one with fewer", ITEM_MAX_LAYERS);
    r = digest[0] ? item_find_layer(transfer->store, digest, layer, &transfer->holds, error) : 0;
    if (r < 0 || (r == 0 && (r = store_make_folder(transfer->store, &folder, error)) < 0))
        return r;
    r = message_send(transfer->helper.fd, IMAGE_LAYER, NUMBER32_BODY(transfer->layer_count - 1), &folder.fd,
                     folder.fd >= 0);
    /* A helper that has gone has said why in its last message, which is read next. */
    if (r < 0 && r != -EPIPE)
        return error_set(error, r, "reach " IMAGE_HELPER);
    if (folder.fd < 0)
        return 0;
    memcpy(layer->folder, folder.name, sizeof(layer->folder));
    return fds_add(&transfer->holds, fd_take(&folder.fd)) < 0 ? error_memory(error) : 0;
}

static void pass_progress(const struct hushbox_spec *handle, struct span body)
{
    struct image_progress progress;
    struct error text;

    if (!handle || !handle->listener.hear || image_progress_get(body, &progress) < 0)
        return;

    struct hushbox_event event = { HUSHBOX_EVENT_PROGRESS, text.message, .done_bytes = progress.done_bytes,
                                   .total_bytes = progress.total_bytes };
    error_format(&text, 0, "%.*s", SPAN_ARG(progress.label));
    handle->listener.hear(handle->listener.context, &event);
}

/* Answers the helper's requests until the transfer is done. */
static int converse(struct image_transfer *transfer, struct message *request, struct message *answer,
                    struct error *error)
{
    int r = helper_ask(&transfer->helper, request, answer, error);

    while (r == 0 && answer->type != IMAGE_DONE) {
        if (answer->type == IMAGE_NEED_LAYER)
            r = give_layer(transfer, buf_string(&answer->body), error);
        else if (answer->type == IMAGE_PROGRESS)
            pass_progress(transfer->handle, buf_span(&answer->body));
        else
            handle_notify(transfer->handle, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&answer->body));
        if (r == 0)
            r = helper_receive(&transfer->helper, answer, error);
    }
    return r;
}

static int read_result(const struct image_transfer *transfer, struct span body, struct item *item, struct error *error)
{
    AUTO_STRV struct strv fields = { 0 };
    bool is_sound = image_done_fields_get(&body, &fields) == 0;
    struct image_done_layer done;
    int r = 0;

    if (fields.failed)
        return error_memory(error);
    stored_copy_image(&fields, &item->fields);
    while (body.len && is_sound && r == 0) {
        is_sound = image_done_layer_get(&body, &done) == 0 && done.number < transfer->layer_count;
        if (!is_sound)
            break;

        struct layer layer = transfer->layers[done.number];
        if (!layer.digest[0] && span_copy(done.digest, layer.digest, sizeof(layer.digest)))
            layer.bytes = done.bytes;
        r = item_add_layer(item, &layer, error);
    }
    if (r == 0 && item->kind == ITEM_IMAGE && strv_get(&item->fields, "scope"))
        return error_refuse(
            error, "this is a snapshot of a home folder or a pod, and no image; use 'hushbox snapshot import'");
    return r == 0 && !is_sound ? error_set(error, -EPROTO, "hear from " IMAGE_HELPER) : r;
}

/* `out` has the kind, and gets the record. `holds`, unless NULL, gets a hold on each layer against a prune. */
static int fetch(const struct hushbox_spec *handle, struct store *store, const char *name, struct message *request,
                 struct item *out, struct fds *holds, struct error *error)
{
    AUTO(transfer_free) struct image_transfer transfer = { handle, store, HELPER_INIT(IMAGE_HELPER) };
    AUTO_MESSAGE struct message answer = { 0 };
    enum item_kind kind = out->kind;
    int r;

    store_sweep(store, NULL);
    span_copy(span_of(name), out->name, sizeof(out->name));
    if ((kind == ITEM_SNAPSHOT && (r = item_check_free(store, kind, name, error)) < 0) ||
        (r = converse(&transfer, request, &answer, error)) < 0 ||
        (r = read_result(&transfer, buf_span(&answer.body), out, error)) < 0)
        return r;
    for (size_t i = 0; holds && i < out->layer_count; i++)
        if ((r = fds_add(holds, folder_hold(store->folders_fd, out->layers[i].folder))) < 0)
            return error_set(error, r, "open a layer of %s", name);
    return item_put(store, out, kind == ITEM_IMAGE, error);
}

int images_pull(const struct hushbox_spec *handle, struct store *store, const char *reference, struct item *out,
                struct fds *holds, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = IMAGE_PULL };

    image_task_put(&request, &(struct image_task){ store->user, reference }, &handle->spec);
    out->kind = ITEM_IMAGE;
    return fetch(handle, store, reference, &request, out, holds, error);
}

int hushbox_pull(struct hushbox_spec *spec, const char *reference, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *plain = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    struct reference parsed;
    int r = spec ? 0 : handle_new(&plain, inner(error));

    spec = spec ? spec : plain;
    if (r < 0 || (r = reference_parse(span_of(reference), &parsed, inner(error))) < 0 ||
        (r = handle_resolve(spec, VALUES_FOR_PULL, inner(error))) < 0 ||
        (r = store_open(&spec->spec, &store, inner(error))) < 0)
        return r;
    return images_pull(spec, &store, parsed.text, &item, NULL, inner(error));
}

/* Opens the store, and puts the name into the form in which it is stored. */
static int open_for(enum hushbox_kind kind, const char *name, struct store *store, struct reference *out,
                    struct error *error)
{
    int r = kind == HUSHBOX_IMAGE      ? reference_parse(span_of(name), out, error)
            : kind == HUSHBOX_SNAPSHOT ? spec_check_name(span_of(name), error)
                                       : error_refuse(error, "this is only for an image or a snapshot");

    if (r == 0 && kind == HUSHBOX_SNAPSHOT)
        span_copy(span_of(name), out->text, sizeof(out->text));
    return r < 0 ? r : lib_open_store(store, error);
}

static enum item_kind item_kind_of(enum hushbox_kind kind)
{
    return kind == HUSHBOX_IMAGE ? ITEM_IMAGE : ITEM_SNAPSHOT;
}

int hushbox_import(struct hushbox_spec *spec, enum hushbox_kind kind, const char *name, int fd,
                   struct hushbox_error *error)
{
    AUTO_MESSAGE struct message request = { .type = IMAGE_IMPORT };
    AUTO_ITEM struct item item = { .kind = item_kind_of(kind) };
    AUTO_STORE struct store store = STORE_INIT;
    struct reference stored;
    int r = open_for(kind, name, &store, &stored, inner(error));

    if (r < 0)
        return r;
    if (kind == HUSHBOX_IMAGE && stored.digest[0])
        return error_refuse(inner(error), "a name with a digest is only for what was pulled by it; give a tag");
    image_task_put(&request, &(struct image_task){ store.user, stored.text, .archive_fd = fd }, NULL);
    return fetch(spec, &store, stored.text, &request, &item, NULL, inner(error));
}

int hushbox_export(struct hushbox_spec *spec, enum hushbox_kind kind, const char *name, int fd,
                   struct hushbox_error *error)
{
    AUTO_MESSAGE struct message request = { .type = IMAGE_EXPORT };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    struct reference stored;
    int r = open_for(kind, name, &store, &stored, inner(error));

    if (r < 0)
        return r;

    AUTO(transfer_free) struct image_transfer transfer = { spec, &store, HELPER_INIT(IMAGE_HELPER) };
    if ((r = item_get(&store, item_kind_of(kind), stored.text, &item, &transfer.holds, inner(error))) < 0)
        return r;
    image_task_put(
        &request,
        &(struct image_task){ store.user, stored.text, item.fields, fd, transfer.holds.items, transfer.holds.count },
        NULL);
    return converse(&transfer, &request, &answer, inner(error));
}

int hushbox_remove(enum hushbox_kind kind, const char *name, struct hushbox_error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    struct reference stored;
    int r;

    if (kind == HUSHBOX_VOLUME)
        return volumes_remove(name, inner(error));
    if (kind == HUSHBOX_SANDBOX)
        return (r = hushbox_sandbox_open(name, &sandbox, error)) < 0 ? r : hushbox_sandbox_remove(sandbox, 0, error);
    if ((r = open_for(kind, name, &store, &stored, inner(error))) < 0 ||
        (r = item_delete(&store, item_kind_of(kind), stored.text, inner(error))) < 0)
        return r;
    return store_sweep(&store, inner(error));
}

int hushbox_prune(char **text, struct hushbox_error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf out = { 0 };
    char records[PATH_MAX];
    int r = lib_open_store(&store, inner(error));

    if (r < 0)
        return r;
    store_sweep(&store, NULL);
    if (path_join(records, store.path, SPAN(RUN_RECORDS_NAME)))
        run_expiry_sweep(records, store.user, RUN_LIMITS, 0, NULL);
    r = item_list_unused_images(&store, &names, inner(error));
    for (size_t i = 0; i < names.count && (r == 0 || r == -ENOENT); i++)
        if ((r = item_delete(&store, ITEM_IMAGE, names.items[i], inner(error))) == 0)
            buf_printf(&out, "%s\n", names.items[i]);
    if ((r < 0 && r != -ENOENT) || (r = store_sweep(&store, inner(error))) < 0)
        return r;
    return lib_give_text(&out, text, inner(error));
}
