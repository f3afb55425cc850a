#include "spec/env_file.h"

#include "base/text.h"

#define NAME_MAX_LEN 255
#define NO_BREAK_SPACE "\xc2\xa0"

bool env_name_is_valid(struct span name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!ascii_is_alpha(name.data[i]) && name.data[i] != '_' &&
            !(i && (ascii_is_digit(name.data[i]) || ascii_in(name.data[i], ".-"))))
            return false;
    return name.len && name.len <= NAME_MAX_LEN;
}

static bool skip_spaces(struct span *rest)
{
    size_t before = rest->len;

    while (span_eat(rest, " ") || span_eat(rest, "\t") || span_eat(rest, NO_BREAK_SPACE))
        continue;
    return rest->len < before;
}

/* Takes the rest of the line if it is only spaces and a comment. */
static bool skip_line_end(struct span *rest)
{
    skip_spaces(rest);
    if (rest->len && !ascii_in(rest->data[0], "#\n"))
        return false;
    span_next(rest, '\n');
    return true;
}

static bool read_quoted(struct span *rest, struct buf *value)
{
    static const char escapes[] = "nrt\"\\$", meanings[] = "\n\r\t\"\\$";
    char quote = rest->data[0];

    for (size_t i = 1; i < rest->len; i++) {
        char c = rest->data[i];

        if (c == quote) {
            *rest = span_skip(*rest, i + 1);
            return true;
        }
        if (c == '\\' && quote == '"' && i + 1 < rest->len && ascii_in(rest->data[i + 1], escapes))
            c = meanings[strchr(escapes, rest->data[++i]) - escapes];
        buf_add_char(value, c);
    }
    return false;
}

/* A "#" begins a comment only after a space, so that it can stand in a password. */
static void read_bare(struct span *rest, bool after_space, struct buf *value)
{
    struct span start = *rest;
    size_t len = 0;

    while (rest->len && rest->data[0] != '\n' && !(after_space && rest->data[0] == '#')) {
        *rest = span_skip(*rest, 1);
        len = start.len - rest->len;
        after_space = skip_spaces(rest);
    }
    buf_add(value, span_head(start, len));
    *rest = span_skip(start, len);
}

/* Returns what is wrong, or NULL. */
static const char *read_entry(struct span *rest, struct env_entry *entry)
{
    struct span after_export = *rest;

    if (span_eat(&after_export, "export") && skip_spaces(&after_export) && !span_starts(after_export, "="))
        *rest = after_export;
    entry->name = span_until(*rest, "= \t\n\xc2");
    *rest = span_skip(*rest, entry->name.len);
    if (!env_name_is_valid(entry->name))
        return "this is not NAME=VALUE; a name has letters, digits and '_', and a value of several lines needs quotes";
    skip_spaces(rest);
    entry->has_value = span_eat(rest, "=");
    if (!entry->has_value)
        return skip_line_end(rest) ? NULL : "this is not NAME=VALUE; add the '=', or make it a comment with '#'";

    bool after_space = skip_spaces(rest);
    struct span start = *rest;
    if (span_starts(start, "\xe2\x80\x9c") || span_starts(start, "\xe2\x80\x98"))
        return "the value starts with a typographic quote; use straight quotes";
    if (start.len == 0 || !ascii_in(start.data[0], "\"'`"))
        read_bare(rest, after_space, &entry->value);
    else if (!read_quoted(rest, &entry->value))
        return "a quote is never closed; close it";
    entry->written = span_head(start, start.len - rest->len);
    return skip_line_end(rest) ? NULL : "text follows the closing quote; quote the whole value";
}

int env_file_next(struct span text, size_t *offset, struct env_entry *entry, struct error *error)
{
    struct span rest = span_skip(text, *offset);

    while (rest.len && skip_line_end(&rest))
        continue;
    if (rest.len == 0)
        return 0;

    size_t start = text.len - rest.len;
    buf_clear(&entry->value);
    entry->written = span_head(rest, 0);
    const char *fault = read_entry(&rest, entry);
    if (fault)
        return error_refuse(error, "line %zu: %s", text_line_at(span_head(text, start)), fault);
    *offset = text.len - rest.len;
    return entry->value.failed ? error_memory(error) : 1;
}
