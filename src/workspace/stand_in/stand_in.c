#include "workspace/stand_in/stand_in.h"

#include "base/text.h"
#include "workspace/stand_in/format_env.h"
#include "workspace/stand_in/format_flow.h"
#include "workspace/stand_in/format_git.h"
#include "workspace/stand_in/format_logins.h"
#include "workspace/stand_in/format_pem.h"
#include "workspace/stand_in/format_settings.h"
#include "workspace/stand_in/format_xml.h"
#include "workspace/stand_in/format_yaml.h"

static void (*const scanners[])(struct stand_in_draft *draft, struct span text) = {
    [FORMAT_ENV] = format_scan_env,
    [FORMAT_JSON] = format_scan_json,
    [FORMAT_YAML] = format_scan_yaml,
    [FORMAT_SETTINGS] = format_scan_settings,
    [FORMAT_GIT_CONFIG] = format_scan_git_config,
    [FORMAT_URLS] = format_scan_urls,
    [FORMAT_NETRC] = format_scan_netrc,
    [FORMAT_XML] = format_scan_xml,
    [FORMAT_PEM] = format_scan_pem,
};

void stand_in_free(struct stand_in *stand_in)
{
    buf_free(&stand_in->content);
    value_swaps_free(&stand_in->swaps);
    *stand_in = (struct stand_in){ 0 };
}

/* Makes the stand-in of UTF-8. Returns 0, -ENOMEM, or -E2BIG if the text is past a limit. */
static int make_of_text(enum stand_in_format format, struct span text, const struct value_mask *values,
                        struct span seed, struct stand_in *out)
{
    AUTO(value_swaps_free) struct value_swaps brokered = { 0 };
    AUTO_BUF struct buf masked = { 0 };

    buf_add(&masked, text);
    if (masked.failed || value_mask_apply(values, masked.memory, text.len, 0, &brokered) < 0)
        return -ENOMEM;

    AUTO(draft_free)
    struct stand_in_draft draft = {
        .text = buf_span(&masked),
        .original = text,
        .values = values,
        .brokered = &brokered,
        .seed = span_hash(SPAN_HASH_START, seed),
        /* Git needs its settings, so they are never taken for credentials wholesale. */
        .is_strict = !(format & FORMAT_MOSTLY_SETTINGS) && format != FORMAT_GIT_CONFIG,
    };
    text = draft.text;
    while (span_eat(&text, BYTE_ORDER_MARK))
        continue;
    scanners[format & (FORMAT_MOSTLY_SETTINGS - 1)](&draft, text);

    int r = draft_finish(&draft, &out->content, &out->swaps);
    for (size_t i = 0; i < brokered.count && r == 0; i++) {
        const struct value_swap *swap = &brokered.items[i];

        r = value_swaps_add(&out->swaps, span_make(swap->placeholder, swap->placeholder_len), swap->offset, swap->len);
    }
    return r;
}

static size_t utf16_len(struct span text)
{
    size_t len = 0;

    for (size_t i = 0; i < text.len; i++)
        len += (uint8_t)text.data[i] >= 0xf0 ? 4 : ((uint8_t)text.data[i] & 0xc0) == 0x80 ? 0 : 2;
    return len;
}

static int compare_offsets(const void *a, const void *b)
{
    const struct value_swap *x = a, *y = b;

    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* Turns the stand-in of `text` into that of the same text in UTF-16. */
static int convert_to_utf16(struct stand_in *stand_in, struct span text, bool is_big_endian)
{
    AUTO_STAND_IN struct stand_in narrow = *stand_in;
    size_t counted = 0, offset = 0;
    int r = 0;

    *stand_in = (struct stand_in){ 0 };
    text_encode_utf16(&stand_in->content, buf_span(&narrow.content), is_big_endian);
    SORT(narrow.swaps.items, narrow.swaps.count, compare_offsets);
    for (size_t i = 0; i < narrow.swaps.count && r == 0; i++) {
        const struct value_swap *swap = &narrow.swaps.items[i];
        AUTO_BUF struct buf wide = { 0 };

        offset += utf16_len(span_make(text.data + counted, swap->offset - counted));
        counted = swap->offset;
        text_encode_utf16(&wide, span_make(swap->placeholder, swap->placeholder_len), is_big_endian);
        r = wide.failed ? -ENOMEM
                        : value_swaps_add(&stand_in->swaps, buf_span(&wide), offset,
                                          utf16_len(span_make(text.data + counted, swap->len)));
    }
    return r < 0 ? r : buf_status(&stand_in->content);
}

/* Returns as make_of_text() does, or -EILSEQ for what is not text. */
static int make(enum stand_in_format format, struct span original, const struct value_mask *values, struct span seed,
                struct stand_in *out)
{
    AUTO_BUF struct buf decoded = { 0 };
    bool is_big_endian = span_starts(original, UTF16_MARK_BIG);
    bool is_wide = is_big_endian || span_starts(original, UTF16_MARK_LITTLE);

    if (is_wide && !text_decode_utf16(&decoded, original, is_big_endian))
        return -EILSEQ;

    struct span text = is_wide ? buf_span(&decoded) : original;
    int r = decoded.failed ? -ENOMEM : span_has(text, '\0') ? -EILSEQ : make_of_text(format, text, values, seed, out);
    return r == 0 && is_wide ? convert_to_utf16(out, text, is_big_endian) : r;
}

int stand_in_make(enum stand_in_format format, struct span original, const struct value_mask *values, struct span seed,
                  struct stand_in *out)
{
    AUTO_BUF struct buf restored = { 0 };
    size_t index = format & (FORMAT_MOSTLY_SETTINGS - 1);

    if (original.len == 0)
        return 0;

    int r = index >= COUNT(scanners) || !scanners[index] ? -EILSEQ
            : original.len > STAND_IN_MAX_BYTES          ? -E2BIG
                                                         : make(format, original, values, seed, out);
    /* The way back is tried, as a text may by chance or by design hold one of its own placeholders. */
    if (r == 0 && out->swaps.count &&
        (r = stand_in_restore(buf_span(&out->content), &out->swaps, original, &restored)) == 0) {
        out->is_lossy = !span_equal(buf_span(&restored), original);
        return 1;
    }
    stand_in_free(out);
    if (r == 0 || r == -ENOMEM)
        return r;
    out->is_lossy = true;
    return 1;
}

int stand_in_restore(struct span edited, const struct value_swaps *swaps, struct span original, struct buf *out)
{
    return value_swaps_undo(swaps, edited, original, out);
}

int stand_in_mask(struct span content, const struct value_mask *values, struct stand_in *out)
{
    buf_add(&out->content, content);
    if (out->content.failed)
        return -ENOMEM;
    return content.len ? value_mask_apply(values, (char *)buf_string(&out->content), content.len, 0, &out->swaps) : 0;
}
