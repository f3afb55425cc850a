/*
 * A search hashes one window of the text in every `stride` bytes, and each form is indexed by that many neighbouring
 * windows, so one of them is always met. The windows lie in the value's random part: a near miss takes longer than a
 * plain miss, and a guest that could predict one window could time its way to the next, a byte at a time.
 */
#include "workspace/stand_in/value_mask.h"

#include "base/encoding.h"
#include "base/secret.h"
#include "spec/key_shapes.h"
#include "spec/secret_value.h"
#include "workspace/stand_in/value_forms.h"

#define STRIDE_MAX_BYTES ((size_t)32)
/* Below this stride it pays to skip the text that has bytes of no form. */
#define STRIDE_FAST_BYTES 4
#define BUCKET_BITS_MIN 9

/* Each length takes a pass over the text. A wide form needs twice the window to be as hard to guess. */
static const size_t window_lengths[] = { KEY_SHAPES_MIN_BYTES, 16, 2 * KEY_SHAPES_MIN_BYTES - 1, 32 };

struct masked_value {
    struct secret *bytes; /* the value, and then the `from` of its forms */
    size_t len;
    char *placeholder;
    struct value_forms forms; /* without `from` */
};

struct mask_form {
    const struct value_form *shape;
    const char *from, *to;
    size_t pass, first_window;
};

struct mask_window {
    uint32_t hash; /* the low half */
    uint32_t next; /* in the bucket: an index plus one, or 0 */
    uint32_t form;
    uint32_t at; /* in the form */
};

struct window_pass {
    size_t stride; /* 0 if no form takes this pass */
    bool may_have[256];
    bool has_any_shape; /* some of its windows are neither hex nor ASCII in UTF-16 */
};

struct value_mask {
    struct masked_value *values;
    size_t value_count;
    struct mask_form *forms;
    size_t form_count, longest;
    struct window_pass passes[COUNT(window_lengths)];

    uint64_t keys[4];
    struct mask_window *windows;
    /* Indexed by a hash's top bits. `maybe` is sparse, so that a byte's cost does not grow with the values. */
    uint64_t *maybe;   /* 64 bits for each bucket */
    uint32_t *buckets; /* a window's index plus one, or 0 */
    unsigned bit_shift;
};

struct mask_match {
    size_t start;
    const struct mask_form *form;
};

struct mask_matches {
    struct mask_match *items;
    size_t count;
    bool wants_one, has_any, failed;
};

void value_mask_free(struct value_mask *mask)
{
    if (!mask)
        return;
    FOR_EACH (struct masked_value, value, mask->values, mask->value_count) {
        secret_free(value->bytes);
        free(value->placeholder);
        value_forms_free(&value->forms);
    }
    free(mask->values);
    free(mask->forms);
    free(mask->windows);
    free(mask->maybe);
    free(mask->buckets);
    free(mask);
}

/* A former value's placeholder differs from its successor's, or `apply` could not tell which value to put back. */
static void put_former(struct buf *out, const struct spec *spec, const struct spec *former, size_t index)
{
    const struct spec_secret *secret = &former->secrets[index];
    AUTO_BUF struct buf placeholder = { 0 };

    FOR_EACH (const struct spec_secret, current, spec->secrets, spec->secret_count)
        if (current->placeholder && strcmp(current->name, secret->name) == 0 && !buf_len(&placeholder))
            buf_add_string(&placeholder, current->placeholder);
    if (!buf_len(&placeholder))
        buf_printf(&placeholder, KEY_SHAPES_PLACEHOLDER_MARK "%016llx",
                   (unsigned long long)span_hash(SPAN_HASH_START, span_of(secret->name)));
    if ((out->failed |= placeholder.failed))
        return;
    /* It goes at the start of the random part and at the end, so that it survives any cut. */
    size_t len = buf_len(&placeholder), shared = key_shapes_prefix(buf_span(&placeholder)).len;
    value_forms_tell_apart(placeholder.memory, MIN(len, shared + strlen(KEY_SHAPES_PLACEHOLDER_MARK) + 4), index);
    value_forms_tell_apart(placeholder.memory, len, index);
    secret_put(out, secret->value);
    wire_put_blob(out, buf_span(&placeholder));
}

void value_mask_put(struct buf *out, const struct spec *spec, const struct spec *former)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (!secret_stays_outside(secret))
            continue;
        FOR_EACH_SOUGHT (part, secret) {
            secret_put(out, part.value);
            wire_put_blob(out, span_of(part.placeholder ? part.placeholder : KEY_SHAPES_PLACEHOLDER_MARK));
        }
    }
    for (size_t i = 0; former && i < former->secret_count; i++)
        if (secret_stays_outside(&former->secrets[i]) && former->secrets[i].value)
            put_former(out, spec, former, i);
    wire_put_blob(out, SPAN(""));
}

static inline uint64_t load(const char *bytes)
{
    uint64_t word;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

static inline uint64_t hash_window(const uint64_t *keys, const char *bytes, size_t len)
{
    uint64_t hash = load(bytes) * keys[0] + load(bytes + len - 8) * keys[1];

    return len > 16 ? hash + load(bytes + 8) * keys[2] + load(bytes + len - 16) * keys[3] : hash;
}

/* Bytes count by whole classes, so that the time of a search tells no more than which classes a value has. */
static void widen_alphabet(struct window_pass *pass, struct span text)
{
    static const char common[] = "+/-_.=%";
    bool has_other = false;

    for (size_t i = 0; i < text.len; i++) {
        if (ascii_in(text.data[i], " \n") || !text.data[i])
            pass->may_have[(uint8_t)text.data[i]] = true;
        else
            has_other |= !ascii_is_alnum(text.data[i]) && !ascii_in(text.data[i], common);
    }
    for (int byte = 1; byte < 256; byte++)
        pass->may_have[byte] |=
            ascii_is_alnum((char)byte) || ascii_in((char)byte, common) || (has_other && !ascii_in((char)byte, " \n"));
}

/* Whether eight bytes are all digits of hex, or might be ASCII in UTF-16. */
static inline bool has_wide_shape(const char *bytes)
{
    const uint64_t ones = 0x0101010101010101ULL, even = 0x00ff00ff00ff00ffULL, tops = ones * 0x80;
    uint64_t word = load(bytes), low = word & ~tops, letters = low | ones * 0x20;
    /* Adding 0x80 - N sets a byte's top bit if it is at least N. */
    uint64_t hex = ((low + ones * (0x80 - '0')) & ~(low + ones * (0x80 - '9' - 1))) |
                   ((letters + ones * (0x80 - 'a')) & ~(letters + ones * (0x80 - 'f' - 1)));

    return (hex & tops) == tops || !(word & even) != !(word & ~even);
}

/* Chooses a form's pass, and where its windows start. */
static void place_form(struct value_mask *mask, struct mask_form *form)
{
    const struct value_form *shape = form->shape;
    size_t inner_start = shape->lead_mask != 0, inner_end = shape->len - (shape->tail_mask != 0);
    size_t start = MAX(shape->random_start, inner_start), end = MIN(shape->random_end, inner_end);

    form->pass = shape->is_wide ? COUNT(window_lengths) - 1 : 1;
    while (form->pass && window_lengths[form->pass] > inner_end - inner_start)
        form->pass--;

    struct window_pass *pass = &mask->passes[form->pass];
    size_t window = window_lengths[form->pass];
    bool is_random = end >= start + window;
    size_t room = is_random ? MIN(end - start - window + 1, STRIDE_MAX_BYTES) : 1;

    form->first_window = is_random ? start : MIN(shape->random_end ? start : inner_end, inner_end - window);
    pass->stride = pass->stride ? MIN(pass->stride, room) : room;
    widen_alphabet(pass, span_make(form->from + form->first_window, window + room - 1));
    for (size_t at = 0; at + sizeof(uint64_t) < window + room; at++)
        pass->has_any_shape |= !shape->is_wide || !has_wide_shape(form->from + form->first_window + at);
    mask->longest = MAX(mask->longest, shape->len);
}

static int add_value(struct value_mask *mask, struct span bytes, struct span placeholder)
{
    struct masked_value *value = APPEND(mask->values, mask->value_count);
    AUTO_BUF struct buf all = { 0 };

    if (!value || !(value->placeholder = span_dup(placeholder)))
        return -ENOMEM;

    int r = value_forms_make(bytes, placeholder, &value->forms);
    value->len = bytes.len;
    buf_add(&all, bytes);
    buf_add(&all, buf_span(&value->forms.from));
    buf_free(&value->forms.from);
    if (r < 0 || (r = buf_status(&all)) < 0 || (r = secret_new(buf_span(&all), &value->bytes)) < 0)
        return r;
    FOR_EACH (const struct value_form, shape, value->forms.items, value->forms.count) {
        struct mask_form *form = APPEND(mask->forms, mask->form_count);

        if (!form)
            return -ENOMEM;
        form->shape = shape;
        form->from = secret_expose(value->bytes).data + value->len + shape->at;
        form->to = buf_string(&value->forms.to) + shape->at;
        place_form(mask, form);
    }
    return 0;
}

static int index_forms(struct value_mask *mask)
{
    unsigned bucket_bits = BUCKET_BITS_MIN;
    uint32_t count = 0;
    size_t total = 0;

    FOR_EACH (const struct mask_form, form, mask->forms, mask->form_count)
        total += mask->passes[form->pass].stride;
    while (total >> bucket_bits)
        bucket_bits++;
    mask->bit_shift = 64 - 6 - bucket_bits;
    mask->windows = calloc(total + 1, sizeof(*mask->windows));
    mask->maybe = calloc((size_t)1 << bucket_bits, sizeof(*mask->maybe));
    mask->buckets = calloc((size_t)1 << bucket_bits, sizeof(*mask->buckets));
    if (!mask->windows || !mask->maybe || !mask->buckets || random_fill(mask->keys, sizeof(mask->keys)) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < COUNT(mask->keys); i++)
        mask->keys[i] |= 1;
    for (uint32_t i = 0; i < mask->form_count; i++) {
        const struct mask_form *form = &mask->forms[i];

        for (size_t at = form->first_window; at < form->first_window + mask->passes[form->pass].stride; at++) {
            uint64_t hash = hash_window(mask->keys, form->from + at, window_lengths[form->pass]);
            uint64_t bit = hash >> mask->bit_shift;

            mask->maybe[bit / 64] |= 1ULL << bit % 64;
            mask->windows[count] = (struct mask_window){ (uint32_t)hash, mask->buckets[bit / 64], i, (uint32_t)at };
            mask->buckets[bit / 64] = ++count;
        }
    }
    return 0;
}

struct value_mask *value_mask_get(struct reader *reader)
{
    struct value_mask *mask = NULL;

    for (struct span value; !reader->failed && (value = wire_get_blob(reader)).len;) {
        struct span placeholder = wire_get_blob(reader);

        if (reader->failed || value.len > SECRET_MAX_BYTES || placeholder.len > 2 * SECRET_MAX_BYTES ||
            !span_is_word(placeholder, "-._~") || (!mask && !(mask = calloc(1, sizeof(*mask)))) ||
            (!value_mask_placeholder_of(mask, value).len && add_value(mask, value, placeholder) < 0))
            reader->failed = true;
    }
    if (mask && (reader->failed || index_forms(mask) < 0)) {
        reader->failed = true;
        value_mask_free(TAKE(mask));
    }
    return mask;
}

/* Takes the same time wherever the first difference is. */
static bool is_same(const char *a, const char *b, size_t len)
{
    unsigned differences = 0;

    for (size_t i = 0; i < len; i++)
        differences |= (uint8_t)(a[i] ^ b[i]);
    return differences == 0;
}

struct span value_mask_placeholder_of(const struct value_mask *mask, struct span value)
{
    for (size_t i = 0; mask && i < mask->value_count; i++)
        if (mask->values[i].len == value.len &&
            is_same(secret_expose(mask->values[i].bytes).data, value.data, value.len))
            return span_of(mask->values[i].placeholder);
    return SPAN("");
}

size_t value_mask_margin(const struct value_mask *mask)
{
    return mask ? mask->longest : 0;
}

static bool edge_matches(char digit, char expected, uint8_t share)
{
    return !share || (base64_value(digit) >= 0 && (base64_value(digit) & share) == base64_value(expected));
}

static bool form_matches(const struct mask_form *form, const char *bytes)
{
    const struct value_form *shape = form->shape;
    size_t start = shape->lead_mask != 0, last = shape->len - 1;

    return is_same(bytes + start, form->from + start, shape->len - start - (shape->tail_mask != 0)) &&
           edge_matches(bytes[0], form->from[0], shape->lead_mask) &&
           edge_matches(bytes[last], form->from[last], shape->tail_mask);
}

/* Returns whether the search is over. */
static bool try_bucket(const struct value_mask *mask, struct span text, size_t at, uint64_t hash,
                       struct mask_matches *matches)
{
    for (uint32_t next = mask->buckets[(hash >> mask->bit_shift) / 64]; next; next = mask->windows[next - 1].next) {
        const struct mask_window *window = &mask->windows[next - 1];
        struct mask_match match = { at - window->at, &mask->forms[window->form] };

        if (window->hash != (uint32_t)hash || at < window->at || match.form->shape->len > text.len - match.start ||
            !form_matches(match.form, text.data + match.start))
            continue;
        matches->has_any = true;
        if (matches->wants_one || (matches->failed = !PUSH(matches->items, matches->count, match)))
            return true;
    }
    return false;
}

/* Tries windows from `at` on that end by `end`. It is inlined so that `window` is a constant. */
static inline __attribute__((always_inline)) bool search_range(const struct value_mask *mask, struct span text,
                                                               size_t at, size_t end, size_t window, size_t stride,
                                                               struct mask_matches *matches)
{
    const uint64_t keys[] = { mask->keys[0], mask->keys[1], mask->keys[2], mask->keys[3] }, *maybe = mask->maybe;
    unsigned shift = mask->bit_shift;

    for (; at + window <= end; at += stride) {
        uint64_t hash = hash_window(keys, text.data + at, window), bit = hash >> shift;

        if (__builtin_expect(maybe[bit / 64] >> bit % 64 & 1, 0) && try_bucket(mask, text, at, hash, matches))
            return true;
    }
    return false;
}

static inline bool has_form_bytes(const struct window_pass *pass, const char *bytes, size_t len)
{
    bool has = true;

#pragma GCC unroll 16
    for (size_t i = 0; i < len; i++)
        has &= pass->may_have[(uint8_t)bytes[i]];
    return has;
}

static inline __attribute__((always_inline)) bool search_pass(const struct value_mask *mask, struct span text,
                                                              size_t index, struct mask_matches *matches)
{
    const struct window_pass *pass = &mask->passes[index];
    size_t window = window_lengths[index], block = MIN(window / 2, sizeof(uint64_t)), step = window - block + 1;
    bool goes_by_shape = block == sizeof(uint64_t) && !pass->has_any_shape;

    if (pass->stride == 0 || pass->stride >= (goes_by_shape ? step / 2 : STRIDE_FAST_BYTES))
        return pass->stride && search_range(mask, text, 0, text.len, window, pass->stride, matches);

    /* Each window covers exactly one of these blocks, and is tried only if that could be a part of a form. */
    for (size_t at = 0; at + block <= text.len; at += step) {
        if (!(goes_by_shape ? has_wide_shape(text.data + at) : has_form_bytes(pass, text.data + at, block)))
            continue;

        size_t first = (at - MIN(at, step - 1) + pass->stride - 1) / pass->stride * pass->stride;
        if (search_range(mask, text, first, MIN(at + window, text.len), window, pass->stride, matches))
            return true;
    }
    return false;
}

static void search(const struct value_mask *mask, struct span text, struct mask_matches *matches)
{
    _Static_assert(COUNT(window_lengths) == 4, "each pass is called below");
    if (mask && !search_pass(mask, text, 0, matches) && !search_pass(mask, text, 1, matches) &&
        !search_pass(mask, text, 2, matches))
        search_pass(mask, text, 3, matches);
}

bool value_mask_finds(const struct value_mask *mask, struct span bytes)
{
    struct mask_matches matches = { .wants_one = true };

    search(mask, bytes, &matches);
    return matches.has_any;
}

static int compare_starts(const void *a, const void *b)
{
    const struct mask_match *x = a, *y = b;

    return (x->start > y->start) - (x->start < y->start);
}

/* The order in which matches are written. Where they overlap, the longest shows, and then the first. */
static int compare_ranks(const void *a, const void *b)
{
    const struct mask_match *x = a, *y = b;

    if (x->form->shape->len != y->form->shape->len)
        return x->form->shape->len < y->form->shape->len ? -1 : 1;
    return x->start != y->start ? compare_starts(y, x) : (x->form < y->form) - (x->form > y->form);
}

static char mix_edge(char digit, char placeholders, uint8_t share)
{
    if (!share)
        return placeholders;
    return base64_digit((unsigned)((base64_value(digit) & ~share) | (base64_value(placeholders) & share)),
                        ascii_in(digit, "-_"));
}

static void write_match(char *bytes, const struct mask_match *match)
{
    const struct mask_form *form = match->form;
    size_t last = form->shape->len - 1;

    bytes += match->start;
    bytes[0] = mix_edge(bytes[0], form->to[0], form->shape->lead_mask);
    memcpy(bytes + 1, form->to + 1, last - 1);
    bytes[last] = mix_edge(bytes[last], form->to[last], form->shape->tail_mask);
}

int value_mask_apply(const struct value_mask *mask, char *bytes, size_t len, uint64_t offset, struct value_swaps *swaps)
{
    struct mask_matches matches = { 0 };
    int r = 0;

    /* All are found before any is written, as values may overlap. Those that do make one swap. */
    search(mask, span_make(bytes, len), &matches);
    SORT(matches.items, matches.count, compare_starts);
    for (size_t first = 0, next; first < matches.count; first = next) {
        size_t start = matches.items[first].start, end = start + 1;

        for (next = first; next < matches.count && matches.items[next].start < end; next++)
            end = MAX(end, matches.items[next].start + matches.items[next].form->shape->len);
        qsort(matches.items + first, next - first, sizeof(*matches.items), compare_ranks);
        for (size_t i = first; i < next; i++)
            write_match(bytes, &matches.items[i]);

        struct span written = span_make(bytes + start, end - start);
        if (swaps && r == 0 && !value_swaps_has(swaps, written))
            r = value_swaps_add(swaps, written, offset + start, written.len);
    }
    free(matches.items);
    return matches.failed || r < 0 ? -ENOMEM : matches.has_any;
}
