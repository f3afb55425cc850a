#include "image/format/catalog.h"

#include <stdio.h>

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
