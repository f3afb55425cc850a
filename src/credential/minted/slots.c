#include "credential/minted/slots.h"

#include "base/secret.h"

static struct slot_block {
    struct secret *memory;
    uint64_t taken; /* a bit for each slot */
} * blocks;
static size_t block_count;

static uint64_t bits_for(size_t len)
{
    return UINT64_MAX >> (64 - slots_cost(len) / SLOT_BYTES);
}

static char *bytes_of(const struct slot_block *block)
{
    return (char *)secret_expose(block->memory).data;
}

static int add_block(void)
{
    static char zeros[SLOTS_VALUE_MAX_BYTES];
    struct secret *memory = NULL, *spare = NULL;
    int r = secret_new(span_make(zeros, sizeof(zeros)), &memory);

    /* Where the limit is low, some of it is left for an update of the secrets. */
    if (r == 0 && block_count)
        r = secret_new(span_make(zeros, sizeof(zeros)), &spare);
    secret_free(spare);
    if (r == 0 && !PUSH(blocks, block_count, (struct slot_block){ memory }))
        r = -ENOMEM;
    if (r < 0)
        secret_free(memory);
    return r;
}

static bool keep_in(struct slot_block *block, struct span value, struct span *out)
{
    uint64_t bits = bits_for(value.len);

    for (size_t at = 0; at + value.len <= SLOTS_VALUE_MAX_BYTES; at += SLOT_BYTES, bits <<= 1) {
        if (block->taken & bits)
            continue;
        block->taken |= bits;
        *out = span_make(memcpy(bytes_of(block) + at, value.data, value.len), value.len);
        return true;
    }
    return false;
}

int slots_keep(struct span value, struct span *out)
{
    int r = 0;

    for (size_t i = 0; i < block_count || (r = add_block()) == 0; i++)
        if (keep_in(&blocks[i], value, out))
            break;
    return r;
}

void slots_wipe(struct span kept)
{
    FOR_EACH (struct slot_block, block, blocks, block_count) {
        size_t at = (uintptr_t)kept.data - (uintptr_t)bytes_of(block);

        if (at >= SLOTS_VALUE_MAX_BYTES)
            continue;
        explicit_bzero(bytes_of(block) + at, kept.len);
        block->taken &= ~(bits_for(kept.len) << at / SLOT_BYTES);
        if (!block->taken) {
            secret_free(block->memory);
            *block = blocks[--block_count];
        }
        return;
    }
}
