/* Each entry has a whole hash and a path that fits, and takes up room in the file. */
#include "fuzz.h"
#include "workspace/git/index.h"
#include "workspace/git/vet_index.h"

#include <limits.h>

#define ENTRY_MIN_BYTES 62

static void fuzz(struct span input)
{
    AUTO(git_index_free) struct git_index index;
    size_t hash_len = take_byte(&input) & 1 ? 32 : 20, count = 0;

    vet_index_is_harmless("/nonexistent", input);
    git_index_begin(&index, input, hash_len);
    while (git_index_next(&index)) {
        REQUIRE(index.hash.len == hash_len && ++count <= input.len / ENTRY_MIN_BYTES);
        REQUIRE(strlen(buf_string(&index.path)) == buf_len(&index.path) && buf_len(&index.path) < PATH_MAX);
    }
}
