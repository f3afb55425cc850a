/*
 * Lines that are an image's documents, the top one first. In each, "@N" stands for the digest and size of a later
 * line N. An image that is accepted has only an image's fields, and they survive an export.
 */
#include "image/format/manifest.h"
#include "fuzz.h"

#define MAX_LINES 8

struct shelf {
    struct buf texts[MAX_LINES];
    struct image_digest digests[MAX_LINES];
};

static int get(void *context, const struct image_digest *digest, bool is_manifest, size_t max, struct buf *out,
               struct error *error)
{
    const struct shelf *shelf = context;

    (void)is_manifest, (void)max, (void)error;
    for (size_t i = 0; i < MAX_LINES; i++)
        if (digest_equal(digest, &shelf->digests[i])) {
            buf_add(out, buf_span(&shelf->texts[i]));
            return 0;
        }
    return -ENOENT;
}

static void fill(struct shelf *shelf, struct span input, size_t index)
{
    struct span line = span_next(&input, '\n');
    struct buf *text = &shelf->texts[index];

    if (index + 1 < MAX_LINES)
        fill(shelf, input, index + 1);
    while (line.len) {
        buf_add(text, span_next(&line, '@'));

        size_t other = take_byte(&line) % MAX_LINES;
        if (other > index)
            buf_printf(text, "\"digest\":\"%s\",\"size\":%zu", shelf->digests[other].text,
                       buf_len(&shelf->texts[other]));
    }
    REQUIRE(digest_of(buf_span(text), &shelf->digests[index], NULL) == 0);
}

static void check_image(const struct image *image)
{
    AUTO_IMAGE struct image again = { .layer_count = image->layer_count };
    AUTO_BUF struct buf config = { 0 };

    REQUIRE(image->layer_count > 0 && image->layer_count <= ITEM_MAX_LAYERS);
    REQUIRE(config_write(image, &config, NULL) == 0 && config_read(buf_span(&config), &again, NULL) == 0);
    REQUIRE(again.fields.count == image->fields.count);
    for (size_t i = 0; i < image->fields.count; i++) {
        REQUIRE(span_among(span_until(span_of(image->fields.items[i]), "="), "entrypoint cmd env user workdir scope"));
        REQUIRE(strcmp(image->fields.items[i], again.fields.items[i]) == 0);
    }
}

static void fuzz(struct span input)
{
    AUTO_IMAGE struct image image = { 0 };
    AUTO_BUF struct buf path = { 0 };
    struct shelf shelf = { 0 };
    struct descriptor config;
    struct error error;

    fill(&shelf, input, 0);

    AUTO_JSON json_t *top = json_parse(buf_span(&shelf.texts[0]));
    if (catalog_narrow_index(top, "app:1", &error) == 0 &&
        manifest_resolve(top, &(struct documents){ get, &shelf }, &image, &error) == 0)
        check_image(&image);
    image_free(&image);
    if (catalog_read_docker(buf_span(&shelf.texts[0]), "app:1", &image, &path, &config, &error) == 0 &&
        config_read(buf_span(&shelf.texts[1]), &image, &error) == 0)
        check_image(&image);
    for (size_t i = 0; i < MAX_LINES; i++)
        buf_free(&shelf.texts[i]);
}
