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

static void read_section(struct git_config_parser *parser)
{
    bool quoted = false;

    buf_clear(&parser->section);
    for (char c; (c = take(&parser->rest)) != '\n' && (quoted || c != ']');) {
        if (c == '"' && (quoted = !quoted))
            buf_add_char(&parser->section, '.');
        else if (c != '"' && quoted)
            buf_add_char(&parser->section, (char)(c == '\\' ? take(&parser->rest) : c));
        else if (!ascii_in(c, "\" \t"))
            buf_add_char(&parser->section, ascii_lower(c));
    }
}

static void read_value(struct git_config_parser *parser)
{
    bool quoted = false;
    size_t solid = 0; /* the length without trailing spaces */

    for (char c; (c = take(&parser->rest)) != '\n';) {
        if (!quoted && ascii_in(c, "#;")) {
            span_next(&parser->rest, '\n');
            break;
        }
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
            buf_add_char(&parser->value, (char)(c == 'n' ? '\n' : c == 't' ? '\t' : c == 'b' ? '\b' : c));
        }
        solid = buf_len(&parser->value);
    }
    buf_truncate(&parser->value, solid);
}

bool git_config_next(struct git_config_parser *parser)
{
    span_eat(&parser->rest, BYTE_ORDER_MARK);
    while (parser->rest.len && !ascii_is_alpha(parser->rest.data[0])) {
        char c = take(&parser->rest);

        if (c == '[')
            read_section(parser);
        else if (!ascii_in(c, " \t\r\n"))
            span_next(&parser->rest, '\n');
    }
    if (parser->rest.len == 0)
        return false;

    buf_clear(&parser->key);
    buf_clear(&parser->value);
    buf_printf(&parser->key, "%.1024s.", buf_string(&parser->section));
    while (parser->rest.len && (ascii_is_alnum(parser->rest.data[0]) || parser->rest.data[0] == '-'))
        buf_add_char(&parser->key, ascii_lower(take(&parser->rest)));
    span_eat_all(&parser->rest, " \t");
    span_eat(&parser->rest, "=");
    read_value(parser);
    return true;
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
