#define ZLIB_CONST
#include "workspace/review/binary_patch.h"

#include <inttypes.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>
#include <zlib.h>

#define LINE_BYTES 52
#define DEFLATED_BYTES (1024 * (size_t)LINE_BYTES)

struct blob_hasher {
    bool is_sha256;
    SHA1_CTX sha1;
    SHA2_CTX sha256;
};

static int hash(void *context, struct span bytes)
{
    struct blob_hasher *hasher = context;

    if (hasher->is_sha256)
        SHA256Update(&hasher->sha256, (const uint8_t *)bytes.data, bytes.len);
    else
        SHA1Update(&hasher->sha1, (const uint8_t *)bytes.data, bytes.len);
    return 0;
}

/* `out` holds SHA256_DIGEST_STRING_LENGTH bytes. */
static int name_blob(struct patched_file file, bool is_sha256, char *out)
{
    struct blob_hasher hasher = { .is_sha256 = is_sha256 };
    char head[32];

    if (!file.stamp) {
        sprintf(out, "%0*d", 2 * (is_sha256 ? SHA256_DIGEST_LENGTH : SHA1_DIGEST_LENGTH), 0);
        return 0;
    }
    SHA1Init(&hasher.sha1);
    SHA256Init(&hasher.sha256);
    hash(&hasher, span_make(head, (size_t)snprintf(head, sizeof(head), "blob %" PRIu64, file.stamp->size) + 1));

    int r = content_stream(file.root_fd, file.path, file.stamp, hash, &hasher);
    if (is_sha256)
        SHA256End(&hasher.sha256, out);
    else
        SHA1End(&hasher.sha1, out);
    return r;
}

/* A letter for the length, and five digits for each four bytes. */
static void add_line(struct buf *out, struct span bytes)
{
    static const char digits[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    char line[1 + LINE_BYTES / 4 * 5 + 1];
    size_t len = 0;

    line[len++] = (char)(bytes.len <= 26 ? 'A' + bytes.len - 1 : 'a' + bytes.len - 27);
    for (; bytes.len; bytes = span_skip(bytes, 4), len += 5) {
        uint32_t group = 0;

        for (size_t i = 0; i < 4; i++)
            group = group << 8 | (i < bytes.len ? (uint8_t)bytes.data[i] : 0U);
        for (size_t i = 5; i--; group /= 85)
            line[len + i] = digits[group % 85];
    }
    line[len++] = '\n';
    buf_add(out, span_make(line, len));
}

struct patch_encoder {
    z_stream stream;
    struct buf deflated, text;
    content_taker *write;
    void *context;
};

static void encoder_free(struct patch_encoder *encoder)
{
    deflateEnd(&encoder->stream);
    buf_free(&encoder->deflated);
    buf_free(&encoder->text);
}

/* Only the last line may be short. */
static int write_lines(struct patch_encoder *encoder, bool is_last)
{
    while (buf_len(&encoder->deflated) >= (is_last ? 1 : LINE_BYTES)) {
        struct span bytes = span_head(buf_span(&encoder->deflated), LINE_BYTES);

        add_line(&encoder->text, bytes);
        buf_consume(&encoder->deflated, bytes.len);
    }
    buf_add_string(&encoder->text, is_last ? "\n" : "");

    int r = encoder->text.failed ? -ENOMEM : encoder->write(encoder->context, buf_span(&encoder->text));
    buf_clear(&encoder->text);
    return r;
}

/* No bytes end the stream. */
static int encode(void *context, struct span bytes)
{
    struct patch_encoder *encoder = context;
    z_stream *stream = &encoder->stream;
    int r, status;

    stream->next_in = (const Bytef *)bytes.data;
    stream->avail_in = (uInt)bytes.len;
    do {
        if (!(stream->next_out = (Bytef *)buf_reserve(&encoder->deflated, DEFLATED_BYTES)))
            return -ENOMEM;
        stream->avail_out = DEFLATED_BYTES;
        status = deflate(stream, bytes.len ? Z_NO_FLUSH : Z_FINISH);
        buf_commit(&encoder->deflated, DEFLATED_BYTES - stream->avail_out);
        r = write_lines(encoder, status == Z_STREAM_END);
    } while (r == 0 && status == Z_OK && (stream->avail_in || !bytes.len));
    return r;
}

int binary_patch_write(struct patched_file before, struct patched_file after, bool is_sha256, content_taker *write,
                       void *context)
{
    AUTO(encoder_free) struct patch_encoder encoder = { .write = write, .context = context };
    char old_name[SHA256_DIGEST_STRING_LENGTH], new_name[SHA256_DIGEST_STRING_LENGTH];
    int r;

    if ((r = name_blob(before, is_sha256, old_name)) < 0 || (r = name_blob(after, is_sha256, new_name)) < 0 ||
        strcmp(old_name, new_name) == 0)
        return r;
    if (deflateInit(&encoder.stream, Z_BEST_SPEED) != Z_OK)
        return -ENOMEM;
    buf_printf(&encoder.text, "index %s..%s\nGIT binary patch\nliteral %" PRIu64 "\n", old_name, new_name,
               after.stamp ? after.stamp->size : 0);
    if (after.stamp)
        r = content_stream(after.root_fd, after.path, after.stamp, encode, &encoder);
    return r < 0 ? r : encode(&encoder, SPAN(""));
}
