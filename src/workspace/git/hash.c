#include "workspace/git/hash.h"

#include <sha1.h>
#include <sha2.h>
#include <stdio.h>

const char *git_type_name(enum git_type type)
{
    return type == GIT_COMMIT ? "commit" : type == GIT_TREE ? "tree" : type == GIT_BLOB ? "blob" : "tag";
}

struct git_hash git_hash_from_bytes(struct span bytes)
{
    struct git_hash hash = { 0 };

    if (bytes.len == GIT_SHA1_BYTES || bytes.len == GIT_SHA256_BYTES) {
        hash.len = (uint8_t)bytes.len;
        memcpy(hash.bytes, bytes.data, bytes.len);
    }
    return hash;
}

struct git_hash git_hash_from_hex(struct span digits)
{
    uint8_t bytes[GIT_SHA256_BYTES];

    if (digits.len % 2 || digits.len > 2 * sizeof(bytes))
        return (struct git_hash){ 0 };
    for (size_t i = 0; i < digits.len; i += 2) {
        int high = ascii_hex(digits.data[i]), low = ascii_hex(digits.data[i + 1]);

        if (high < 0 || low < 0)
            return (struct git_hash){ 0 };
        bytes[i / 2] = (uint8_t)(high << 4 | low);
    }
    return git_hash_from_bytes(span_make(bytes, digits.len / 2));
}

struct git_hash git_hash_object(enum git_type type, struct span content, size_t hash_len)
{
    struct git_hash hash = { .len = hash_len == GIT_SHA256_BYTES ? GIT_SHA256_BYTES : GIT_SHA1_BYTES };
    char header[32];
    size_t header_len = (size_t)snprintf(header, sizeof(header), "%s %zu", git_type_name(type), content.len) + 1;

    if (hash.len == GIT_SHA1_BYTES) {
        SHA1_CTX context;

        SHA1Init(&context);
        SHA1Update(&context, (const uint8_t *)header, header_len);
        if (content.len)
            SHA1Update(&context, (const uint8_t *)content.data, content.len);
        SHA1Final(hash.bytes, &context);
    } else {
        SHA2_CTX context;

        SHA256Init(&context);
        SHA256Update(&context, (const uint8_t *)header, header_len);
        if (content.len)
            SHA256Update(&context, (const uint8_t *)content.data, content.len);
        SHA256Final(hash.bytes, &context);
    }
    return hash;
}
