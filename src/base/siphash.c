#include "base/siphash.h"

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static void mix(uint64_t v[4], int rounds)
{
    while (rounds--) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[2] += v[1];
        v[0] = rotate(v[0], 32) + v[3];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

static void absorb(uint64_t v[4], struct span bytes, uint64_t word)
{
    for (size_t i = 0; i < bytes.len; i++)
        word |= (uint64_t)(uint8_t)bytes.data[i] << 8 * i;
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

uint64_t siphash(const struct siphash_key *key, struct span text)
{
    uint64_t v[4] = { key->low ^ 0x736f6d6570736575, key->high ^ 0x646f72616e646f6d, key->low ^ 0x6c7967656e657261,
                      key->high ^ 0x7465646279746573 };
    uint64_t length_word = (uint64_t)text.len << 56;

    for (; text.len >= sizeof(uint64_t); text = span_skip(text, sizeof(uint64_t)))
        absorb(v, span_head(text, sizeof(uint64_t)), 0);
    absorb(v, text, length_word);
    v[2] ^= 0xff;
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
