#include "base/json_writer.h"

#include "base/encoding.h"
#include "base/text.h"

#include <inttypes.h>

struct json_writer json_continue(struct buf *out, bool needs_comma)
{
    return (struct json_writer){ .out = out, .needs_comma = needs_comma, .depth = 1 };
}

/* Writes the comma and the key that precede a value, and returns the buffer for the value. */
static struct buf *begin_value(struct json_writer *json, const char *key)
{
    if (json->breaks_lines && json->depth == 1)
        buf_add_string(json->out, json->needs_comma ? ",\n  " : "\n  ");
    else if (json->needs_comma)
        buf_add_string(json->out, ", ");
    if (key) {
        text_add_quoted(json->out, span_of(key));
        buf_add_string(json->out, ": ");
    }
    json->needs_comma = true;
    return json->out;
}

static void begin_nested(struct json_writer *json, const char *key, char opener, char closer)
{
    buf_add_char(begin_value(json, key), opener);
    json->needs_comma = false;
    if (json->depth == JSON_MAX_DEPTH)
        json->out->failed = true;
    else
        json->closers[json->depth++] = closer;
}

void json_begin_object(struct json_writer *json, const char *key)
{
    begin_nested(json, key, '{', '}');
}

void json_begin_array(struct json_writer *json, const char *key)
{
    begin_nested(json, key, '[', ']');
}

void json_end(struct json_writer *json)
{
    if (json->depth == 0) {
        json->out->failed = true;
        return;
    }
    if (json->breaks_lines && json->depth == 1 && json->needs_comma)
        buf_add_char(json->out, '\n');
    buf_add_char(json->out, json->closers[--json->depth]);
    json->needs_comma = json->depth > 0;
    if (json->depth == 0)
        buf_add_char(json->out, '\n');
}

void json_add_span(struct json_writer *json, const char *key, struct span text)
{
    struct buf *out = begin_value(json, key);

    if (json->keeps_utf8) {
        buf_add_char(out, '"');
        json_escape(out, text);
        buf_add_char(out, '"');
    } else {
        text_add_quoted(out, text);
    }
}

void json_add_string(struct json_writer *json, const char *key, const char *text)
{
    if (text)
        json_add_span(json, key, span_of(text));
    else
        buf_add_string(begin_value(json, key), "null");
}

void json_add_strv(struct json_writer *json, const char *key, const struct strv *list)
{
    json->out->failed |= list->failed;
    json_begin_array(json, key);
    for (size_t i = 0; i < list->count; i++)
        json_add_string(json, NULL, list->items[i]);
    json_end(json);
}

void json_add_int(struct json_writer *json, const char *key, int64_t value)
{
    buf_printf(begin_value(json, key), "%" PRId64, value);
}

void json_add_uint(struct json_writer *json, const char *key, uint64_t value)
{
    buf_printf(begin_value(json, key), "%" PRIu64, value);
}

void json_add_bool(struct json_writer *json, const char *key, bool value)
{
    buf_add_string(begin_value(json, key), value ? "true" : "false");
}

void json_add_time(struct json_writer *json, const char *key, uint64_t wall_ms)
{
    buf_add_char(begin_value(json, key), '"');
    text_add_time(json->out, wall_ms);
    buf_add_char(json->out, '"');
}
