#include "workspace/git/config.h"

#include "workspace/shortage.h"

#include <fnmatch.h>

/* Limits for each file with its includes, which also end a loop. With one total, a guest could crowd others out. */
#define GIT_CONFIG_MAX_FILES 32
#define GIT_CONFIG_MAX_ENTRIES 20000

static char take(struct span *rest)
{
    char c = (char)(rest->len ? rest->data[0] : '\n');

    *rest = span_skip(*rest, 1);
    return c;
}

/* Returns whether git would accept the header. */
static bool read_section(struct git_config_parser *parser)
{
    struct span rest = parser->rest, name = span_word(rest, "-.");
    bool quoted = false;

    rest = span_skip(rest, name.len);
    if (span_eat_all(&rest, " \t\r").len && !span_starts(rest, "\""))
        name.len = 0;
    else if (rest.data != name.data + name.len)
        for (take(&rest); rest.len && !ascii_in(rest.data[0], "\n") && (quoted = take(&rest) != '"');)
            rest = span_skip(rest, rest.data[-1] == '\\' && !span_starts(rest, "\n"));

    bool is_valid = name.len && !quoted && span_starts(rest, "]");
    quoted = false;
    buf_clear(&parser->section);
    for (char c; (c = take(&parser->rest)) != '\n' && (quoted || c != ']');) {
        if (c == '"' && (quoted = !quoted))
            buf_add_char(&parser->section, '.');
        else if (c != '"' && quoted)
            buf_add_char(&parser->section, (char)(c == '\\' ? take(&parser->rest) : c));
        else if (!ascii_in(c, "\" \t\r"))
            buf_add_char(&parser->section, ascii_lower(c));
    }
    return is_valid;
}

/* Stops before a comment or the line's end. Returns whether git would accept the value. */
static bool read_value(struct git_config_parser *parser)
{
    bool quoted = false, is_valid = true;
    size_t solid = 0; /* the length without trailing spaces */

    span_eat_all(&parser->rest, " \t");
    parser->written_value = span_head(parser->rest, 0);
    while (parser->rest.len && !ascii_in(parser->rest.data[0], quoted ? "\n" : "\n#;")) {
        char c = take(&parser->rest);

        if (!quoted && ascii_in(c, " \t\r")) {
            if (buf_len(&parser->value))
                buf_add_char(&parser->value, ' ');
            continue;
        }
        if (c == '"') {
            quoted = !quoted;
        } else if (c != '\\') {
            buf_add_char(&parser->value, c);
        } else if (!span_eat(&parser->rest, "\n") && !span_eat(&parser->rest, "\r\n")) {
            c = take(&parser->rest);
            is_valid &= ascii_in(c, "ntb\\\"");
            buf_add_char(&parser->value, (char)(c == 'n' ? '\n' : c == 't' ? '\t' : c == 'b' ? '\b' : c));
        }
        solid = buf_len(&parser->value);
        parser->written_value.len = (size_t)(parser->rest.data - parser->written_value.data);
    }
    buf_truncate(&parser->value, solid);
    return is_valid && !quoted;
}

static bool read_entry(struct git_config_parser *parser)
{
    buf_clear(&parser->key);
    buf_clear(&parser->value);
    buf_printf(&parser->key, "%.1024s.", buf_string(&parser->section));
    while (parser->rest.len && (ascii_is_alnum(parser->rest.data[0]) || parser->rest.data[0] == '-'))
        buf_add_char(&parser->key, ascii_lower(take(&parser->rest)));
    span_eat_all(&parser->rest, " \t");
    parser->has_value = span_eat(&parser->rest, "=");

    bool is_at_end = !parser->rest.len || span_starts(parser->rest, "\n") || span_starts(parser->rest, "\r\n");
    return read_value(parser) && (parser->has_value || is_at_end);
}

enum git_config_item git_config_step(struct git_config_parser *parser)
{
    enum git_config_item item = GIT_CONFIG_COMMENT;

    if (!parser->written.data)
        span_eat(&parser->rest, BYTE_ORDER_MARK);
    span_eat_all(&parser->rest, " \t\r\n");
    parser->written = parser->rest;
    if (parser->rest.len == 0)
        return GIT_CONFIG_END;
    if (ascii_is_alpha(parser->rest.data[0])) {
        item = GIT_CONFIG_ENTRY;
        parser->is_malformed = !read_entry(parser);
    } else if (span_eat(&parser->rest, "[")) {
        item = GIT_CONFIG_SECTION;
        parser->is_malformed = !read_section(parser);
    } else {
        parser->is_malformed = !ascii_in(parser->rest.data[0], "#;");
        span_next(&parser->rest, '\n');
    }
    parser->written = span_trim(span_head(parser->written, parser->written.len - parser->rest.len));
    parser->is_malformed |= span_has(parser->written, '\0');
    return item;
}

bool git_config_next(struct git_config_parser *parser)
{
    enum git_config_item item;

    while ((item = git_config_step(parser)) != GIT_CONFIG_END && item != GIT_CONFIG_ENTRY)
        continue;
    return item == GIT_CONFIG_ENTRY;
}

void git_config_parser_free(struct git_config_parser *parser)
{
    buf_free(&parser->section);
    buf_free(&parser->key);
    buf_free(&parser->value);
}

void git_config_add_quoted(struct buf *out, const char *value)
{
    buf_add_char(out, '"');
    for (; *value; value++) {
        if (ascii_in(*value, "\"\\\n"))
            buf_add_char(out, '\\');
        buf_add_char(out, (char)(*value == '\n' ? 'n' : *value));
    }
    buf_add_char(out, '"');
}

bool git_config_path(const struct git_config *config, const char *value, const char *base, char *out)
{
    struct span path = span_of(value);

    if (span_eat(&path, "~/"))
        base = config->home;
    return path.len && path_join(out, base, path);
}

static bool is_included(struct git_config *config, struct span key)
{
    AUTO_BUF struct buf pattern = { 0 };

    if (span_is(key, "include.path"))
        return true;
    if (!span_eat(&key, "includeif.") || !span_ends(key, ".path"))
        return false;
    if (!config->git_dir)
        return true;
    key.len -= strlen(".path");
    bool any_case = span_eat(&key, "gitdir/i:");
    if (!any_case && !span_eat(&key, "gitdir:"))
        return false;
    if (span_eat(&key, "~"))
        buf_add_string(&pattern, config->home);
    buf_printf(&pattern, "%s%.*s%s", span_starts(key, "/") ? "" : "*/", SPAN_ARG(key), span_ends(key, "/") ? "*" : "");
    shortage_note_failed(&config->shortage, pattern.failed);
    return fnmatch(buf_string(&pattern), config->git_dir, any_case ? FNM_CASEFOLD : 0) == 0;
}

static void load(struct git_config *config, const char *path, size_t max_files, size_t max_entries)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char folder[PATH_MAX], included[PATH_MAX];

    if (config->files.count >= max_files ||
        !shortage_note(&config->shortage, strv_add(&config->files, span_of(path))) ||
        !shortage_note(&config->shortage, file_read(AT_FDCWD, path, &text, GIT_CONFIG_MAX_BYTES)) ||
        !path_join(folder, "/", span_of(path)))
        return;
    path_up(folder);
    parser.rest = buf_span(&text);
    while (git_config_next(&parser) && config->entries.count < max_entries) {
        shortage_note_failed(&config->shortage, parser.section.failed || parser.key.failed || parser.value.failed);
        /* A subsection with a "=" could pose as another key and its value. */
        if (!span_has(buf_span(&parser.key), '='))
            strv_printf(&config->entries, "%s=%s", buf_string(&parser.key), buf_string(&parser.value));
        if (is_included(config, buf_span(&parser.key)) &&
            git_config_path(config, buf_string(&parser.value), folder, included))
            load(config, included, max_files, max_entries);
    }
    shortage_note_failed(&config->shortage, config->entries.failed);
}

void git_config_load(struct git_config *config, const char *path)
{
    load(config, path, config->files.count + GIT_CONFIG_MAX_FILES, config->entries.count + GIT_CONFIG_MAX_ENTRIES);
}

void git_config_free(struct git_config *config)
{
    strv_free(&config->entries);
    strv_free(&config->files);
}

const char *git_config_get(const struct git_config *config, const char *key)
{
    for (size_t i = config->entries.count; i--;) {
        const char *value = strv_get(&(struct strv){ .items = &config->entries.items[i], .count = 1 }, key);

        if (value)
            return value;
    }
    return NULL;
}
