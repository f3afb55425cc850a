#include "policy/url_path.h"

#include "base/encoding.h"

/* A proxy in front of a framework decodes twice. What is still encoded after this many rounds is ambiguous. */
#define DECODE_MAX_ROUNDS 3

static void add_normal_segment(struct buf *out, struct span segment)
{
    while (segment.len) {
        int byte = percent_peek(segment);

        if (byte < 0)
            buf_add_char(out, segment.data[0]);
        else if (percent_is_unreserved((char)byte))
            buf_add_char(out, (char)byte);
        else
            buf_printf(out, "%%%02X", (unsigned)byte);
        segment = span_skip(segment, byte < 0 ? 1 : 3);
    }
}

/* Decodes until nothing changes. False if that takes more than DECODE_MAX_ROUNDS. */
static bool decode_fully(struct buf *text)
{
    for (int round = 0; round <= DECODE_MAX_ROUNDS; round++) {
        struct buf decoded = { .failed = text->failed };

        percent_decode(&decoded, buf_span(text));
        bool changed = buf_len(&decoded) != buf_len(text);
        buf_free(text);
        *text = decoded;
        if (!changed)
            return true;
    }
    return false;
}

/* Whether every server takes a segment for one name, so that all agree on where a ".." after it leads. */
static bool is_one_name(struct span segment)
{
    AUTO_BUF struct buf decoded = { 0 };

    buf_add(&decoded, segment);
    if (!decode_fully(&decoded) || decoded.failed)
        return false;

    struct span name = span_trim(buf_span(&decoded));
    return name.len && !span_among(name, ". ..") && span_until(name, "/\\;?#").len == name.len;
}

/* Returns false if a ".." removed something other than one name. */
static bool read_strictly(struct span text, struct buf *out)
{
    bool is_clear = true;

    span_eat(&text, "/");
    for (bool more = true; more;) {
        size_t mark = buf_len(out);

        more = span_has(text, '/');
        buf_add_char(out, '/');
        add_normal_segment(out, span_next(&text, '/'));

        struct span added = span_skip(buf_span(out), mark);
        if (!span_among(added, "/. /.."))
            continue;
        if (span_is(added, "/..")) {
            struct span kept = span_head(buf_span(out), mark);

            is_clear &= is_one_name(span_take_last(&kept, '/'));
            mark = kept.len;
        }
        buf_truncate(out, mark);
        if (!more)
            buf_add_char(out, '/');
    }
    return is_clear;
}

/* False if a path is ambiguous, as with a slash encoded in a ";parameter": servers differ on where that ends. */
static bool decode_segments(struct span text, struct buf *out)
{
    bool is_clear = true;

    for (bool more = span_eat(&text, "/"); more;) {
        AUTO_BUF struct buf segment = { 0 };

        more = span_has(text, '/');
        buf_add(&segment, span_next(&text, '/'));
        is_clear &= decode_fully(&segment);

        struct span parameters = buf_span(&segment);
        span_next(&parameters, ';');
        is_clear &= span_until(parameters, "/\\").len == parameters.len;
        buf_add_char(out, '/');
        buf_add(out, buf_span(&segment));
        out->failed |= segment.failed;
    }
    return is_clear;
}

static void read_loosely(struct url_path *path, bool keeps_dots)
{
    AUTO_BUF struct buf decoded = { 0 };

    path->ambiguous = !decode_segments(buf_span(&path->strict), &decoded);
    path->loose.failed = decoded.failed;

    struct span rest = buf_span(&decoded);
    for (size_t i = 0; i < rest.len; i++)
        path->ambiguous |= (uint8_t)rest.data[i] < 0x20;
    while (rest.len) {
        struct span segment = span_until(span_next_of(&rest, "/\\"), ";");

        path->ambiguous |= !keeps_dots && span_among(span_trim(span_until(segment, "?#")), ". ..");
        if (segment.len) {
            buf_add_char(&path->loose, '/');
            buf_add(&path->loose, segment);
        }
    }
    if (buf_len(&path->loose) == 0 || span_ends(buf_span(&decoded), "/"))
        buf_add_char(&path->loose, '/');
}

/* Most paths have nothing to decode or remove: unreserved bytes, in segments that start with neither "/" nor ".". */
static bool is_plain(struct span text)
{
    for (size_t i = 1; i < text.len; i++)
        if (text.data[i] == '/' || text.data[i] == '.' ? text.data[i - 1] == '/' : !percent_is_unreserved(text.data[i]))
            return false;
    return text.len && text.data[0] == '/';
}

int url_path_parse(struct span text, struct url_path *out)
{
    if (is_plain(text)) {
        buf_add(&out->strict, text);
        buf_add(&out->loose, text);
    } else {
        read_strictly(text, &out->strict);
        read_loosely(out, false);
    }
    return out->strict.failed || out->loose.failed ? -ENOMEM : 0;
}

int url_path_parse_literally(struct span text, struct url_path *out)
{
    AUTO_BUF struct buf resolved = { 0 };

    buf_add_string(&out->strict, span_starts(text, "/") ? "" : "/");
    add_normal_segment(&out->strict, text);
    read_loosely(out, true);
    out->ambiguous |= !read_strictly(text, &resolved);
    return out->strict.failed || out->loose.failed || resolved.failed ? -ENOMEM : 0;
}

void url_path_free(struct url_path *path)
{
    buf_free(&path->strict);
    buf_free(&path->loose);
}

bool url_path_surely_matches(const struct url_path *pattern, const struct url_path *path)
{
    struct span wanted = buf_span(&pattern->loose), loose = buf_span(&path->loose);

    /* Behind a proxy that decodes, a path ends at what was an encoded "?" or "#". */
    return !path->ambiguous && span_glob(buf_span(&pattern->strict), buf_span(&path->strict), false) &&
           span_glob(wanted, loose, false) && span_glob(span_until(wanted, "?#"), span_until(loose, "?#"), false);
}

bool url_path_may_match(const struct url_path *pattern, const struct url_path *path)
{
    struct span wanted = buf_span(&pattern->loose), loose = buf_span(&path->loose);

    return path->ambiguous || span_glob(buf_span(&pattern->strict), buf_span(&path->strict), true) ||
           span_glob(wanted, loose, true) ||
           span_glob(span_without_suffix(span_without_suffix(wanted, "/*"), "/"),
                     span_without_suffix(span_until(loose, "?#"), "/"), true);
}
