#include "credential/minted/fields.h"

#include "base/encoding.h"

#define CDATA_START "<![CDATA["

static struct span without_mark(struct span text)
{
    span_eat(&text, BYTE_ORDER_MARK);
    return span_trim(text);
}

enum field_syntax fields_guess_syntax(struct span text)
{
    text = without_mark(text);
    if (span_starts(text, "{") || span_starts(text, "["))
        return FIELDS_IN_JSON;
    return span_starts(text, "<") ? FIELDS_IN_XML : FIELDS_IN_FORM;
}

struct field_reader fields_begin(struct span text, enum field_syntax syntax)
{
    return (struct field_reader){ syntax, { .rest = without_mark(text) } };
}

struct field_name field_name_of(struct span key, enum field_syntax syntax)
{
    struct field_name name = { 0 };

    for (size_t len = 0; key.len;) {
        int point = syntax == FIELDS_IN_JSON ? json_peek_unit(key) : syntax == FIELDS_IN_FORM ? percent_peek(key) : -1;
        char byte = (char)(point < 0 ? key.data[0] : point < 0x80 ? point : '?');

        key = span_skip(key, point < 0 ? 1 : syntax == FIELDS_IN_JSON ? strlen("\\uXXXX") : strlen("%XX"));
        if (byte == '_' || byte == '-')
            continue;
        if (len == FIELD_NAME_MAX_BYTES || !ascii_is_alnum(byte))
            return (struct field_name){ 0 };
        name.text[len++] = ascii_lower(byte);
    }
    return name;
}

static int next_in_json(struct json_scanner *scanner, struct named_field *out)
{
    struct json_token token;
    int r;

    while ((r = json_scan_next(scanner, &token)) == 1 && !token.key.len)
        continue;
    if (r == 1)
        *out = (struct named_field){ field_name_of(token.key, FIELDS_IN_JSON), token.text,
                                     token.type == JSON_TOKEN_STRING, token.depth == 1 };
    return r;
}

static int next_in_form(struct span *rest, struct named_field *out)
{
    if (rest->len == 0)
        return 0;

    struct span value = span_next(rest, '&'), key = span_next(&value, '=');
    *out = (struct named_field){ field_name_of(key, FIELDS_IN_FORM), value, true, true };
    return 1;
}

static int next_in_xml(struct json_scanner *scanner, struct named_field *out)
{
    struct span *rest = &scanner->rest, tag, value;

    while (span_cut(rest, SPAN("<"), NULL)) {
        if (!span_cut(rest, SPAN(">"), &tag))
            return -EINVAL;
        scanner->depth -= span_starts(tag, "/") && scanner->depth;
        if (tag.len == 0 || ascii_in(tag.data[0], "/?!") || span_ends(tag, "/"))
            continue;
        scanner->depth++;
        if (!span_eat(rest, CDATA_START))
            value = span_take_until(rest, "<");
        else if (!span_cut(rest, SPAN("]]>"), &value))
            return -EINVAL;
        if (!span_starts(*rest, "</"))
            continue;
        tag = span_until(tag, " \t\r\n");
        *out = (struct named_field){ field_name_of(span_take_last(&tag, ':'), FIELDS_IN_XML), span_trim(value), true,
                                     scanner->depth <= 2 };
        return 1;
    }
    return 0;
}

int fields_next(struct field_reader *reader, struct named_field *out)
{
    if (reader->syntax == FIELDS_IN_JSON)
        return next_in_json(&reader->scanner, out);
    return reader->syntax == FIELDS_IN_XML ? next_in_xml(&reader->scanner, out)
                                           : next_in_form(&reader->scanner.rest, out);
}

/* The ASCII byte that an entity's name stands for, or 0. */
static char read_entity(struct span name)
{
    /* Each name follows the byte that it stands for. */
    static const char *const entities[] = { "&amp", "<lt", ">gt", "\"quot", "'apos" };
    uint64_t point = 0;

    for (size_t i = 0; i < COUNT(entities); i++)
        if (span_is(name, entities[i] + 1))
            return entities[i][0];
    if (span_eat(&name, "#x")) {
        for (; name.len && ascii_hex(name.data[0]) >= 0 && point < 0x80; name = span_skip(name, 1))
            point = point * 16 + (unsigned)ascii_hex(name.data[0]);
        return (char)(name.len == 0 && point < 0x80 ? point : 0);
    }
    return (char)(span_eat(&name, "#") && span_to_number(name, 0x7f, &point) ? point : 0);
}

static void unescape_xml(struct buf *out, struct span text)
{
    for (struct span before; span_cut(&text, SPAN("&"), &before);) {
        struct span name = span_word(text, "#");
        char byte = read_entity(name);
        bool is_entity = byte && span_starts(span_skip(text, name.len), ";");

        buf_add(out, before);
        buf_add_char(out, (char)(is_entity ? byte : '&'));
        text = span_skip(text, is_entity ? name.len + 1 : 0);
    }
    buf_add(out, text);
}

/* A "+" in a form stays: no token has a space, and some servers do not escape base64. */
void field_unescape(struct buf *out, struct span value, enum field_syntax syntax)
{
    (syntax == FIELDS_IN_JSON ? json_unescape : syntax == FIELDS_IN_XML ? unescape_xml : percent_decode)(out, value);
}
