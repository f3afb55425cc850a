/* The inside of a replacer: replacer.c builds it, and text_search.c searches with it. */
#pragma once

#include "base/encoding.h"
#include "base/secret.h"
#include "gateway/scrub/replacer.h"
#include "spec/key_shapes.h"

/* How much of a pattern is hashed, unless it is shorter. */
#define WINDOW_BYTES 16
/* How many bytes on each side of a matched block are replaced with it. More than lie between two blocks. */
#define REACH_BYTES 16

/* At most, a guest can learn which of these classes a value's bytes fall in. */
enum byte_class {
    CLASS_WORD = 1 << 0, /* letters, digits, "-" and "_" */
    CLASS_BASE64 = 1 << 1,
    CLASS_TOKEN = 1 << 2, /* the other bytes common in tokens: . ~ = % and backslash */
    CLASS_PUNCTUATION = 1 << 3,
    CLASS_SPACE = 1 << 4,
    CLASS_CONTROL = 1 << 5,
    CLASS_HIGH = 1 << 6,
};

/* In base64, the digit at either end of a value also carries bits of its neighbour. */
struct edge {
    uint8_t mask; /* the value's share of that digit; 0 if there is no such digit */
    uint8_t bits; /* the digit as the replacement alone would write it */
};

/* One way to write a value, and its replacement written likewise. */
struct form {
    struct span from, to; /* in one of the replacer's secrets, or lent. Empty once taken back. See form_byte() */
    uint32_t loan;        /* 0 for the replacer's own; higher for each later loan */
    struct edge lead, tail;
    uint8_t digit_bits; /* how much of the value each byte of `from` carries; 0 if that varies */
    uint8_t lead_bits;  /* how many bits of the value precede `from` */
    uint8_t classes;
    bool url_alphabet, upper_case; /* of base64, and of hex */
};

/* A byte of `from`. In every form of a loan, `from.data` is the plain value, so that only that takes locked memory. */
static inline char form_byte(const struct form *form, size_t at)
{
    if (!form->loan || form->digit_bits == 8)
        return form->from.data[at];

    size_t first_bit = form->lead_bits + at * form->digit_bits, end_bit = first_bit % 8 + form->digit_bits;
    const uint8_t *bytes = (const uint8_t *)form->from.data + first_bit / 8;
    unsigned bits = (unsigned)(bytes[0] << 8 | (end_bit > 8 ? bytes[1] : 0)) >> (16 - end_bit);

    if (form->digit_bits == 6)
        return base64_digit(bits & 0x3f, form->url_alphabet);
    return (form->upper_case ? "0123456789ABCDEF" : "0123456789abcdef")[bits & 0x0f];
}

/* What is searched for: all of a form, or one block of it. */
struct pattern {
    uint64_t hash;
    uint32_t next; /* the next pattern in the bucket: its index plus one, or 0 */
    uint32_t form;
    uint32_t start, len, hashed_at; /* within `from` */
    uint8_t window;
    bool is_block;
};

/* Whether a byte can be part of some form of some value. A bitwise AND of memberships gives the lowest. */
enum membership {
    NOT_IN_TOKEN = 0,
    IN_TOKEN_UNLESS_REPEATED = 1, /* NUL, so that UTF-16 is searched and zeros are not */
    IN_TOKEN = 3,
};

struct replacer {
    const struct replacer *also; /* see replacer_chain() */
    struct secret **storage;
    size_t storage_count;
    struct form *forms;
    size_t form_count, taken_back_count;
    uint32_t last_loan;
    struct pattern *patterns;
    size_t pattern_count;
    uint32_t windows; /* a bit for each length that is hashed */

    uint64_t keys[2];
    /* Indexed by a hash's top bits. `maybe` is sparse, so that a byte's cost does not grow with the patterns. */
    uint64_t *maybe;   /* 64 bits for each bucket */
    uint32_t *buckets; /* a pattern's index plus one, or 0 */
    int bucket_bits;

    uint8_t in_token[256];
    size_t shortest;
    size_t longest;        /* the most bytes, once unescaped, on which one replacement can depend */
    uint64_t line_lengths; /* a bit for each length of line after which a value goes on; the last for longer ones too */
    bool unescapes, has_space, has_blank_line, changes_length;
};

static inline enum byte_class class_of(char byte)
{
    if (ascii_is_alnum(byte) || byte == '-' || byte == '_')
        return CLASS_WORD;
    if (byte == '+' || byte == '/')
        return CLASS_BASE64;
    if (byte & 0x80)
        return CLASS_HIGH;
    if (byte <= ' ' || byte == 0x7f)
        return byte == ' ' ? CLASS_SPACE : CLASS_CONTROL;
    return ascii_in(byte, ".~=%\\") ? CLASS_TOKEN : CLASS_PUNCTUATION;
}

static inline bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r';
}

static inline bool is_in_token(const struct replacer *replacer, struct span text, size_t at)
{
    uint8_t membership = replacer->in_token[(uint8_t)text.data[at]];

    return membership == IN_TOKEN || (membership && (at == 0 || text.data[at - 1] != text.data[at]));
}

static inline uint64_t hash_window(const struct replacer *replacer, const char *bytes, size_t window)
{
    uint64_t low = 0, high = 0;

    memcpy(&low, bytes, MIN(window, sizeof(low)));
    if (window > sizeof(low))
        memcpy(&high, bytes + sizeof(low), window - sizeof(low));
    return low * replacer->keys[0] + high * replacer->keys[1];
}

/* A hash's bit in `maybe`. The bit's index over 64 is the hash's bucket. */
static inline size_t hash_bit(const struct replacer *replacer, uint64_t hash)
{
    return (size_t)(hash >> (64 - 6 - replacer->bucket_bits));
}
