#include "gateway/scrub/replacer.h"

#include "base/encoding.h"
#include "base/text.h"
#include "gateway/scrub/patterns.h"

/* The value itself, three offsets in two alphabets of base64, two cases of hex, and two byte orders of UTF-16. */
#define MAX_FORMS 11
/* Fewer digits than this would turn up in any base64 or hex by chance. */
#define MIN_DIGITS 5
#define FIRST_BUCKET_BITS 9

#define BLOCK_BYTES 16
/* With either stride, to get from one block to the next takes a guess of 48 bits. */
#define STRIDE_OF_TWO_CASES 8
#define STRIDE_OF_ONE_CASE 12
/* How many of a block's 15 neighbouring pairs must be odd (is_odd_pair). Words have about 2, random text 9 to 12. */
#define ODD_PAIRS_MIN 7
/* A lower bar within text that is random on the whole, where a block mostly misses ODD_PAIRS_MIN by chance. */
#define ODD_PAIRS_MIN_AMID_RANDOM 4
#define RANDOM_PERCENT_MIN 40
#define SEPARATORS " \t-_./:@,;=\"'{}"
#define DASHES "-----"

/* The forms of one value, as they are made. */
struct form_draft {
    struct form forms[MAX_FORMS]; /* only the lengths of their spans are set */
    size_t count;
    struct buf bytes; /* each form's `from`, and then its `to` */
};

/*
 * The functions up to blocks_choose() choose the blocks by which a piece of a value is recognised. Blocks lie only in
 * the value's random part, so no other text has one. They lie at fixed places, several bytes apart: if every window
 * matched, a guest that knew a piece could have guesses echoed, and extend the piece byte by byte.
 */

/* Whether `b` seldom follows `a` in words, names, counting and padding. */
static bool is_odd_pair(char a, char b)
{
    static const char *const followers[26] = {
        "bcdgiklmnprstuvwy",
        "aeiloruy",
        "aehiklortu",
        "aeiorsu",
        "acdilmnprstvwxy",
        "aeilortu",
        "aehilnoru",
        "aeiot",
        "abcdefglmnoprstvz",
        "aeosu",
        "eis",
        "adeiostuy",
        "abeiopuy",
        "acdefgiostuy",
        "bcdfgiklmnprstuvw",
        "aehilortu",
        "u",
        "acdegikmnotuvy",
        "acehikopuwy",
        "aehiorsuy",
        "abcegilmnprst",
        "aeio",
        "aehino",
        "apt",
        "eops",
        "ae",
    };
    int step = ascii_lower(b) - ascii_lower(a);

    if (ascii_in(a, SEPARATORS) || ascii_in(b, SEPARATORS) || (a & b & 0x80))
        return false;
    if (!ascii_is_alpha(a) || !ascii_is_alpha(b))
        return abs(step) > 1;
    return (a != ascii_upper(a) && b != ascii_lower(b)) ||
           (abs(step) > 1 && !ascii_in(ascii_lower(b), followers[ascii_lower(a) - 'a']));
}

static size_t count_odd_pairs(struct span text)
{
    size_t count = 0;

    for (size_t i = 1; i < text.len; i++)
        count += is_odd_pair(text.data[i - 1], text.data[i]) &&
                 !span_contains(span_head(text, i), span_make(text.data + i - 1, 2));
    return count;
}

/* As in "live_8f3a...", where the word would leave less of the block to guess. */
static bool starts_with_word(struct span block)
{
    struct span word = span_until(block, SEPARATORS);

    return word.len < block.len && count_odd_pairs(word) == 0;
}

/* Zeros and a few digits could be any number. */
static bool has_padding(struct span block)
{
    size_t repeats = 0;

    for (size_t i = 1; i < block.len; i++)
        repeats += block.data[i] == block.data[i - 1];
    return repeats >= block.len / 3;
}

static bool is_random_on_the_whole(struct span text)
{
    size_t odd = 0;

    for (size_t i = 1; i < text.len; i++)
        odd += is_odd_pair(text.data[i - 1], text.data[i]);
    return 100 * odd >= RANDOM_PERCENT_MIN * text.len;
}

static bool is_random(struct span block, bool is_amid_random)
{
    size_t odd = count_odd_pairs(block);

    /* A search skips line ends, so a block must have none. */
    if (span_has(block, '\n') || span_has(block, '\r'))
        return false;
    return odd >= ODD_PAIRS_MIN ||
           (is_amid_random && odd >= ODD_PAIRS_MIN_AMID_RANDOM && !starts_with_word(block) && !has_padding(block));
}

static size_t stride_after(struct span block)
{
    bool has_lower = false, has_upper = false;

    for (size_t i = 0; i < block.len; i++) {
        has_lower |= block.data[i] != ascii_upper(block.data[i]);
        has_upper |= block.data[i] != ascii_lower(block.data[i]);
    }
    return has_lower && has_upper ? STRIDE_OF_TWO_CASES : STRIDE_OF_ONE_CASE;
}

/* Chooses blocks in `value` from `start` up to `end`, and returns how many. No block reaches past `end`. */
static size_t choose_between(struct span value, size_t start, size_t end, uint32_t *out)
{
    size_t count = 0;
    bool is_seeking = false, is_amid_random = is_random_on_the_whole(span_skip(span_head(value, end), start));

    for (size_t at = start; at + BLOCK_BYTES <= end;) {
        struct span block = span_make(value.data + at, BLOCK_BYTES);

        is_seeking = !is_random(block, is_amid_random) || (is_seeking && starts_with_word(block));
        if (!is_seeking)
            out[count++] = (uint32_t)at;
        at = is_seeking || at + BLOCK_BYTES == end ? at + 1 : MIN(at + stride_after(block), end - BLOCK_BYTES);
    }
    return count;
}

/* Whether 16 digits of base64 stand for text, or for tags and lengths: what every key of one kind starts with. */
static bool is_key_header(struct span digits)
{
    AUTO_BUF struct buf bytes = { 0 };
    size_t small = 0, high = 0;

    if (digits.len < BLOCK_BYTES || !base64_decode(&bytes, digits))
        return false;
    for (size_t i = 0; i < buf_len(&bytes); i++) {
        uint8_t byte = (uint8_t)buf_string(&bytes)[i];

        small += byte < 0x20;
        high += byte >= 0x80;
    }
    return small >= 4 || high == 0;
}

/* The length of the PEM armour that starts `text`, with the key's header if one follows; or 0. */
static size_t armour_bytes(struct span text)
{
    bool begins = span_starts(text, DASHES "BEGIN ");

    if (!begins && !span_starts(text, DASHES "END "))
        return 0;

    struct span rest = span_skip(text, strlen(DASHES));
    rest = span_skip(rest, span_until(rest, "-").len);
    if (!span_eat(&rest, DASHES))
        return 0;
    while (span_eat(&rest, "\n") || span_eat(&rest, "\r") || span_eat(&rest, "\\n"))
        continue;
    while (begins) {
        struct span digits = span_head(rest, BLOCK_BYTES);

        digits = span_head(rest, BLOCK_BYTES + span_has(digits, '\r') + (size_t)span_has(digits, '\n'));
        if ((begins = is_key_header(digits)))
            rest = span_skip(rest, digits.len);
    }
    return text.len - rest.len;
}

/* The length of a JWT's header and claims, if they start `text`. Other tokens of its issuer have much of both. */
static size_t claims_bytes(struct span text)
{
    size_t dots = 0, len = 0;

    if (!span_starts(text, "eyJ"))
        return 0;
    for (; len < text.len && dots < 2 && (text.data[len] == '.' || base64_value(text.data[len]) >= 0); len++)
        dots += text.data[len] == '.';
    return dots == 2 ? len : 0;
}

/* Writes the offsets of the blocks, in order, and returns how many. `out` has room for `value.len`. */
static size_t blocks_choose(struct span value, uint32_t *out)
{
    size_t start = key_shapes_prefix(value).len, count = 0;

    for (size_t at = start; at < value.len; at++) {
        struct span rest = span_skip(value, at);
        size_t public = at && ascii_is_alnum(value.data[at - 1]) ? 0 : claims_bytes(rest);

        if (public || (public = armour_bytes(rest))) {
            count += choose_between(value, start, at, out + count);
            start = at + public;
            at = start - 1;
        }
    }
    return count + choose_between(value, start, value.len, out + count);
}

static void index_pattern(struct replacer *replacer, size_t index)
{
    struct pattern *pattern = &replacer->patterns[index];
    size_t bit = hash_bit(replacer, pattern->hash);

    replacer->maybe[bit / 64] |= 1ULL << bit % 64;
    pattern->next = replacer->buckets[bit / 64];
    replacer->buckets[bit / 64] = (uint32_t)index + 1;
}

static int resize_index(struct replacer *replacer, int bucket_bits)
{
    AUTO_FREE uint64_t *maybe = calloc((size_t)1 << bucket_bits, sizeof(*maybe));
    AUTO_FREE uint32_t *buckets = calloc((size_t)1 << bucket_bits, sizeof(*buckets));

    if (!maybe || !buckets)
        return -ENOMEM;
    free(replacer->maybe);
    free(replacer->buckets);
    replacer->maybe = TAKE(maybe);
    replacer->buckets = TAKE(buckets);
    replacer->bucket_bits = bucket_bits;
    for (size_t i = 0; i < replacer->pattern_count; i++)
        index_pattern(replacer, i);
    return 0;
}

struct replacer *replacer_new(void)
{
    AUTO_FREE struct replacer *replacer = calloc(1, sizeof(*replacer));

    if (!replacer || random_fill(replacer->keys, sizeof(replacer->keys)) < 0 ||
        resize_index(replacer, FIRST_BUCKET_BITS) < 0)
        return NULL;
    replacer->keys[0] |= 1;
    replacer->keys[1] |= 1;
    replacer->shortest = SIZE_MAX;
    for (int byte = 0; byte < 128; byte++)
        if (class_of((char)byte) & (CLASS_WORD | CLASS_BASE64 | CLASS_TOKEN))
            replacer->in_token[byte] = IN_TOKEN;
    return TAKE(replacer);
}

void replacer_free(struct replacer *replacer)
{
    if (!replacer)
        return;
    for (size_t i = 0; i < replacer->storage_count; i++)
        secret_free(replacer->storage[i]);
    free(replacer->storage);
    free(replacer->forms);
    free(replacer->patterns);
    free(replacer->maybe);
    free(replacer->buckets);
    free(replacer);
}

bool replacer_keeps_length(const struct replacer *replacer)
{
    return !replacer->changes_length;
}

/* Marks the bytes of `text` as token bytes by whole classes, so that what is held back does not reveal them. */
static uint8_t widen_alphabet(struct replacer *replacer, struct span text)
{
    unsigned classes = CLASS_WORD;

    for (size_t i = 0; i < text.len; i++)
        classes |= class_of(text.data[i]);
    for (int byte = 0; classes >= CLASS_PUNCTUATION && byte < 256; byte++)
        if (class_of((char)byte) & classes && (byte || span_has(text, '\0')))
            replacer->in_token[byte] = IN_TOKEN;
    return (uint8_t)classes;
}

/* Notes a value's line lengths, so that a stream holds back such lines. The first line may follow other text. */
static void note_lines(struct replacer *replacer, struct span value)
{
    for (size_t at = 0, start = 0; at + 1 < value.len; at++) {
        if (!is_line_end(value.data[at]))
            continue;
        if (at > start)
            replacer->line_lengths |= (start ? 1ULL : ~0ULL) << MIN(at - start, 63);
        else if (at && !span_starts(span_skip(value, at - 1), "\r\n"))
            replacer->has_blank_line = true;
        start = at + 1;
    }
}

/* Adds a pattern of the newest form. Each length of window takes a pass over the text, so there are few lengths. */
static int add_pattern(struct replacer *replacer, struct pattern pattern)
{
    const struct form *form = &replacer->forms[replacer->form_count - 1];
    struct pattern *slot;

    if ((replacer->pattern_count >> replacer->bucket_bits && resize_index(replacer, replacer->bucket_bits + 1) < 0) ||
        !(slot = APPEND(replacer->patterns, replacer->pattern_count)))
        return -ENOMEM;
    pattern.form = (uint32_t)replacer->form_count - 1;
    pattern.window = (uint8_t)(pattern.len >= WINDOW_BYTES ? WINDOW_BYTES : MIN(pattern.len, KEY_SHAPES_MIN_BYTES));
    pattern.hash = hash_window(replacer, form->from.data + pattern.hashed_at, pattern.window);
    *slot = pattern;
    index_pattern(replacer, replacer->pattern_count - 1);
    replacer->windows |= 1U << pattern.window;
    replacer->shortest = MIN(replacer->shortest, pattern.len);
    return 0;
}

/* The digits of a form that depend on the block at `offset` alone. */
static struct pattern block_in(const struct form *form, size_t offset)
{
    size_t start = (8 * offset + form->digit_bits - 1 - form->lead_bits) / form->digit_bits;
    size_t end = (8 * (offset + BLOCK_BYTES) - form->lead_bits) / form->digit_bits;

    return (struct pattern){
        .start = (uint32_t)start, .len = (uint32_t)(end - start), .hashed_at = (uint32_t)start, .is_block = true
    };
}

/* The whole form is hashed at a random block, or the time of a near miss would reveal what follows a prefix. */
static int add_patterns(struct replacer *replacer, const uint32_t *blocks, size_t block_count, bool finds_pieces)
{
    const struct form *form = &replacer->forms[replacer->form_count - 1];
    struct pattern whole = { .len = (uint32_t)form->from.len };
    int r = 0;

    if (form->digit_bits && block_count)
        whole.hashed_at = block_in(form, blocks[0]).start;
    for (size_t i = 0; form->digit_bits && finds_pieces && i < block_count && r == 0; i++)
        r = add_pattern(replacer, block_in(form, blocks[i]));
    /* Add 2 for the base64 digit at each edge. A block and its reach lie within this length. */
    replacer->longest = MAX(replacer->longest, form->from.len + 2);
    return r < 0 ? r : add_pattern(replacer, whole);
}

/* Adds the digits that depend on `value` alone when it starts `offset` bytes into a group. Returns how many. */
static size_t write_base64(struct buf *out, struct span value, size_t offset, struct form *form)
{
    AUTO_BUF struct buf shifted = { 0 };
    AUTO_BUF struct buf digits = { 0 };
    size_t first = (8 * offset + 5) / 6, end = 8 * (offset + value.len) / 6, tail_bits = 8 * (offset + value.len) % 6;

    buf_add(&shifted, span_make("\0\0", offset));
    buf_add(&shifted, value);
    base64_encode(&digits, buf_span(&shifted));
    out->failed |= shifted.failed || digits.failed;
    if (out->failed || end < first)
        return 0;

    const char *text = buf_string(&digits);
    for (size_t i = first; i < end; i++)
        buf_add_char(out, base64_digit((unsigned)base64_value(text[i]), form->url_alphabet));
    if (offset)
        form->lead = (struct edge){ offset == 1 ? 0x0f : 0x03, (uint8_t)base64_value(text[first - 1]) };
    form->lead_bits = (uint8_t)(6 * first - 8 * offset);
    form->tail.bits = tail_bits ? (uint8_t)base64_value(text[end]) : 0;
    form->tail.mask |= (uint8_t)(0x3f << (6 - tail_bits) & 0x3f);
    return end - first;
}

static void draft_base64(struct form_draft *draft, struct span from, struct span to, size_t offset, bool url_alphabet)
{
    struct form form = { .digit_bits = 6, .classes = CLASS_BASE64, .url_alphabet = url_alphabet };
    size_t start = buf_len(&draft->bytes);

    /* `from` is written before `to`, so that the edges end up with the replacement's bits. */
    form.from.len = write_base64(&draft->bytes, from, offset, &form);
    struct span digits = span_skip(buf_span(&draft->bytes), start);
    if (form.from.len < MIN_DIGITS || (url_alphabet && span_until(digits, "-_").len == digits.len)) {
        buf_truncate(&draft->bytes, start);
        return;
    }
    form.to.len = write_base64(&draft->bytes, to, offset, &form);
    draft->forms[draft->count++] = form;
}

static void draft_hex(struct form_draft *draft, struct span from, struct span to, const char *digits)
{
    if (2 * from.len < MIN_DIGITS)
        return;
    for (size_t i = 0; i < from.len + to.len; i++) {
        uint8_t byte = (uint8_t)(i < from.len ? from.data[i] : to.data[i - from.len]);

        buf_add(&draft->bytes, span_make((char[]){ digits[byte >> 4], digits[byte & 0x0f] }, 2));
    }
    draft->forms[draft->count++] = (struct form){ .from.len = 2 * from.len, .to.len = 2 * to.len, .digit_bits = 4 };
}

/* Only for text beyond ASCII: a search leaves NULs out, which turns ASCII in UTF-16 into the plain form. */
static void draft_utf16(struct form_draft *draft, struct span from, struct span to, bool big_endian)
{
    size_t start = buf_len(&draft->bytes), len = 1;
    bool is_ascii = true;

    for (uint32_t point; from.len && (len = utf8_decode(from, &point)); from = span_skip(from, len)) {
        uint32_t units = point < 0x10000 ? point : (0xd7c0 + (point >> 10)) << 16 | 0xdc00 | (point & 0x3ff);

        is_ascii &= len == 1;
        for (unsigned i = 0; i < 4; i++) {
            char byte = (char)(units >> (24 - 8 * (big_endian ? i : i ^ 1)));

            if (byte)
                buf_add_char(&draft->bytes, byte);
        }
    }
    if (is_ascii || len == 0 || draft->bytes.failed) {
        buf_truncate(&draft->bytes, start);
        return;
    }
    draft->forms[draft->count++] = (struct form){ .from.len = buf_len(&draft->bytes) - start, .to.len = to.len };
    buf_add(&draft->bytes, to);
}

static void draft_encodings(struct form_draft *draft, struct span from, struct span to)
{
    for (size_t kind = 0; kind < 6; kind++)
        draft_base64(draft, from, to, kind / 2, kind % 2);
    draft_hex(draft, from, to, "0123456789abcdef");
    draft_hex(draft, from, to, "0123456789ABCDEF");
    draft_utf16(draft, from, to, false);
    draft_utf16(draft, from, to, true);
}

enum extent {
    PLAIN_ONLY,
    ALL_FORMS,
    ALL_FORMS_AND_PIECES,
};

static int add(struct replacer *replacer, struct span from, struct span to, enum extent extent)
{
    struct form_draft draft = { .forms = { { .from.len = from.len, .to.len = to.len, .digit_bits = 8 } }, .count = 1 };

    if (from.len == 0)
        return -EINVAL;
    buf_add(&draft.bytes, from);
    buf_add(&draft.bytes, to);
    if (extent != PLAIN_ONLY)
        draft_encodings(&draft, from, to);

    AUTO_FREE uint32_t *blocks = reallocarray(NULL, from.len, sizeof(*blocks));
    struct secret **storage = APPEND(replacer->storage, replacer->storage_count);
    int r = !blocks || !storage || draft.bytes.failed ? -ENOMEM : secret_new(buf_span(&draft.bytes), storage);

    buf_free(&draft.bytes);
    if (r < 0)
        return r;

    struct reader reader = reader_of(secret_expose(*storage));
    size_t block_count = extent == PLAIN_ONLY ? 0 : blocks_choose(from, blocks);
    for (size_t i = 0; i < draft.count && r == 0; i++) {
        struct form *form = APPEND(replacer->forms, replacer->form_count);

        if (!form)
            return -ENOMEM;
        *form = draft.forms[i];
        form->from = wire_get_bytes(&reader, form->from.len);
        form->to = wire_get_bytes(&reader, form->to.len);
        form->classes |= widen_alphabet(replacer, form->from);
        r = add_patterns(replacer, blocks, block_count, extent == ALL_FORMS_AND_PIECES);
    }
    note_lines(replacer, from);
    replacer->changes_length |= from.len != to.len;
    return r;
}

int replacer_add(struct replacer *replacer, struct span from, struct span to)
{
    return add(replacer, from, to, PLAIN_ONLY);
}

int replacer_add_all_forms(struct replacer *replacer, struct span from, struct span to)
{
    struct span bare = key_shapes_bare(from);
    int r = 0;

    if (bare.len < KEY_SHAPES_MIN_BYTES)
        bare = span_trim(from).len ? span_trim(from) : from;
    /* A line end before the value may have been passed on already. */
    while (from.len > bare.len && is_line_end(from.data[0]))
        from = span_skip(from, 1);
    replacer->unescapes = true;
    replacer->has_space |= span_has(bare, ' ');
    for (const char *byte = "&#;\r\n"; *byte; byte++)
        replacer->in_token[(uint8_t)*byte] = IN_TOKEN;
    if (replacer->in_token[0] == NOT_IN_TOKEN)
        replacer->in_token[0] = IN_TOKEN_UNLESS_REPEATED;
    /* A value with reserved bytes may appear escaped, and is then longer than its replacement. */
    for (size_t i = 0; i < from.len; i++)
        replacer->changes_length |= !percent_is_unreserved(from.data[i]);
    if (bare.len < from.len)
        r = add(replacer, from, to, ALL_FORMS);
    return r < 0 ? r : add(replacer, bare, to, ALL_FORMS_AND_PIECES);
}

void replacer_swap(struct replacer *a, struct replacer *b)
{
    struct replacer held = *a;

    *a = *b;
    *b = held;
}
