#include "image/format/manifest.h"

#include "image/format/config.h"
#include "image/limits.h"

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
    struct strv platforms; /* that were passed over */
};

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

/* These return -ENOEXEC for what is not for this machine. An image with no rival may have any architecture. */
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

    /* Two tools would see two different images under one digest. */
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
