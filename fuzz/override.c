/* A _method parameter is found, or not, however a body is split; and no form hides one that stands plainly in it. */
#include "gateway/http/override.h"
#include "fuzz.h"
#include "gateway/limits.h"

/* Whatever the decoders are given, the search ends within its limit. */
static void fuzz_compressed(struct span input)
{
    static const char *const encodings[] = { "gzip", "deflate", "br", "zstd" };
    struct override_body body = { .raw[0].syntax = OVERRIDE_JSON, .decoded[0].syntax = OVERRIDE_JSON };

    body.decoder = decoder_new(span_of(encodings[take_byte(&input) % COUNT(encodings)]));

    size_t cut = take_byte(&input);
    if (!override_body_take(&body, span_head(input, cut)) && !override_body_take(&body, span_skip(input, cut)))
        REQUIRE(body.decoded_bytes <= LIMIT_DECODED_FREE_BYTES + LIMIT_DECODED_RATIO * input.len &&
                !body.decoded[0].is_found);
    override_body_free(&body);
}

static void fuzz(struct span input)
{
    fuzz_compressed(input);

    enum override_syntax syntax = OVERRIDE_FORM + take_byte(&input) % 3;
    size_t cut = take_byte(&input);
    struct override_scan whole = { .syntax = syntax }, pieces = whole;

    override_scan(&pieces, span_head(input, cut));
    REQUIRE(override_scan(&whole, input) == override_scan(&pieces, span_skip(input, cut)));
    if (syntax == OVERRIDE_FORM)
        REQUIRE(override_scan(&whole, SPAN("&_method=")));
    if (syntax == OVERRIDE_MULTIPART)
        REQUIRE(override_scan(&whole, SPAN("\r\n--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n")));
}
