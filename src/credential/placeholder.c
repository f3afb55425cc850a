#include "credential/placeholder.h"

#include "base/encoding.h"
#include "spec/key_shapes.h"

/* 95 bits: no text contains a placeholder by chance. */
#define RANDOM_MIN_BYTES 16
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

bool placeholder_is_valid(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!percent_is_unreserved(text.data[i]))
            return false;
    return text.len >= RANDOM_MIN_BYTES && text.len <= SECRET_MAX_BYTES;
}
