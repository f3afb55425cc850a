/* Pulling, importing and exporting. The helper reads and writes the archives; the records are written here alone. */
#include "lib/internal.h"
#include "proto/helper_requests.h"

/* A layer that fails is tried again in a new folder. */
#define MAX_FOLDERS (4 * ITEM_MAX_LAYERS)

struct transfer {
    const struct hushbox_spec *handle;
    struct store *store;
    struct helper helper;
    struct layer *layers; /* by the numbers that the helper was given */
    size_t layer_count;
    struct fds holds;
};

static void transfer_free(struct transfer *transfer)
{
    helper_close(&transfer->helper);
    free(transfer->layers);
    fds_free(&transfer->holds);
    store_sweep(transfer->store, NULL);
}

static int give_layer(struct transfer *transfer, const char *digest, struct error *error)
{
    struct layer *layer = transfer->layer_count < MAX_FOLDERS ? APPEND(transfer->layers, transfer->layer_count) : NULL;
    AUTO_FOLDER struct folder folder = FOLDER_INIT;
    AUTO_BUF struct buf body = { 0 };
    int r;

    if (!layer && transfer->layer_count < MAX_FOLDERS)
        return error_memory(error);
    if (!layer)
        return error_refuse(error, "the image has more than %d layers; use one with fewer", ITEM_MAX_LAYERS);
    r = digest[0] ? item_find_layer(transfer->store, digest, layer, &transfer->holds, error) : 0;
    if (r < 0 || (r == 0 && (r = store_make_folder(transfer->store, &folder, error)) < 0))
        return r;
    wire_put_u32(&body, (uint32_t)transfer->layer_count - 1);
    r = body.failed ? -ENOMEM
                    : message_send(transfer->helper.fd, IMAGE_LAYER, buf_span(&body), &folder.fd, folder.fd >= 0);
    /* If it has gone, its last message says why. */
    if (r < 0 && r != -EPIPE)
        return error_set(error, r, "reach " IMAGE_HELPER);
    if (folder.fd < 0)
        return 0;
    memcpy(layer->folder, folder.name, sizeof(layer->folder));
    return fds_add(&transfer->holds, fd_take(&folder.fd)) < 0 ? error_memory(error) : 0;
}

static void pass_progress(const struct hushbox_spec *handle, struct reader reader)
{
    struct span label = wire_get_blob(&reader);
    struct error text;
    struct hushbox_event event = { HUSHBOX_EVENT_PROGRESS, text.message, .done_bytes = wire_get_u64(&reader) };

    event.total_bytes = wire_get_u64(&reader);
    error_format(&text, 0, "%.*s", SPAN_ARG(label));
    if (handle && handle->listener.hear)
        handle->listener.hear(handle->listener.context, &event);
}

/* Serves the helper until it has done. */
static int converse(struct transfer *transfer, struct message *request, struct message *answer, struct error *error)
{
    int r = helper_ask(&transfer->helper, request, answer, error);

    while (r == 0 && answer->type != IMAGE_DONE) {
        if (answer->type == IMAGE_NEED_LAYER)
            r = give_layer(transfer, buf_string(&answer->body), error);
        else if (answer->type == IMAGE_PROGRESS)
            pass_progress(transfer->handle, reader_of(buf_span(&answer->body)));
        else
            lib_tell(transfer->handle, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&answer->body));
        if (r == 0)
            r = helper_receive(&transfer->helper, answer, error);
    }
    return r;
}

static int read_result(const struct transfer *transfer, struct reader reader, struct item *item, struct error *error)
{
    AUTO_STRV struct strv fields = { 0 };
    int r = 0;

    wire_get_strv(&reader, &fields);
    if (fields.failed)
        return error_memory(error);
    stored_copy_image(&fields, &item->fields);
    while (reader.rest.len && !reader.failed && r == 0) {
        uint32_t number = wire_get_u32(&reader);
        struct span digest = wire_get_blob(&reader);
        uint64_t bytes = wire_get_u64(&reader);

        if ((reader.failed |= number >= transfer->layer_count || !digest_is_valid(digest)))
            break;

        struct layer layer = transfer->layers[number];
        if (!layer.digest[0] && span_copy(digest, layer.digest, sizeof(layer.digest)))
            layer.bytes = bytes & INT64_MAX;
        r = item_add_layer(item, &layer, error);
    }
    if (r == 0 && item->kind == ITEM_IMAGE && strv_get(&item->fields, "scope"))
        return error_refuse(
            error, "this is a snapshot of a home folder or a pod, and no image; use 'hushbox snapshot import'");
    return r == 0 && reader.failed ? error_set(error, -EPROTO, "hear from " IMAGE_HELPER) : r;
}

/* `out` has the kind and gets the record. `holds`, unless NULL, gets a hold on each layer before a prune can take it.
 */
static int fetch(const struct hushbox_spec *handle, struct store *store, const char *name, struct message *request,
                 struct item *out, struct fds *holds, struct error *error)
{
    AUTO(transfer_free) struct transfer transfer = { handle, store, HELPER_INIT(IMAGE_HELPER) };
    AUTO_MESSAGE struct message answer = { 0 };
    enum item_kind kind = out->kind;
    int r;

    store_sweep(store, NULL);
    span_copy(span_of(name), out->name, sizeof(out->name));
    if ((kind == ITEM_SNAPSHOT && (r = item_check_free(store, kind, name, error)) < 0) ||
        (r = converse(&transfer, request, &answer, error)) < 0 ||
        (r = read_result(&transfer, reader_of(buf_span(&answer.body)), out, error)) < 0)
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

    wire_put_blob(&request.body, span_of(store->user));
    wire_put_blob(&request.body, span_of(reference));
    spec_put(&request.body, &handle->spec, FOR_IMAGES);
    out->kind = ITEM_IMAGE;
    return fetch(handle, store, reference, &request, out, holds, error);
}

int hushbox_pull(struct hushbox_spec *spec, const char *reference, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *plain = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item item = { 0 };
    struct reference parsed;
    int r = spec ? 0 : lib_new_spec(&plain, inner(error));

    spec = spec ? spec : plain;
    if (r < 0 || (r = reference_parse(span_of(reference), &parsed, inner(error))) < 0 ||
        (r = lib_resolve(spec, VALUES_FOR_PULL, inner(error))) < 0 ||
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
    wire_put_blob(&request.body, span_of(store.user));
    wire_put_blob(&request.body, span_of(stored.text));
    message_add_copy(&request, fd);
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

    AUTO(transfer_free) struct transfer transfer = { spec, &store, HELPER_INIT(IMAGE_HELPER) };
    if ((r = item_get(&store, item_kind_of(kind), stored.text, &item, &transfer.holds, inner(error))) < 0)
        return r;
    wire_put_blob(&request.body, span_of(store.user));
    wire_put_blob(&request.body, span_of(stored.text));
    wire_put_strv(&request.body, &item.fields);
    message_add_copy(&request, fd);
    for (size_t i = 0; i < transfer.holds.count; i++)
        message_add_copy(&request, transfer.holds.items[i]);
    return converse(&transfer, &request, &answer, inner(error));
}

int hushbox_remove(enum hushbox_kind kind, const char *name, struct hushbox_error *error)
{
    AUTO_STORE struct store store = STORE_INIT;
    struct hushbox_sandbox *sandbox = NULL;
    struct reference stored;
    int r;

    if (kind == HUSHBOX_VOLUME)
        return volumes_remove(name, inner(error));
    if (kind == HUSHBOX_SANDBOX) {
        if ((r = hushbox_sandbox_open(name, &sandbox, error)) == 0)
            r = hushbox_sandbox_remove(sandbox, 0, error);
        hushbox_sandbox_free(sandbox);
        return r;
    }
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
    int r = lib_open_store(&store, inner(error));

    if (r < 0)
        return r;
    store_sweep(&store, NULL);
    r = item_list_unused_images(&store, &names, inner(error));
    for (size_t i = 0; i < names.count && (r == 0 || r == -ENOENT); i++)
        if ((r = item_delete(&store, ITEM_IMAGE, names.items[i], inner(error))) == 0)
            buf_printf(&out, "%s\n", names.items[i]);
    if ((r < 0 && r != -ENOENT) || (r = store_sweep(&store, inner(error))) < 0)
        return r;
    return lib_give_text(&out, text, inner(error));
}
