#include "credential/placeholder.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "credential/kind.h"
#include "spec/key_shapes.h"
#include "store/state.h"

#include <stdio.h>
#include <sys/file.h>

/* 95 bits: no text contains a placeholder by chance. */
#define RANDOM_MIN_BYTES 16
#define PART_DIGITS 32
#define MARK KEY_SHAPES_PLACEHOLDER_MARK

int placeholder_make(const struct secret *secret, char **out)
{
    return placeholder_make_like(secret_expose(secret), out);
}

int placeholder_make_like(struct span value, char **out)
{
    struct span prefix = key_shapes_prefix(value);
    size_t len = value.len;
    AUTO_BUF struct buf text = { 0 };

    if (len < prefix.len + RANDOM_MIN_BYTES)
        while (len < prefix.len + strlen(MARK) + RANDOM_MIN_BYTES)
            len += 3;
    buf_add(&text, prefix);
    if (len >= prefix.len + strlen(MARK) + RANDOM_MIN_BYTES)
        buf_add_string(&text, MARK);
    while (buf_len(&text) < len && !text.failed) {
        uint8_t bytes[64];
        int r = random_fill(bytes, sizeof(bytes));

        if (r < 0)
            return r;
        for (size_t i = 0; i < sizeof(bytes) && buf_len(&text) < len; i++)
            if (bytes[i] % 64 < 62)
                buf_add_char(&text, base64_digit(bytes[i], false));
    }
    *out = buf_take_string(&text);
    return *out ? 0 : -ENOMEM;
}

void placeholder_add_for_part(struct buf *out, const struct spec_secret *secret, const char *name, struct span value)
{
    uint64_t hash = span_hash(SPAN_HASH_START, span_of(name));

    buf_add(out, key_shapes_prefix(value));
    buf_add_string(out, MARK);
    for (int i = 0; i < PART_DIGITS; i++) {
        hash = span_hash(hash, span_of(secret->placeholder));
        buf_add_char(out, base64_digit((uint8_t)((hash >> 32) % 62), false));
    }
}

bool placeholder_is_valid(struct span text)
{
    return span_is_word(text, "-._~") && text.len >= RANDOM_MIN_BYTES && text.len <= SECRET_MAX_BYTES;
}

/* Takes the placeholder that is stored beside the --home volume, or stores the new one if there is none. */
static int keep_with_home(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO_BUF struct buf kept = { 0 };
    char path[PATH_MAX];
    int r = state_placeholders(spec, spec_get(spec, OPTION_HOME), path, error);

    if (r < 0)
        return r;
    if (!path_join(path, path, span_of(secret->name)))
        return error_set(error, -ENAMETOOLONG, "use %s", path);

    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return error_set(error, -errno, "open %s", path);
    if ((r = fd_read_all(fd, &kept, SECRET_MAX_BYTES + 1)) < 0)
        return error_set(error, r, "read %s", path);

    /* The line end marks a record that was written whole. */
    struct span line = span_until(buf_span(&kept), "\n");
    if (line.len < buf_len(&kept) && placeholder_is_valid(line)) {
        free(secret->placeholder);
        secret->placeholder = span_dup(line);
        return secret->placeholder ? 0 : error_memory(error);
    }
    if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0 || dprintf(fd, "%s\n", secret->placeholder) < 0)
        return error_set(error, -errno, "write %s", path);
    return 0;
}

int placeholder_assign(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    if (!secret_stays_outside(secret) || secret->placeholder)
        return 0;

    const struct credential_kind *kind = credential_kind_of(secret);
    int r = kind->make_placeholder ? kind->make_placeholder(secret->value, &secret->placeholder)
                                   : placeholder_make_like(SPAN(""), &secret->placeholder);

    if (r < 0)
        return error_set(error, r, "make a placeholder");
    return spec_get(spec, OPTION_HOME) && !spec_is_on(spec, OPTION_DRY_RUN) ? keep_with_home(spec, secret, error) : 0;
}
