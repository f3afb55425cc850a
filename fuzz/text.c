/* Encodings undo each other, and text that is made safe to show has no control byte. */
#include "base/text.h"
#include "base/encoding.h"
#include "fuzz.h"

static void check_encodings(struct span input)
{
    AUTO_BUF struct buf encoded = { 0 };
    AUTO_BUF struct buf decoded = { 0 };

    base64_encode(&encoded, input);
    REQUIRE(base64_decode(&decoded, buf_span(&encoded)) && span_equal(buf_span(&decoded), input));
    buf_clear(&encoded);
    buf_clear(&decoded);
    percent_encode(&encoded, input);
    percent_decode(&decoded, buf_span(&encoded));
    REQUIRE(span_equal(buf_span(&decoded), input));
    buf_clear(&decoded);
    base64_decode(&decoded, input);
    REQUIRE(buf_len(&decoded) <= input.len * 3 / 4);
}

static void check_list(struct span input)
{
    struct reader reader = reader_of(input);
    AUTO_STRV struct strv list = { 0 };
    AUTO_BUF struct buf written = { 0 };

    wire_get_strv(&reader, &list);
    wire_put_strv(&written, &list);
    REQUIRE(reader.failed || span_equal(buf_span(&written), span_head(input, input.len - reader.rest.len)));
}

static void fuzz(struct span input)
{
    AUTO_BUF struct buf shown = { 0 };
    AUTO_BUF struct buf file = { 0 };

    check_encodings(input);
    check_list(input);
    text_add_plain(&shown, input);
    text_add_quoted(&shown, input);
    for (struct span rest = buf_span(&shown); rest.len;) {
        uint32_t c = 0;
        size_t len = utf8_decode(rest, &c);

        REQUIRE(len && c >= ' ' && (c < 0x7f || c >= 0xa0));
        rest = span_skip(rest, len);
    }
    text_decode_file(input, &file);
    REQUIRE(!span_has(buf_span(&file), '\0') && !span_has(buf_span(&file), '\r'));
}
