#include "credential/random_blocks.h"

#include "base/encoding.h"
#include "spec/key_shapes.h"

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

    for (size_t at = start; at + RANDOM_BLOCK_BYTES <= end;) {
        struct span block = span_make(value.data + at, RANDOM_BLOCK_BYTES);

        is_seeking = !is_random(block, is_amid_random) || (is_seeking && starts_with_word(block));
        if (!is_seeking)
            out[count++] = (uint32_t)at;
        at = is_seeking || at + RANDOM_BLOCK_BYTES == end ? at + 1
                                                          : MIN(at + stride_after(block), end - RANDOM_BLOCK_BYTES);
    }
    return count;
}

/* Whether 16 digits of base64 stand for text, or for tags and lengths: what every key of one kind starts with. */
static bool is_key_header(struct span digits)
{
    AUTO_BUF struct buf bytes = { 0 };
    size_t small = 0, high = 0;

    if (digits.len < RANDOM_BLOCK_BYTES || !base64_decode(&bytes, digits))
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
        struct span digits = span_head(rest, RANDOM_BLOCK_BYTES);

        digits = span_head(rest, RANDOM_BLOCK_BYTES + span_has(digits, '\r') + (size_t)span_has(digits, '\n'));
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

size_t random_blocks_choose(struct span value, uint32_t *out)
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
