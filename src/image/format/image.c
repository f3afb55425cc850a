#include "image/format/image.h"

#include "image/limits.h"

#include <inttypes.h>

void image_free(struct image *image)
{
    for (size_t i = 0; i < image->layer_count; i++)
        free(image->layers[i].location);
    strv_free(&image->fields);
    memset(image, 0, sizeof(*image));
}

int image_add_layer(struct image *image, const struct descriptor *blob, struct span location, struct error *error)
{
    if (image->layer_count == ITEM_MAX_LAYERS)
        return error_refuse(error, "the image has more than %d layers; build it with fewer", ITEM_MAX_LAYERS);
    if (blob->size != SIZE_UNSTATED && blob->size > LIMIT_TAR_BYTES)
        return error_refuse(error, "a layer is larger than %d GiB; build the image with smaller ones", LIMIT_TAR_GIB);

    struct image_layer *layer = &image->layers[image->layer_count++];
    layer->blob = *blob;
    return location.len && !(layer->location = span_dup(location)) ? error_memory(error) : 0;
}

bool image_repeats_layer(const struct image *image, size_t index)
{
    for (size_t i = index + 1; i < image->layer_count; i++)
        if (digest_equal(&image->layers[i].diff_id, &image->layers[index].diff_id))
            return true;
    return false;
}

bool image_is_native(const struct image *image)
{
    return !image->architecture[0] || strcmp(image->architecture, PLATFORM_ARCHITECTURE) == 0;
}

int descriptor_check(const struct descriptor *descriptor, struct hash *hash, const char *what, struct error *error)
{
    struct image_digest found;
    int r;

    if (descriptor->size != SIZE_UNSTATED && hash->bytes != descriptor->size)
        return error_refuse(
            error, "%s is damaged: its size is %" PRIu64 " bytes, not %" PRIu64 "; get the image again from its source",
            what, hash->bytes, descriptor->size);
    if (!descriptor->digest.text[0])
        return 0;
    r = hash_finish(hash, &found, error);
    return r < 0 ? r : digest_check(&found, &descriptor->digest, what, error);
}
