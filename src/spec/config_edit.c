#include "spec/config_edit.h"

#include "base/json_writer.h"
#include "base/text.h"
#include "spec/config.h"

#include <yaml.h>

/* The addition of items to one key. */
struct edit {
    struct buf *text;
    enum option_id id;
    const struct strv *items;
    const char *comment;
    yaml_document_t document; /* of the text as it was */
};

/* libyaml counts characters, and the text has bytes. */
static size_t offset_of(const struct edit *edit, yaml_mark_t mark)
{
    struct span text = buf_span(edit->text), rest = text;
    uint32_t code_point;

    for (size_t line = 0; line < mark.line; line++)
        span_next(&rest, '\n');
    for (size_t column = 0; column < mark.column && rest.len; column++)
        rest = span_skip(rest, MAX(utf8_decode(rest, &code_point), 1));
    return text.len - rest.len;
}

/* The text ends with a line end, so there always is a next line. */
static size_t next_line_after(const struct edit *edit, yaml_mark_t mark)
{
    size_t at = offset_of(edit, mark);

    return mark.column == 0 ? at : at + span_until(span_skip(buf_span(edit->text), at), "\n").len + 1;
}

static void insert(struct edit *edit, size_t at, struct buf *more)
{
    struct buf joined = { .failed = edit->text->failed || more->failed };

    buf_add(&joined, span_head(buf_span(edit->text), at));
    buf_add(&joined, buf_span(more));
    buf_add(&joined, span_skip(buf_span(edit->text), at));
    buf_free(edit->text);
    *edit->text = joined;
    buf_clear(more);
}

static void add_lines(const struct edit *edit, size_t column, struct buf *out)
{
    if (edit->comment)
        buf_printf(out, "%*s# %s\n", (int)column, "", edit->comment);
    for (size_t i = 0; i < edit->items->count; i++) {
        buf_printf(out, "%*s- ", (int)column, "");
        text_add_quoted(out, span_of(edit->items->items[i]));
        buf_add_char(out, '\n');
    }
}

static void add_inline(const struct edit *edit, struct buf *out)
{
    struct json_writer json = json_continue(out, false);

    for (size_t i = 0; i < edit->items->count; i++)
        json_add_string(&json, NULL, edit->items->items[i]);
}

static const yaml_node_t *node_at(struct edit *edit, int index)
{
    return yaml_document_get_node(&edit->document, index);
}

static bool is_flow(const yaml_node_t *map)
{
    return map->data.mapping.style == YAML_FLOW_MAPPING_STYLE;
}

/* `map` is NULL if the file has nothing but comments. */
static void add_key(struct edit *edit, const yaml_node_t *map)
{
    const struct hushbox_option *option = &option_table[edit->id];
    bool is_list = option->flags & HUSHBOX_OPTION_LIST;
    size_t column = map ? map->start_mark.column : 0;
    AUTO_BUF struct buf more = { 0 };

    if (map && is_flow(map)) {
        const yaml_node_pair_t *end = map->data.mapping.pairs.top;
        bool is_empty = end == map->data.mapping.pairs.start;
        struct json_writer json = json_continue(&more, !is_empty);

        if (is_list)
            json_add_strv(&json, option->name, edit->items);
        else
            json_add_string(&json, option->name, edit->items->items[0]);
        insert(edit,
               is_empty ? offset_of(edit, map->start_mark) + 1
                        : offset_of(edit, node_at(edit, end[-1].value)->end_mark),
               &more);
        return;
    }
    buf_printf(&more, "%*s%s:%s%s\n", (int)column, "", option->name, is_list ? "" : " ",
               is_list ? "" : edit->items->items[0]);
    if (is_list)
        add_lines(edit, column + 2, &more);
    insert(edit, map ? offset_of(edit, map->end_mark) : buf_len(edit->text), &more);
}

static void extend_list(struct edit *edit, const yaml_node_t *list)
{
    const yaml_node_item_t *end = list->data.sequence.items.top;
    const yaml_node_t *last = end > list->data.sequence.items.start ? node_at(edit, end[-1]) : NULL;
    AUTO_BUF struct buf more = { 0 };

    if (last && list->data.sequence.style != YAML_FLOW_SEQUENCE_STYLE) {
        add_lines(edit, list->start_mark.column, &more);
        insert(edit, next_line_after(edit, last->end_mark), &more);
        return;
    }
    buf_add_string(&more, last ? ", " : "");
    add_inline(edit, &more);
    insert(edit, last ? offset_of(edit, last->end_mark) : offset_of(edit, list->start_mark) + 1, &more);
}

/* Turns a single value, or none, into a list. Inserts at the later offset first, so the earlier one stays valid. */
static void make_list(struct edit *edit, const yaml_node_t *map, const yaml_node_t *value)
{
    size_t start = offset_of(edit, value->start_mark), end = offset_of(edit, value->end_mark);
    size_t column = map->start_mark.column + 2;
    AUTO_BUF struct buf more = { 0 };

    if (is_flow(map)) {
        buf_add_string(&more, start < end ? ", " : "");
        add_inline(edit, &more);
        buf_add_char(&more, ']');
        insert(edit, end, &more);
        buf_add_char(&more, '[');
    } else {
        add_lines(edit, column, &more);
        insert(edit, next_line_after(edit, value->end_mark), &more);
        if (start < end)
            buf_printf(&more, "\n%*s- ", (int)column, "");
    }
    insert(edit, start, &more);
}

static bool is_key_of(const yaml_node_t *key, enum option_id id)
{
    struct span name = span_of(option_table[id].name);
    bool is_same = key->type == YAML_SCALAR_NODE && key->data.scalar.length == name.len;

    for (size_t i = 0; is_same && i < name.len; i++)
        is_same = name.data[i] == (key->data.scalar.value[i] == '_' ? '-' : (char)key->data.scalar.value[i]);
    return is_same;
}

static void place(struct edit *edit)
{
    const yaml_node_t *map = yaml_document_get_root_node(&edit->document), *value = NULL;

    if (!map || map->type != YAML_MAPPING_NODE) {
        add_key(edit, NULL);
        return;
    }
    for (const yaml_node_pair_t *pair = map->data.mapping.pairs.start; pair < map->data.mapping.pairs.top; pair++)
        if (is_key_of(node_at(edit, pair->key), edit->id))
            value = node_at(edit, pair->value);
    if (!value)
        add_key(edit, map);
    else if (value->type == YAML_SEQUENCE_NODE)
        extend_list(edit, value);
    else
        make_list(edit, map, value);
}

/* If the text does not load, nothing is added, and the final comparison refuses the edit. */
static void apply(struct edit *edit)
{
    yaml_parser_t parser;

    if (!yaml_parser_initialize(&parser)) {
        edit->text->failed = true;
        return;
    }
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_string(edit->text), buf_len(edit->text));

    bool is_loaded = yaml_parser_load(&parser, &edit->document);
    edit->text->failed |= parser.error == YAML_MEMORY_ERROR;
    yaml_parser_delete(&parser);
    if (is_loaded) {
        place(edit);
        yaml_document_delete(&edit->document);
    }
}

static int parse(struct span bytes, const struct strv *caller, struct spec *out, struct error *error)
{
    return strv_add_all(&out->caller, caller) < 0 ? error_memory(error) : config_parse(bytes, "/", out, error);
}

static bool are_equal(const struct strv *a, const struct strv *b)
{
    bool is_same = a->count == b->count;

    for (size_t i = 0; is_same && i < a->count; i++)
        is_same = strcmp(a->items[i], b->items[i]) == 0;
    return is_same;
}

static int compare(struct span bytes, const struct spec *wanted, struct error *error)
{
    AUTO_SPEC struct spec result = { 0 };
    int r = parse(bytes, &wanted->caller, &result, NULL);
    bool is_same = r == 0 && are_equal(&result.command, &wanted->command);

    if (r == -ENOMEM)
        return error_memory(error);
    if (bytes.len > CONFIG_MAX_BYTES)
        return error_refuse(error, "it would be longer than 1 MiB");
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        is_same = is_same && are_equal(&result.options[id], &wanted->options[id]);
    return is_same ? 0
                   : error_refuse(error, "it is laid out in a way that cannot be added to, as with an alias or a null");
}

static void encode_like(struct span original, struct span text, struct buf *out)
{
    bool has_crlf = span_contains(original, SPAN("\r\n"));

    buf_add_string(out, span_starts(original, BYTE_ORDER_MARK) ? BYTE_ORDER_MARK : "");
    while (text.len) {
        buf_add(out, span_next(&text, '\n'));
        buf_add_string(out, has_crlf ? "\r\n" : "\n");
    }
}

int config_edit_add(struct span bytes, const struct strv *caller, const struct strv additions[OPTION_COUNT],
                    const char *comment, struct buf *out, struct error *error)
{
    AUTO_SPEC struct spec wanted = { 0 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf edited = { 0 };
    bool has_new = false;
    int r = parse(bytes, caller, &wanted, error);

    if (r < 0)
        return r;
    text_decode_file(bytes, &text);
    if (buf_len(&text) && !span_ends(buf_span(&text), "\n"))
        buf_add_char(&text, '\n');
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_STRV struct strv items = { 0 };
        /* A switch that the file already sets is left as it is. */
        bool is_open = (option_table[id].flags & HUSHBOX_OPTION_LIST) || wanted.options[id].count == 0;

        for (size_t i = 0; is_open && i < additions[id].count; i++) {
            const char *item = additions[id].items[i];

            if (!strv_has(&wanted.options[id], item) &&
                (strv_add(&items, span_of(item)) < 0 || strv_add(&wanted.options[id], span_of(item)) < 0))
                return error_memory(error);
        }
        if (items.count)
            apply(&(struct edit){ &text, id, &items, comment });
        has_new |= items.count > 0;
    }
    if (has_new)
        encode_like(bytes, buf_span(&text), &edited);
    if (text.failed || edited.failed)
        return error_memory(error);
    if (has_new && (r = compare(buf_span(&edited), &wanted, error)) < 0)
        return r;
    buf_add(out, has_new ? buf_span(&edited) : bytes);
    return out->failed ? error_memory(error) : 0;
}
