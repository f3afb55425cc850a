#include "gateway/scrub/replacer.h"

#include "base/encoding.h"
#include "base/text.h"
#include "credential/random_blocks.h"
#include "gateway/scrub/patterns.h"

/* The value itself, three offsets in two alphabets of base64, two cases of hex, and two byte orders of UTF-16. */
#define MAX_FORMS 11
/* Fewer digits than this would turn up in any base64 or hex by chance. */
#define MIN_DIGITS 5
#define FIRST_BUCKET_BITS 9
/* A long token starts with a version and a key's id, as do its issuer's other tokens, which must stay as they are. */
#define LONG_LOAN_BYTES 128
#define LOAN_HEADER_MAX_BYTES 256

/* The forms of one value, as they are made. */
struct form_draft {
    struct form forms[MAX_FORMS]; /* only the lengths of their spans are set */
    size_t count;
    struct buf bytes; /* each form's `from`, and then its `to` */
};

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

void replacer_chain(struct replacer *replacer, const struct replacer *also)
{
    replacer->also = also;
}

bool replacer_keeps_length(const struct replacer *replacer)
{
    while (replacer && !replacer->changes_length)
        replacer = replacer->also;
    return !replacer;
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
    char window[WINDOW_BYTES];

    if ((replacer->pattern_count >> replacer->bucket_bits && resize_index(replacer, replacer->bucket_bits + 1) < 0) ||
        !(slot = APPEND(replacer->patterns, replacer->pattern_count)))
        return -ENOMEM;
    pattern.form = (uint32_t)replacer->form_count - 1;
    pattern.window = (uint8_t)(pattern.len >= WINDOW_BYTES ? WINDOW_BYTES : MIN(pattern.len, KEY_SHAPES_MIN_BYTES));
    for (size_t i = 0; i < pattern.window; i++)
        window[i] = form_byte(form, pattern.hashed_at + i);
    pattern.hash = hash_window(replacer, window, pattern.window);
    explicit_bzero(window, sizeof(window));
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
    size_t end = (8 * (offset + RANDOM_BLOCK_BYTES) - form->lead_bits) / form->digit_bits;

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

static void draft_hex(struct form_draft *draft, struct span from, struct span to, bool upper_case)
{
    const char *digits = upper_case ? "0123456789ABCDEF" : "0123456789abcdef";

    if (2 * from.len < MIN_DIGITS)
        return;
    for (size_t i = 0; i < from.len + to.len; i++) {
        uint8_t byte = (uint8_t)(i < from.len ? from.data[i] : to.data[i - from.len]);

        buf_add(&draft->bytes, span_make((char[]){ digits[byte >> 4], digits[byte & 0x0f] }, 2));
    }
    draft->forms[draft->count++] =
        (struct form){ .from.len = 2 * from.len, .to.len = 2 * to.len, .digit_bits = 4, .upper_case = upper_case };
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
    draft_hex(draft, from, to, false);
    draft_hex(draft, from, to, true);
    draft_utf16(draft, from, to, false);
    draft_utf16(draft, from, to, true);
}

enum extent {
    PLAIN_ONLY,
    ALL_FORMS,
    ALL_FORMS_AND_PIECES,
};

static void draft_forms(struct form_draft *draft, struct span from, struct span to, enum extent extent)
{
    *draft =
        (struct form_draft){ .forms = { { .from.len = from.len, .to.len = to.len, .digit_bits = 8 } }, .count = 1 };
    buf_add(&draft->bytes, from);
    buf_add(&draft->bytes, to);
    if (extent != PLAIN_ONLY)
        draft_encodings(draft, from, to);
}

/* `from` and `bytes` are in the place where they stay. `bytes` are the draft's, but of a loan only each form's `to`. */
static int add_forms(struct replacer *replacer, const struct form_draft *draft, struct span from, struct reader bytes,
                     enum extent extent, uint32_t loan)
{
    AUTO_FREE uint32_t *blocks = reallocarray(NULL, from.len, sizeof(*blocks));
    int r = 0;

    if (!blocks)
        return -ENOMEM;

    size_t block_count = extent == PLAIN_ONLY ? 0 : random_blocks_choose(from, blocks), first = 0;
    while (loan && from.len >= LONG_LOAN_BYTES && first + 1 < block_count &&
           blocks[first] < MIN(from.len / 4, LOAN_HEADER_MAX_BYTES))
        first++;
    for (size_t i = 0; i < draft->count && r == 0; i++) {
        struct form *form = APPEND(replacer->forms, replacer->form_count);

        if (!form)
            return -ENOMEM;
        *form = draft->forms[i];
        form->loan = loan;
        form->from.data = loan ? from.data : wire_get_bytes(&bytes, form->from.len).data;
        form->to = wire_get_bytes(&bytes, form->to.len);
        form->classes |= loan && i ? CLASS_WORD : widen_alphabet(replacer, form->from);
        r = add_patterns(replacer, blocks + first, block_count - first, extent == ALL_FORMS_AND_PIECES);
    }
    note_lines(replacer, from);
    return r;
}

static int add(struct replacer *replacer, struct span from, struct span to, enum extent extent)
{
    struct form_draft draft;

    if (from.len == 0)
        return -EINVAL;
    draft_forms(&draft, from, to, extent);

    struct secret **storage = APPEND(replacer->storage, replacer->storage_count);
    int r = !storage || draft.bytes.failed ? -ENOMEM : secret_new(buf_span(&draft.bytes), storage);

    buf_free(&draft.bytes);
    replacer->changes_length |= from.len != to.len;
    if (r < 0)
        return r;

    struct span bytes = secret_expose(*storage);
    return add_forms(replacer, &draft, span_head(bytes, from.len), reader_of(bytes), extent, 0);
}

static void expect_escapes(struct replacer *replacer, struct span value)
{
    replacer->unescapes = true;
    replacer->has_space |= span_has(value, ' ');
    for (const char *byte = "&#;\r\n"; *byte; byte++)
        replacer->in_token[(uint8_t)*byte] = IN_TOKEN;
    if (replacer->in_token[0] == NOT_IN_TOKEN)
        replacer->in_token[0] = IN_TOKEN_UNLESS_REPEATED;
}

int replacer_add(struct replacer *replacer, struct span from, struct span to)
{
    return add(replacer, from, to, PLAIN_ONLY);
}

static int add_with_bare(struct replacer *replacer, struct span from, struct span to, enum extent extent)
{
    struct span bare = key_shapes_bare(from);
    int r = 0;

    if (bare.len < KEY_SHAPES_MIN_BYTES)
        bare = span_trim(from).len ? span_trim(from) : from;
    /* A line end before the value may have been passed on already. */
    while (from.len > bare.len && is_line_end(from.data[0]))
        from = span_skip(from, 1);
    expect_escapes(replacer, bare);
    /* A value with reserved bytes may appear escaped, and is then longer than its replacement. */
    for (size_t i = 0; i < from.len; i++)
        replacer->changes_length |= !percent_is_unreserved(from.data[i]);
    if (bare.len < from.len)
        r = add(replacer, from, to, ALL_FORMS);
    return r < 0 ? r : add(replacer, bare, to, extent);
}

int replacer_add_all_forms(struct replacer *replacer, struct span from, struct span to)
{
    return add_with_bare(replacer, from, to, ALL_FORMS_AND_PIECES);
}

int replacer_add_whole_forms(struct replacer *replacer, struct span from, struct span to)
{
    return add_with_bare(replacer, from, to, ALL_FORMS);
}

void replacer_swap(struct replacer *a, struct replacer *b)
{
    struct replacer held = *a;

    *a = *b;
    *b = held;
}

/* A spelling is the count of the forms, the forms, and each form's `to`. */
void replacer_spell(struct span from, struct span to, struct buf *spelling)
{
    struct form_draft draft;

    draft_forms(&draft, from, to, ALL_FORMS_AND_PIECES);
    /* form_byte() cannot make those in UTF-16, which come last. */
    while (!draft.forms[draft.count - 1].digit_bits)
        draft.count--;
    wire_put_u8(spelling, (uint8_t)draft.count);
    buf_add(spelling, span_make(draft.forms, draft.count * sizeof(struct form)));

    struct reader reader = reader_of(buf_span(&draft.bytes));
    for (size_t i = 0; i < draft.count; i++) {
        wire_get_bytes(&reader, draft.forms[i].from.len);
        buf_add(spelling, wire_get_bytes(&reader, draft.forms[i].to.len));
    }
    spelling->failed |= draft.bytes.failed;
    buf_free(&draft.bytes);
}

int replacer_lend(struct replacer *replacer, struct span from, struct span spelling)
{
    struct reader reader = reader_of(spelling);
    struct form_draft draft = { .count = wire_get_u8(&reader) };
    struct span forms = wire_get_bytes(&reader, draft.count * sizeof(struct form));

    if (replacer->last_loan == UINT32_MAX - 1)
        return -ENOSPC;
    memcpy(draft.forms, forms.data, forms.len);
    expect_escapes(replacer, from);
    return add_forms(replacer, &draft, from, reader, ALL_FORMS_AND_PIECES, ++replacer->last_loan);
}

/* Drops the forms that were taken back, with their patterns, which are in the forms' order. */
static void compact(struct replacer *replacer)
{
    size_t form_count = 0, pattern_count = 0, next = 0;

    memset(replacer->maybe, 0, sizeof(*replacer->maybe) << replacer->bucket_bits);
    memset(replacer->buckets, 0, sizeof(*replacer->buckets) << replacer->bucket_bits);
    for (size_t i = 0; i < replacer->form_count; i++) {
        bool stays = replacer->forms[i].from.len;

        for (; next < replacer->pattern_count && replacer->patterns[next].form == i; next++) {
            if (!stays)
                continue;
            replacer->patterns[pattern_count] = replacer->patterns[next];
            replacer->patterns[pattern_count].form = (uint32_t)form_count;
            index_pattern(replacer, pattern_count++);
        }
        if (stays)
            replacer->forms[form_count++] = replacer->forms[i];
    }
    replacer->form_count = form_count;
    replacer->pattern_count = pattern_count;
    replacer->taken_back_count = 0;
}

void replacer_take_back(struct replacer *replacer, struct span from)
{
    FOR_EACH (struct form, form, replacer->forms, replacer->form_count) {
        if (!form->from.len || (uintptr_t)form->from.data - (uintptr_t)from.data >= from.len)
            continue;
        form->from = form->to = SPAN("");
        replacer->taken_back_count++;
    }
    if (replacer->taken_back_count > replacer->form_count / 2)
        compact(replacer);
}
