#include "gateway/scrub/holdback.h"

#include "base/encoding.h"
#include "gateway/scrub/patterns.h"
#include "gateway/scrub/replace.h"
#include "gateway/scrub/text_view.h"

/* The most that one byte grows under two layers, as encoders write them: \u0026#x2F; and the like. */
#define ESCAPED_MAX_BYTES 12
/* The widths at which encoders wrap base64. */
#define WRAP_MIN_DIGITS 60
#define WRAP_MAX_DIGITS 76
#define BLANK_LINES_MAX_BYTES 8

/* A line of hex is more likely a digest, which its reader may be waiting for. */
static bool ends_in_wrapped_base64(struct span text)
{
    size_t len = 0;
    bool is_hex = true;

    for (; len < MIN(text.len, WRAP_MAX_DIGITS + 1) && base64_value(text.data[text.len - len - 1]) >= 0; len++)
        is_hex &= ascii_hex(text.data[text.len - len - 1]) >= 0;
    return len >= WRAP_MIN_DIGITS && len <= WRAP_MAX_DIGITS && !is_hex;
}

/* The length, up to 63, of the run that the line end at `at` follows. No value goes on after a length of 0. */
static size_t line_length(const struct replacer *replacer, struct span text, size_t at)
{
    size_t end = at - (at && text.data[at - 1] == '\r' && text.data[at] == '\n'), len = 0;

    while (replacer->has_blank_line && end && at - end < BLANK_LINES_MAX_BYTES && is_line_end(text.data[end - 1]))
        end--;
    while (len < MIN(end, 63) && is_in_token(replacer, text, end - len - 1) && !is_line_end(text.data[end - len - 1]))
        len++;
    return len;
}

/*
 * A sender that pauses after a line may be waiting for the answer, so the line is passed on, unless a value is likely
 * to continue on the next line. If a value does continue, the rest of the value is still found.
 */
static bool ends_in_awaited_line(const struct replacer *replacer, struct span text)
{
    text.len -= text.len && text.data[text.len - 1] == '\0'; /* as in UTF-16 */
    if (text.len == 0 || !is_line_end(text.data[text.len - 1]))
        return false;

    size_t len = line_length(replacer, text, text.len - 1);
    text.len -= span_ends(text, "\r\n") ? 2 : 1;
    return len == 0 || !(replacer->line_lengths >> len & 1 || ends_in_wrapped_base64(text));
}

/* Goes back over the trailing token bytes until they are sure to read as `wanted` bytes, however they are escaped. */
static size_t go_back(const struct replacer *replacer, struct span text, size_t wanted)
{
    size_t at = text.len, limit = text.len - MIN(text.len, wanted * ESCAPED_MAX_BYTES);

    for (; wanted && at > limit && is_in_token(replacer, text, at - 1); at--) {
        char byte = text.data[at - 1];

        if (is_line_end(byte) && line_length(replacer, text, at - 1) == 0)
            break;
        if (replacer->unescapes && (byte == '%' || byte == '\\' || byte == '&'))
            wanted += ESCAPED_MAX_BYTES;
        else if (!replacer->unescapes || (byte && !is_line_end(byte)))
            wanted--;
    }
    return at;
}

/* How many unescaped bytes one match can span, with room for an escape that is cut at either end. */
static size_t reach_of(const struct replacer *replacer)
{
    return replacer->longest + (replacer->unescapes ? 2 * ESCAPE_MAX_BYTES : 0);
}

size_t replacer_margin(const struct replacer *replacer)
{
    size_t reach = 0;

    for (; replacer; replacer = replacer->also)
        reach = MAX(reach, reach_of(replacer));
    return MIN(reach * ESCAPED_MAX_BYTES, REPLACER_MARGIN_MAX_BYTES);
}

size_t holdback_start(const struct replacer *replacer, struct span text, bool may_be_awaited)
{
    size_t start = text.len;

    for (; replacer; replacer = replacer->also) {
        size_t own = may_be_awaited && ends_in_awaited_line(replacer, text)
                         ? text.len
                         : go_back(replacer, text, reach_of(replacer));

        start = MIN(start, own);
    }
    return start;
}

/* The length of the backslash, plain or percent-encoded, that ends `text`; or 0. */
static size_t last_backslash_len(struct span text)
{
    if (span_ends(text, "\\"))
        return 1;
    return text.len >= 3 && percent_peek(span_skip(text, text.len - 3)) == '\\' ? 3 : 0;
}

/* Moves `cut` back out of an escape. If it split a pair of backslashes, the second would eat a value's first byte. */
static size_t cut_between_escapes(struct span text, size_t cut)
{
    size_t count = 0;

    for (size_t back = 1; back <= MIN(cut, 2); back++)
        if (percent_peek(span_skip(text, cut - back)) >= 0) {
            cut -= back;
            break;
        }
    for (size_t at = cut, len; (len = last_backslash_len(span_head(text, at))); at -= len)
        count++;
    for (count %= 1 << MAX_ESCAPE_LAYERS; count; count--)
        cut -= last_backslash_len(span_head(text, cut));
    return cut;
}

size_t holdback_context(const struct replacer *replacer, struct span text)
{
    size_t start = text.len;

    for (; replacer; replacer = replacer->also) {
        /* The context is also long enough to tell whether the next line end is in wrapped base64. */
        size_t wanted = MAX(reach_of(replacer), WRAP_MAX_DIGITS + 1);
        size_t own = replacer->unescapes ? cut_between_escapes(text, go_back(replacer, text, wanted)) : text.len;

        start = MIN(start, own);
    }
    return start;
}
