#include "spec/config.h"

#include "base/encoding.h"
#include "base/text.h"

#include <yaml.h>

/* libyaml takes quadratic time over nested brackets, and no config goes deeper than four. */
#define CONFIG_MAX_DEPTH 16
/* libyaml is quadratic in anchors too, and an alias can repeat anything, so values are counted again as expanded. */
#define CONFIG_MAX_VALUES 20000
#define CONFIG_MAX_EXPANDED_BYTES (2 * CONFIG_MAX_BYTES)

struct config {
    yaml_document_t document;
    struct spec *spec;
    const char *base;
    struct span secret_name; /* of the secret whose map is being read */
    size_t line;             /* of the node that is being read */
    size_t value_count, expanded_bytes;
    struct error *error;
};

static const yaml_node_t *node_at(struct config *config, int index)
{
    const yaml_node_t *node = yaml_document_get_node(&config->document, index);

    config->line = node->start_mark.line + 1;
    return node;
}

static struct span scalar(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE ? span_make(node->data.scalar.value, node->data.scalar.length) : SPAN("");
}

static bool is_null(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (scalar(node).len == 0 || span_among_nocase(scalar(node), "~ null"));
}

static int count_value(struct config *config, size_t len)
{
    config->expanded_bytes += len;
    if (++config->value_count > CONFIG_MAX_VALUES || config->expanded_bytes > CONFIG_MAX_EXPANDED_BYTES)
        return error_refuse(config->error, "there are more than %d keys and values, or %zu MiB of them; use fewer",
                            CONFIG_MAX_VALUES, CONFIG_MAX_EXPANDED_BYTES / MIB);
    return 0;
}

static int set_scalar(struct config *config, enum option_id id, struct span prefix, const yaml_node_t *node)
{
    AUTO_BUF struct buf value = { 0 };

    if (node->type != YAML_SCALAR_NODE)
        return error_refuse(config->error, "'%s' takes text here, not a list or a map; put the value in quotes",
                            option_table[id].name);
    int r = count_value(config, prefix.len + scalar(node).len);
    if (r < 0)
        return r;
    buf_add(&value, prefix);
    buf_add(&value, scalar(node));
    if (value.failed)
        return error_memory(config->error);
    return spec_set(config->spec, id, buf_span(&value), config->base, config->error);
}

/* Sets an option from one value or from a list of values, with `prefix` put before each. */
static int set_each(struct config *config, enum option_id id, struct span prefix, const yaml_node_t *node)
{
    int r = 0;

    if (node->type != YAML_SEQUENCE_NODE || !(option_table[id].flags & HUSHBOX_OPTION_LIST))
        return set_scalar(config, id, prefix, node);
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top && !r;)
        r = set_scalar(config, id, prefix, node_at(config, *item++));
    return r;
}

static int set_named(struct config *config, enum option_id id, struct span name, char separator,
                     const yaml_node_t *node)
{
    AUTO_BUF struct buf prefix = { 0 };

    buf_add(&prefix, name);
    buf_add_char(&prefix, separator);
    return prefix.failed ? error_memory(config->error) : set_each(config, id, buf_span(&prefix), node);
}

typedef int pair_reader(struct config *config, struct span key, const yaml_node_t *value);

static int each_pair(struct config *config, const yaml_node_t *map, pair_reader *read_pair)
{
    int r = 0;

    if (map->type != YAML_MAPPING_NODE)
        return error_refuse(config->error, "expected 'key: value' lines here, with a space after the colon");
    for (const yaml_node_pair_t *pair = map->data.mapping.pairs.start; pair < map->data.mapping.pairs.top && !r;
         pair++) {
        const yaml_node_t *value = node_at(config, pair->value);
        struct span key = scalar(node_at(config, pair->key));

        if ((r = count_value(config, key.len)) == 0)
            r = read_pair(config, span_trim(key), value);
    }
    return r;
}

static int read_secret_field(struct config *config, struct span key, const yaml_node_t *value)
{
    struct span name = config->secret_name;

    if (span_is(key, "for"))
        return set_named(config, OPTION_SECRET, name, '@', value);
    if (span_is(key, "from"))
        return set_named(config, OPTION_SECRET_FROM, name, '=', value);
    if (span_is(key, "in"))
        return set_named(config, OPTION_SECRET_IN, name, '=', value);
    if (span_is(key, "refresh"))
        return set_named(config, OPTION_SECRET_REFRESH, name, '=', value);
    return error_refuse(config->error, "a secret has the keys 'for', 'from', 'in' and 'refresh'; its value never "
                                       "stands in a config file");
}

static int read_secret(struct config *config, struct span name, const yaml_node_t *value)
{
    size_t targets_before = config->spec->options[OPTION_SECRET].count;

    config->secret_name = name;
    /* A bare string after a secret's name may be the value and not a host, and an error about a host would echo it. */
    int r = value->type == YAML_MAPPING_NODE ? each_pair(config, value, read_secret_field) : 0;
    if (r == 0 && config->spec->options[OPTION_SECRET].count == targets_before)
        return error_refuse(config->error, "a secret needs its hosts, not a value; write NAME: {for: [HOST]}");
    return r;
}

static int read_variable(struct config *config, struct span name, const yaml_node_t *value)
{
    if (span_has(name, '=') || value->type != YAML_SCALAR_NODE)
        return error_refuse(config->error, "a variable is NAME: VALUE; put a value with brackets or braces in quotes");
    if (is_null(value))
        return spec_set(config->spec, OPTION_ENV, name, config->base, config->error);
    return set_named(config, OPTION_ENV, name, '=', value);
}

static int read_label(struct config *config, struct span key, const yaml_node_t *value)
{
    return set_named(config, OPTION_LABEL, key, '=', value);
}

static int read_command(struct config *config, const yaml_node_t *node)
{
    if (node->type != YAML_SEQUENCE_NODE || config->spec->command.count)
        return error_refuse(config->error, "'command' is one list of words, as in [python3, agent.py]");
    for (const yaml_node_item_t *item = node->data.sequence.items.start; item < node->data.sequence.items.top;) {
        const yaml_node_t *word = node_at(config, *item++);

        if (word->type != YAML_SCALAR_NODE || span_has(scalar(word), '\0'))
            return error_refuse(config->error, "each word of 'command' is text; put it in quotes");
        int r = count_value(config, scalar(word).len);
        if (r < 0)
            return r;
        if (strv_add(&config->spec->command, scalar(word)) < 0)
            return error_memory(config->error);
    }
    return 0;
}

static int read_key(struct config *config, struct span key, const yaml_node_t *value)
{
    char name[64] = "";

    for (size_t i = 0; i < MIN(key.len, sizeof(name) - 1); i++)
        name[i] = (char)(key.data[i] == '_' ? '-' : key.data[i]);
    if (strcmp(name, "command") == 0)
        return read_command(config, value);

    bool plural = span_among(span_of(name), "secrets volumes labels");
    int id = strcmp(name, "ports") == 0 ? OPTION_PUBLISH
                                        : option_find(span_make(name, strlen(name) - plural), "", config->error);
    if (id < 0)
        return id;
    if (option_traits[id].config == OPTION_IN_FLAG_ONLY)
        return error_refuse(config->error, "'%s' cannot stand in a config file; give it as --%s", name, name);
    bool is_list = option_table[id].flags & HUSHBOX_OPTION_LIST;
    if (!is_list && config->spec->options[id].count)
        return error_refuse(config->error, "'%s' is given twice; keep one", name);
    if (is_null(value))
        return is_list ? 0 : error_refuse(config->error, "'%s' has no value; give one", name);
    if (value->type == YAML_MAPPING_NODE && (id == OPTION_SECRET || id == OPTION_ENV))
        return each_pair(config, value, id == OPTION_SECRET ? read_secret : read_variable);
    if (value->type == YAML_MAPPING_NODE && id == OPTION_LABEL)
        return each_pair(config, value, read_label);
    return set_each(config, (enum option_id)id, SPAN(""), value);
}

/* Checks the depth and the size from the events alone, before libyaml builds a document from them. */
static int check_shape(yaml_parser_t *parser, struct span text, struct config *config)
{
    int depth = 0, documents = 0;

    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;

        if (!yaml_parser_parse(parser, &event)) {
            config->line = parser->error == YAML_READER_ERROR ? text_line_at(span_head(text, parser->problem_offset))
                                                              : parser->problem_mark.line + 1;
            return error_refuse(config->error,
                                "not valid YAML or JSON (%s); save it as UTF-8, indent with spaces, and "
                                "quote values that start with * or {",
                                parser->problem ? parser->problem : "out of memory");
        }
        type = event.type;
        config->line = event.start_mark.line + 1;
        yaml_event_delete(&event);
        depth += (type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT) -
                 (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        if (depth > CONFIG_MAX_DEPTH)
            return error_refuse(config->error, "nested more than %d deep; flatten it", CONFIG_MAX_DEPTH);
        if (type == YAML_DOCUMENT_START_EVENT && ++documents > 1)
            return error_refuse(config->error, "a second document starts here; keep one");
        if (count_value(config, 0) < 0)
            return -EINVAL;
    }
    config->value_count = 0;
    return 0;
}

static int load(yaml_parser_t *parser, struct span text, struct config *config)
{
    (void)text;
    if (!yaml_parser_load(parser, &config->document)) {
        config->line = parser->problem_mark.line + 1;
        return error_refuse(config->error, "not valid YAML (%s); quote values that start with * or &",
                            parser->problem ? parser->problem : "out of memory");
    }
    int r = 0;
    if (yaml_document_get_root_node(&config->document) && !is_null(node_at(config, 1)))
        r = each_pair(config, node_at(config, 1), read_key);
    yaml_document_delete(&config->document);
    return r;
}

static int run_pass(int (*pass)(yaml_parser_t *, struct span, struct config *), struct span text, struct config *config)
{
    yaml_parser_t parser;

    if (!yaml_parser_initialize(&parser))
        return error_memory(config->error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text.data, text.len);
    int r = pass(&parser, text, config);
    yaml_parser_delete(&parser);
    return r;
}

/* JSON writes a character past U+FFFF as two escapes, which libyaml refuses. */
static void join_surrogates(struct buf *text)
{
    struct buf joined = { .failed = text->failed };

    for (struct span rest = buf_span(text); rest.len;) {
        int high = json_peek_unit(rest), low = json_peek_unit(span_skip(rest, 6));
        bool is_pair = high >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10;
        size_t len = is_pair ? 12 : rest.data[0] == '\\' ? 2 : 1;

        if (is_pair)
            buf_printf(&joined, "\\U%08x", 0x10000 + (unsigned)((high & 0x3ff) << 10 | (low & 0x3ff)));
        else
            buf_add(&joined, span_head(rest, len));
        rest = span_skip(rest, len);
    }
    buf_free(text);
    *text = joined;
}

int config_parse_unlocated(struct span bytes, const char *base, struct spec *out, size_t *line, struct error *error)
{
    struct config config = { .spec = out, .base = base, .error = error };
    AUTO_BUF struct buf text = { 0 };
    int r = text_decode_file(bytes, &text);

    if (r == 0 && span_starts(span_trim(buf_span(&text)), "{"))
        join_surrogates(&text);
    if (text.failed)
        return error_memory(error);
    if (r < 0) {
        config.line = text_line_at(buf_span(&text));
        r = error_refuse(error, TEXT_NOT_DECODED);
    } else if ((r = run_pass(check_shape, buf_span(&text), &config)) == 0) {
        r = run_pass(load, buf_span(&text), &config);
    }
    *line = config.line;
    return MIN(r, 0);
}

int config_parse(struct span bytes, const char *base, struct spec *out, struct error *error)
{
    size_t line = SIZE_MAX;
    int r = config_parse_unlocated(bytes, base, out, &line, error);

    return r < 0 && line != SIZE_MAX ? error_wrap(error, r, "line %zu", line) : r;
}

bool config_opens_host_port(const char *list)
{
    AUTO_STRV struct strv texts = { 0 };
    bool opens = rule_split(span_of(list), &texts) < 0;

    for (size_t i = 0; i < texts.count && !opens; i++) {
        struct rule rule = { 0 };

        opens = rule_parse(span_of(texts.items[i]), ROLE_ALLOW, &rule, NULL) < 0 || rule.kind == RULE_HOST;
        rule_free(&rule);
    }
    return opens;
}

const char *config_needs_trust(const struct spec *config)
{
    for (size_t id = 0; id < OPTION_COUNT; id++)
        if (config->options[id].count && option_traits[id].config == OPTION_IN_TRUSTED_CONFIG)
            return option_table[id].name;
    for (size_t i = 0; i < config->options[OPTION_ENV].count; i++)
        if (!strchr(config->options[OPTION_ENV].items[i], '='))
            return "env, with a variable of yours";
    for (size_t i = 0; i < config->options[OPTION_ALLOW].count; i++)
        if (config_opens_host_port(config->options[OPTION_ALLOW].items[i]))
            return "allow, with a port of the host";
    return NULL;
}

static void swap_lists(struct strv *a, struct strv *b)
{
    struct strv held = *a;

    *a = *b;
    *b = held;
}

int config_merge(struct spec *spec, struct spec *config, struct error *error)
{
    if (spec_get(spec, OPTION_WORKSPACE))
        strv_free(&config->options[OPTION_NO_WORKSPACE]);
    if (spec_is_on(spec, OPTION_NO_WORKSPACE))
        strv_free(&config->options[OPTION_WORKSPACE]);
    if (spec->command.count == 0)
        swap_lists(&spec->command, &config->command);
    for (size_t id = 0; id < OPTION_COUNT; id++) {
        struct strv *flags = &spec->options[id];

        if (flags->count && !(option_table[id].flags & HUSHBOX_OPTION_LIST))
            continue;
        if (strv_add_all(&config->options[id], flags) < 0)
            return error_memory(error);
        swap_lists(flags, &config->options[id]);
    }
    return 0;
}
