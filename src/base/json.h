/* Reading JSON whose shape cannot be trusted. Every function takes NULL, or a value of the wrong type, as empty. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

#define AUTO_JSON AUTO(json_release)

static inline void json_release(json_t **value)
{
    json_decref(*value);
}

/* An object or an array, or NULL. Jansson's account of a fault quotes the text, which may hold a login. */
static inline json_t *json_parse(struct span text)
{
    return json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, NULL);
}

/* The spans from json_span() and json_text() are NUL-terminated, and last as long as the JSON value. */
static inline struct span json_span(const json_t *value)
{
    return span_of(json_string_value(value));
}

static inline struct span json_text(const json_t *object, const char *key)
{
    return json_span(json_object_get(object, key));
}

/* Takes over `value`, which may be the NULL of a failure to make it. */
static inline int json_write(json_t *value, struct buf *out)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

    json_decref(value);
    if (!text)
        return -ENOMEM;
    buf_add_string(out, text);
    return buf_status(out);
}
