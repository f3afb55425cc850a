#include "workspace/env/env_file.h"

#include "base/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"
/* How deep references may lie within the defaults of other references. */
#define NESTING_MAX 8

/* What a backslash escapes between double quotes, and the byte that each escape stands for. */
static const char escapes[] = "nrt\"\\$", meanings[] = "\n\r\t\"\\$";

static bool skip_spaces(struct span *rest)
{
    size_t before = rest->len;

    while (span_eat(rest, " ") || span_eat(rest, "\t") || span_eat(rest, NO_BREAK_SPACE))
        continue;
    return rest->len < before;
}

/* Consumes the rest of the line if it has only spaces and a comment, and returns whether it did. */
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

/* A "#" begins a comment only after a space, so that a password may hold one. */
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
    entry->name = span_take_until(rest, "= \t\n\xc2");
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

struct env_expander {
    const struct strv *known;
    struct env_expansion *spent;
    const char *escapes; /* the bytes that a backslash escapes in this value */
    struct buf *out;
};

struct env_reference {
    size_t len; /* from the "$" to the end */
    struct span name;
    char operation;      /* '-', '+', '?' or none */
    bool empty_is_unset; /* a colon precedes the operation */
    struct span operand;
};

/* The length of what precedes the brace that closes a reference; all of `text` if none does. */
static size_t find_closing_brace(struct span text)
{
    size_t depth = 1, i = 0;

    for (; i < text.len && depth <= NESTING_MAX; i++) {
        if (span_starts(span_skip(text, i), "${"))
            depth++;
        else if (text.data[i] == '}' && --depth == 0)
            return i;
    }
    return text.len;
}

/* Parses the reference that starts `text`, from its "$". False if it is malformed. */
static bool read_reference(struct span text, struct env_reference *out)
{
    struct span rest = span_skip(text, 1);
    bool has_braces = span_eat(&rest, "{");
    size_t len = span_word(rest, has_braces ? "_." : "_").len;

    *out = (struct env_reference){ 1 + len, span_head(rest, len) };
    if (!has_braces || !env_name_is_valid(out->name))
        return env_name_is_valid(out->name);
    rest = span_skip(rest, len);
    out->empty_is_unset = span_eat(&rest, ":");
    if (rest.len && ascii_in(rest.data[0], "-+?")) {
        out->operation = rest.data[0];
        rest = span_skip(rest, 1);
        out->operand = span_head(rest, find_closing_brace(rest));
        rest = span_skip(rest, out->operand.len);
    }
    out->len = text.len - rest.len + 1;
    return span_starts(rest, "}") && (out->operation || !out->empty_is_unset);
}

static bool is_affordable(const struct env_expansion *spent)
{
    return spent->references <= ENV_MAX_REFERENCES && spent->bytes <= ENV_MAX_EXPANDED_BYTES;
}

static void expand(const struct env_expander *expander, struct span text);

/* Expands the reference that starts `text`, and returns its length; 0 if it is malformed or names nothing known. */
static size_t expand_reference(const struct env_expander *expander, struct span text)
{
    char name[ENV_NAME_MAX_BYTES + 1];
    struct env_reference reference;

    expander->spent->references++;
    if (!read_reference(text, &reference) || !span_copy(reference.name, name, sizeof(name)))
        return 0;

    const char *value = strv_get(expander->known, name);
    bool is_set = value && (value[0] || !reference.empty_is_unset);
    if (reference.operation == '+' || (reference.operation == '-' && !is_set)) {
        if (is_set == (reference.operation == '+'))
            expand(expander, reference.operand);
        return reference.len;
    }
    if (!value)
        return 0;
    expander->spent->bytes += strlen(value);
    buf_add_string(expander->out, value);
    return reference.len;
}

static void expand(const struct env_expander *expander, struct span text)
{
    while (text.len && is_affordable(expander->spent)) {
        struct span plain = span_until(text, "\\$");
        size_t taken = plain.len;

        if (taken) {
            buf_add(expander->out, plain);
        } else if (text.len > 1 && text.data[0] == '\\' && ascii_in(text.data[1], expander->escapes)) {
            buf_add_char(expander->out, meanings[strchr(escapes, text.data[1]) - escapes]);
            taken = 2;
        } else if (text.data[0] != '$' || !(taken = expand_reference(expander, text))) {
            buf_add_char(expander->out, text.data[0]);
            taken = 1;
        }
        text = span_skip(text, taken);
    }
}

int env_file_expand(const struct env_entry *entry, const struct strv *known, struct env_expansion *spent,
                    struct buf *out, struct error *error)
{
    struct span written = entry->written;

    buf_clear(out);
    if (!span_has(written, '$') || ascii_in(written.data[0], "'`"))
        buf_add(out, buf_span(&entry->value));
    else if (written.data[0] == '"')
        expand(&(struct env_expander){ known, spent, escapes, out }, span_make(written.data + 1, written.len - 2));
    else
        expand(&(struct env_expander){ known, spent, "$", out }, written);
    if (!is_affordable(spent))
        return error_refuse(error,
                            "at %.*s, there are more than %d references, or they expand to more than 1 MiB; put "
                            "single quotes around values that are to stay as they are",
                            SPAN_ARG(entry->name), ENV_MAX_REFERENCES);
    return out->failed ? error_memory(error) : 0;
}

int env_file_set_all(struct span text, struct strv *entries, struct env_expansion *spent, struct error *error)
{
    AUTO_BUF struct buf value = { 0 };
    struct env_entry entry = { 0 };
    size_t offset = 0;
    int r;

    while ((r = env_file_next(text, &offset, &entry, error)) > 0 &&
           (r = env_file_expand(&entry, entries, spent, &value, error)) == 0)
        strv_set(entries, entry.name, buf_span(&value));
    buf_free(&entry.value);
    return r == 0 && entries->failed ? error_memory(error) : r;
}

void env_file_add_quoted(struct buf *out, struct span value)
{
    bool needs_quotes = span_until(value, " \t\r\n\"'`\\$#&;|<>()\xc2\xe2").len < value.len;

    buf_add_string(out, needs_quotes ? "\"" : "");
    for (size_t i = 0; i < value.len; i++) {
        if (ascii_in(value.data[i], meanings))
            buf_printf(out, "\\%c", escapes[strchr(meanings, value.data[i]) - meanings]);
        else
            buf_add_char(out, value.data[i]);
    }
    buf_add_string(out, needs_quotes ? "\"" : "");
}
