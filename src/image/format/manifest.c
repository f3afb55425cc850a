#include "image/format/manifest.h"

#include "backend/backend.h"
#include "image/limits.h"

#include <stdio.h>

/* The OCI config has no place for a snapshot's scope, so a label carries it. */
#define LABEL_SCOPE "hushbox.scope"

static const struct {
    const char *field, *key;
    bool is_list;
} settings[] = {
    { "entrypoint", "Entrypoint", true }, { "cmd", "Cmd", true }, { "env", "Env", true }, { "user", "User", false },
    { "workdir", "WorkingDir", false },
};

#define PLATFORMS_MAX_SHOWN 12

/* How well an index's entry suits this machine, the best first. */
enum fit {
    FIT_EXACT,
    FIT_UNSTATED,
    FIT_OTHER_VARIANT,
    FIT_NONE,
};

struct manifest_search {
    const struct documents *documents;
    struct image *image;
    unsigned manifests;
    struct strv platforms; /* the platforms that were passed over */
};

/* An image's config, to and from the fields of store/store.h. */

static bool read_setting(const json_t *value, const char *field, bool is_list, struct strv *fields)
{
    if (!value || json_is_null(value))
        return true;
    if (!is_list) {
        if (json_span(value).len)
            strv_printf(fields, "%s=%s", field, json_string_value(value));
        return json_is_string(value);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *word = json_string_value(json_array_get(value, i));

        if (!word)
            return false;
        if (strcmp(field, "env") != 0 || (word[0] != '=' && strchr(word, '=')))
            strv_printf(fields, "%s=%s", field, word);
    }
    return json_is_array(value);
}

static int refuse_part(const char *part, struct error *error)
{
    return error_refuse(error, "the image's config is damaged: %s is not valid; build the image again", part);
}

int config_read(struct span text, struct image *image, struct error *error)
{
    AUTO_JSON json_t *root = json_parse(text);
    const json_t *config = json_object_get(root, "config");
    const json_t *rootfs = json_object_get(root, "rootfs"), *diff_ids = json_object_get(rootfs, "diff_ids");
    struct span system = json_text(root, "os");

    if (!json_is_object(root))
        return refuse_part("its JSON", error);
    if (system.len && !span_is(system, "linux"))
        return error_report(error, -ENOEXEC, "the image is for %.40s; use one for Linux", system.data);
    if (!span_copy(json_text(root, "architecture"), image->architecture, sizeof(image->architecture)))
        return refuse_part("architecture", error);
    if (image->layer_count == 0)
        return error_refuse(error, "the image has no layers, and so nothing to run; use another");
    if (!span_is(json_text(rootfs, "type"), "layers"))
        return refuse_part("the type of its rootfs", error);
    if (json_array_size(diff_ids) != image->layer_count)
        return refuse_part("the number of its diff_ids", error);
    for (size_t i = 0; i < image->layer_count; i++)
        if (!digest_parse(json_span(json_array_get(diff_ids, i)), &image->layers[i].diff_id))
            return refuse_part("one of its diff_ids", error);
    for (size_t i = 0; i < COUNT(settings); i++)
        if (!read_setting(json_object_get(config, settings[i].key), settings[i].field, settings[i].is_list,
                          &image->fields))
            return refuse_part(settings[i].key, error);

    struct span scope = json_text(json_object_get(config, "Labels"), LABEL_SCOPE);
    if (span_is(scope, "home") || (scope.len && strlen(scope.data) == scope.len && backend_of_scope(scope.data)))
        strv_printf(&image->fields, "scope=%s", scope.data);
    return image->fields.failed ? error_memory(error) : 0;
}

static bool write_setting(json_t *config, const char *key, bool is_list, const struct strv *values)
{
    if (values->count == 0)
        return true;
    if (json_object_set_new(config, key, is_list ? json_array() : json_string(values->items[0])) < 0)
        return false;
    for (size_t i = 0; i < values->count && is_list; i++)
        if (json_array_append_new(json_object_get(config, key), json_string(values->items[i])) < 0)
            return false;
    return true;
}

int config_write(const struct image *image, struct buf *out, struct error *error)
{
    const char *scope = strv_get(&image->fields, "scope");
    AUTO_JSON json_t *config = scope ? json_pack("{s{ss}}", "Labels", LABEL_SCOPE, scope) : json_object();
    AUTO_JSON json_t *diff_ids = json_array();

    for (size_t i = 0; i < COUNT(settings); i++) {
        AUTO_STRV struct strv values = { 0 };

        if (strv_get_all(&image->fields, settings[i].field, &values) < 0)
            return error_memory(error);
        if (!write_setting(config, settings[i].key, settings[i].is_list, &values))
            return error_refuse(error, "its %s is not UTF-8, which an archive's must be; change it", settings[i].field);
    }
    for (size_t i = 0; i < image->layer_count; i++)
        if (json_array_append_new(diff_ids, json_string(image->layers[i].diff_id.text)) < 0)
            return error_memory(error);

    json_t *root = json_pack("{ss ss sO s{ss sO}}", "architecture", PLATFORM_ARCHITECTURE, "os", "linux", "config",
                             config, "rootfs", "type", "layers", "diff_ids", diff_ids);
    return json_write(root, out) < 0 ? error_memory(error) : 0;
}

/* From an index or a manifest to this platform's image, wherever the documents are kept. */

static int read_descriptor(const json_t *entry, struct descriptor *out, struct error *error)
{
    const json_t *size = json_object_get(entry, "size");

    if (!digest_parse(json_text(entry, "digest"), &out->digest) || !json_is_integer(size) ||
        json_integer_value(size) < 0)
        return error_refuse(error, "the image's manifest is damaged: an entry lacks a size or a sha256 digest; build "
                                   "the image again");
    out->size = (uint64_t)json_integer_value(size);
    return 0;
}

static int get_document(const struct manifest_search *search, const json_t *entry, bool is_manifest, struct buf *out,
                        struct error *error)
{
    const char *what = is_manifest ? "the image's manifest" : "the image's config";
    size_t max = is_manifest ? LIMIT_MANIFEST_BYTES : LIMIT_CONFIG_BYTES;
    AUTO_HASH struct hash hash = { 0 };
    struct descriptor descriptor;
    int r = read_descriptor(entry, &descriptor, error);

    if (r < 0)
        return r;
    if (descriptor.size > max)
        return error_refuse(error, "%s is larger than %zu MiB; build the image again", what, max / MIB);
    if ((r = search->documents->get(search->documents->context, &descriptor.digest, is_manifest, max, out, error)) < 0)
        return r;
    hash_add(&hash, buf_span(out));
    return descriptor_check(&descriptor, &hash, what, error);
}

static int read_manifest(struct manifest_search *search, const json_t *manifest, struct error *error)
{
    const json_t *layers = json_object_get(manifest, "layers"), *config = json_object_get(manifest, "config");
    struct span type = json_text(config, "mediaType");
    AUTO_BUF struct buf text = { 0 };
    int r;

    if (json_object_get(manifest, "fsLayers"))
        return error_refuse(error, "the image has Docker's obsolete schema 1; push it again with a current tool");
    if (!json_is_object(config))
        return error_refuse(error, "the image's manifest is damaged: it is not JSON that names a config; check the "
                                   "image's name");
    if (type.len && !span_among(type, MEDIA_CONFIG " " MEDIA_DOCKER_CONFIG " application/octet-stream"))
        return error_report(error, -ENOEXEC, "this is no image but an artifact of type %.100s; name an image",
                            type.data);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *entry = json_array_get(layers, i);
        struct span url = json_span(json_array_get(json_object_get(entry, "urls"), 0));
        struct descriptor blob;

        if ((r = read_descriptor(entry, &blob, error)) < 0 ||
            (r = image_add_layer(search->image, &blob, url, error)) < 0)
            return r;
    }
    r = get_document(search, config, false, &text, error);
    return r < 0 ? r : config_read(buf_span(&text), search->image, error);
}

static void pass_over(struct manifest_search *search, struct span system, struct span architecture)
{
    AUTO_BUF struct buf name = { 0 };

    buf_printf(&name, "%.20s/%.20s", system.data, architecture.data);
    if (search->platforms.count < PLATFORMS_MAX_SHOWN && !strv_has(&search->platforms, buf_string(&name)))
        strv_add(&search->platforms, buf_span(&name));
}

static enum fit judge(struct manifest_search *search, const json_t *entry)
{
    const json_t *platform = json_object_get(entry, "platform");
    struct span system = json_text(platform, "os"), architecture = json_text(platform, "architecture");
    struct span variant = json_text(platform, "variant"), type = json_text(entry, "mediaType");

    if (type.len && !span_among(type, MEDIA_DOCUMENTS))
        return FIT_NONE;
    /* These entries are attestations, not images. */
    if (span_is(system, "unknown") || json_text(json_object_get(entry, "annotations"), "vnd.docker.reference.type").len)
        return FIT_NONE;
    if (system.len == 0 && architecture.len == 0)
        return FIT_UNSTATED;
    if (span_is(system, "linux") && span_is(architecture, PLATFORM_ARCHITECTURE))
        return variant.len == 0 || span_is(variant, PLATFORM_VARIANT) ? FIT_EXACT : FIT_OTHER_VARIANT;
    pass_over(search, system, architecture);
    return FIT_NONE;
}

/* The readers below return -ENOEXEC for what is not for this machine. A sole image may have any architecture. */
static int read_document(struct manifest_search *search, const json_t *document, unsigned depth, bool has_rivals,
                         struct error *error);

static int follow(struct manifest_search *search, const json_t *entry, unsigned depth, bool has_rivals,
                  struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    int r;

    if (++search->manifests > LIMIT_MANIFESTS)
        return error_refuse(error, "none of the first %d manifests is for this machine; name one by its digest",
                            LIMIT_MANIFESTS);
    if ((r = get_document(search, entry, true, &text, error)) < 0)
        return r;

    AUTO_JSON json_t *document = json_parse(buf_span(&text));
    if ((r = read_document(search, document, depth, has_rivals, error)) < 0)
        image_free(search->image);
    else if (!search->image->digest.text[0])
        digest_parse(json_text(entry, "digest"), &search->image->digest);
    return r;
}

static int read_index(struct manifest_search *search, const json_t *entries, unsigned depth, bool has_rivals,
                      struct error *error)
{
    AUTO_BUF struct buf others = { 0 };
    size_t count = json_array_size(entries);
    int r = -ENOEXEC;

    if (depth == LIMIT_INDEX_DEPTH)
        return error_refuse(error, "the image's indexes are nested more than %d deep; name a manifest by its digest",
                            LIMIT_INDEX_DEPTH);
    for (enum fit fit = FIT_EXACT; fit < FIT_NONE; fit++)
        for (size_t i = 0; i < count && r == -ENOEXEC; i++)
            if (judge(search, json_array_get(entries, i)) == fit)
                r = follow(search, json_array_get(entries, i), depth + 1, has_rivals || count > 1, error);
    if (r != -ENOEXEC)
        return r;
    strv_join(&search->platforms, ", ", &others);
    return error_report(error, r, "there is no image for linux/" PLATFORM_ARCHITECTURE "%s%s; use another",
                        buf_len(&others) ? ", only for " : "", buf_string(&others));
}

static int read_document(struct manifest_search *search, const json_t *document, unsigned depth, bool has_rivals,
                         struct error *error)
{
    const json_t *entries = json_object_get(document, "manifests");

    /* If a document were both an index and a manifest, two tools could see two different images under one digest. */
    if (entries && json_object_get(document, "layers"))
        return error_refuse(error, "the image's manifest is damaged: it is an index as well; build the image again");
    if (entries)
        return read_index(search, entries, depth, has_rivals, error);

    int r = read_manifest(search, document, error);
    if (r < 0 || !has_rivals || image_is_native(search->image))
        return r;
    pass_over(search, SPAN("linux"), span_of(search->image->architecture));
    return -ENOEXEC;
}

int manifest_resolve(const json_t *top, const struct documents *documents, struct image *out, struct error *error)
{
    struct manifest_search search = { .documents = documents, .image = out };
    int r = read_document(&search, top, 0, false, error);

    strv_free(&search.platforms);
    return r;
}

static json_t *describe(const char *type, const struct descriptor *descriptor)
{
    return json_pack("{ss ss sI}", "mediaType", type, "digest", descriptor->digest.text, "size",
                     (json_int_t)descriptor->size);
}

int manifest_write(const struct image *image, const struct descriptor *config, struct buf *out, struct error *error)
{
    AUTO_JSON json_t *layers = json_array();

    for (size_t i = 0; i < image->layer_count; i++)
        if (json_array_append_new(layers, describe(MEDIA_LAYER, &image->layers[i].blob)) < 0)
            return error_memory(error);

    json_t *root = json_pack("{si ss so sO}", "schemaVersion", 2, "mediaType", MEDIA_MANIFEST, "config",
                             describe(MEDIA_CONFIG, config), "layers", layers);
    return json_write(root, out) < 0 ? error_memory(error) : 0;
}

int manifest_write_index(const char *name, const struct descriptor *manifest, struct buf *out, struct error *error)
{
    AUTO_JSON json_t *entry = describe(MEDIA_MANIFEST, manifest);

    if (json_object_set_new(entry, "annotations", json_pack("{ss}", ANNOTATION_NAME, name)) < 0 ||
        json_write(json_pack("{si ss s[O]}", "schemaVersion", 2, "mediaType", MEDIA_INDEX, "manifests", entry), out) <
            0)
        return error_memory(error);
    return 0;
}

/*
 * The catalog, which is the list of images at the top of an archive. If there are several images, the import takes the
 * one that is listed under `name`, the name that the imported image is to have.
 */

const char *catalog_blob_path(const struct image_digest *digest, char out[CATALOG_BLOB_PATH_BYTES])
{
    snprintf(out, CATALOG_BLOB_PATH_BYTES, CATALOG_BLOBS "%s", digest_digits(digest));
    return out;
}

/* A listed name is a whole reference, or only its tag. */
static bool is_called(struct span listed, const char *name)
{
    struct reference theirs, ours;

    if (listed.len == 0 || reference_parse(span_of(name), &ours, NULL) < 0)
        return span_is(listed, name);
    return span_is(listed, ours.tag) ||
           (reference_parse(listed, &theirs, NULL) == 0 && strcmp(theirs.text, ours.text) == 0);
}

static int refuse_several(struct span example, struct error *error)
{
    return error_refuse(error,
                        "the archive holds several images; import it under the name that one has there%s%.200s, or "
                        "save only one",
                        example.len ? ", such as " : "", example.data);
}

static struct span name_in_index(const json_t *entry)
{
    const json_t *annotations = json_object_get(entry, "annotations");
    struct span whole = json_text(annotations, "io.containerd.image.name");

    return whole.len ? whole : json_text(annotations, ANNOTATION_NAME);
}

int catalog_narrow_index(json_t *index, const char *name, struct error *error)
{
    json_t *entries = json_object_get(index, "manifests");
    AUTO_JSON json_t *called = json_array();
    const json_t *first = NULL;
    bool has_several = false;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);

        if (name_in_index(entry).len == 0)
            continue;
        first = first ? first : entry;
        has_several |= !span_equal(name_in_index(entry), name_in_index(first)) &&
                       !span_equal(json_text(entry, "digest"), json_text(first, "digest"));
        if (is_called(name_in_index(entry), name) && json_array_append(called, entry) < 0)
            return error_memory(error);
    }
    if (!has_several)
        return 0;
    if (json_array_size(called) == 0)
        return refuse_several(name_in_index(first), error);
    return json_object_set(index, "manifests", called) < 0 ? error_memory(error) : 0;
}

static const json_t *choose_docker_entry(const json_t *entries, const char *name)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *tags = json_object_get(entry, "RepoTags");

        for (size_t t = 0; t < json_array_size(tags); t++)
            if (is_called(json_span(json_array_get(tags, t)), name))
                return entry;
    }
    return json_array_size(entries) == 1 ? json_array_get(entries, 0) : NULL;
}

/* A file of a Docker archive has a stated digest only if its name is a digest. */
static struct descriptor describe_file(struct span digits)
{
    struct descriptor descriptor = { .size = SIZE_UNSTATED };
    char text[DIGEST_BYTES + 2];

    snprintf(text, sizeof(text), DIGEST_PREFIX "%.*s", SPAN_ARG(digits));
    digest_parse(span_of(text), &descriptor.digest);
    return descriptor;
}

int catalog_read_docker(struct span text, const char *name, struct image *out, struct buf *config_path,
                        struct descriptor *config, struct error *error)
{
    AUTO_JSON json_t *entries = json_parse(text);
    const json_t *entry = choose_docker_entry(entries, name), *layers = json_object_get(entry, "Layers");
    struct span path = json_text(entry, "Config");
    int r = 0;

    if (!entry && json_array_size(entries) > 1)
        return refuse_several(json_span(json_array_get(json_object_get(json_array_get(entries, 0), "RepoTags"), 0)),
                              error);
    if (path.len == 0)
        return error_refuse(error, "the archive's " CATALOG_DOCKER " is damaged: it is not JSON that names a config; "
                                   "save the image again");
    buf_add(config_path, path);
    if (!span_eat(&path, CATALOG_BLOBS))
        span_eat(&path, DIGEST_PREFIX);
    *config = describe_file(span_until(path, "."));

    for (size_t i = 0; i < json_array_size(layers) && r == 0; i++) {
        struct span location = json_span(json_array_get(layers, i)), digits = location;
        struct descriptor blob = describe_file(span_eat(&digits, CATALOG_BLOBS) ? digits : SPAN(""));

        r = location.len ? image_add_layer(out, &blob, location, error)
                         : error_refuse(error, "the archive's " CATALOG_DOCKER " is damaged: a layer has no path; save "
                                               "the image again");
    }
    return r == 0 && config_path->failed ? error_memory(error) : r;
}
