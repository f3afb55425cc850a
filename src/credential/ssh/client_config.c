#include "credential/ssh/client_config.h"

#include "credential/ssh/callers_file.h"
#include "credential/ssh/host_pattern.h"

#include <glob.h>

#define BLANKS " \t\r"
#define SYSTEM_FOLDER "/etc/ssh"
#define KEPT \
    "hostname port user hostkeyalias userknownhostsfile globalknownhostsfile revokedhostkeys " \
    "identitiesonly proxyjump"

void ssh_config_free(struct ssh_config *config)
{
    strv_free(&config->settings);
}

/* Splits at blanks outside quotes, up to a comment. */
static void split_arguments(struct span line, struct strv *out)
{
    while (span_eat_all(&line, BLANKS), line.len && line.data[0] != '#') {
        AUTO_BUF struct buf word = { 0 };

        for (char quote = 0; line.len && (quote || !ascii_in(line.data[0], BLANKS)); line = span_skip(line, 1)) {
            char c = line.data[0];

            if (c == '\\' && line.len > 1 && ascii_in(line.data[1], quote ? "\"'\\" : "\"'\\ ")) {
                line = span_skip(line, 1);
                buf_add_char(&word, line.data[0]);
            } else if (quote ? c == quote : ascii_in(c, "\"'")) {
                quote = (char)(quote ? 0 : c);
            } else {
                buf_add_char(&word, c);
            }
        }
        out->failed |= word.failed;
        strv_add(out, buf_span(&word));
    }
}

/* `tokens` has LETTER=TEXT for each "%LETTER". Any other token stays as it is. */
static void add_expanded(struct buf *out, const char *text, const struct strv *tokens)
{
    for (; *text; text++) {
        const char *value = text[0] == '%' && text[1] ? strv_get(tokens, (char[]){ text[1], '\0' }) : NULL;

        buf_add(out, value ? span_of(value) : span_make(text, 1));
        text += value != NULL;
    }
    out->failed |= tokens->failed;
}

void ssh_config_add_host_name(const struct ssh_config *config, struct buf *out)
{
    const char *name = strv_get(&config->settings, "hostname");
    AUTO_STRV struct strv tokens = { 0 };

    strv_printf(&tokens, "h=%s", config->host);
    add_expanded(out, name ? name : "%h", &tokens);
}

static bool host_line_applies(struct ssh_config *config, const struct strv *patterns)
{
    AUTO_BUF struct buf list = { 0 };

    strv_join(patterns, " ", &list);
    config->settings.failed |= list.failed;
    return host_pattern_list_matches(buf_span(&list), ' ', span_of(config->host));
}

static bool match_line_applies(struct ssh_config *config, const struct strv *words)
{
    AUTO_BUF struct buf name = { 0 };

    ssh_config_add_host_name(config, &name);
    config->settings.failed |= name.failed;
    for (size_t i = 0; i < words->count; i++) {
        struct span patterns = span_of(words->items[i]), criterion = span_next(&patterns, '=');
        bool is_negated = span_eat(&criterion, "!"), holds = span_among_nocase(criterion, "all final");

        if (span_among_nocase(criterion, "host originalhost")) {
            if (patterns.len == 0 && ++i < words->count)
                patterns = span_of(words->items[i]);
            holds = host_pattern_list_matches(
                patterns, ',', span_is_nocase(criterion, "host") ? buf_span(&name) : span_of(config->host));
        } else if (!holds) {
            return false;
        }
        if (holds == is_negated)
            return false;
    }
    return words->count;
}

/* The first line of a keyword counts, except that identities add up. */
static void keep(struct ssh_config *config, struct span keyword, const struct strv *arguments)
{
    char name[32] = "";

    for (size_t i = 0; i < keyword.len && i + 1 < sizeof(name); i++)
        name[i] = ascii_lower(keyword.data[i]);
    if (strcmp(name, "identityfile") != 0 && (!span_among(span_of(name), KEPT) || strv_get(&config->settings, name)))
        return;
    for (size_t i = 0; i < arguments->count; i++)
        strv_printf(&config->settings, "%s=%s", name, arguments->items[i]);
}

int ssh_config_scan(struct ssh_config *config, struct span text, struct error *error)
{
    bool applies = true;
    int r = 0;

    while (text.len && r == 0) {
        AUTO_STRV struct strv arguments = { 0 };
        struct span line = span_trim(span_next(&text, '\n')), keyword = span_take_until(&line, BLANKS "=");

        span_eat_all(&line, BLANKS "=");
        split_arguments(line, &arguments);
        config->settings.failed |= arguments.failed;
        if (span_is_nocase(keyword, "host"))
            applies = host_line_applies(config, &arguments);
        else if (span_is_nocase(keyword, "match"))
            applies = match_line_applies(config, &arguments);
        else if (applies)
            keep(config, keyword, &arguments);
        for (size_t i = 0; applies && span_is_nocase(keyword, "include") && i < arguments.count && r == 0; i++)
            r = config->include(config, arguments.items[i], error);
    }
    return r == 0 && config->settings.failed ? error_memory(error) : r;
}

static int read_file(struct ssh_config *config, const char *path, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };

    if (config->depth > SSH_CONFIG_MAX_DEPTH)
        return error_refuse(error, "ssh's config has more than %d levels of Include at %s; remove the loop",
                            SSH_CONFIG_MAX_DEPTH, path);

    int r = ssh_read_callers_file(config->shares, path, &text, error);
    config->depth++;
    if (r == 0)
        r = ssh_config_scan(config, buf_span(&text), error);
    config->depth--;
    return r;
}

static bool make_path(const struct ssh_config *config, struct span text, char *out)
{
    const char *base = span_eat(&text, "~/") ? config->home : config->folder;

    return path_join(out, base, text);
}

static int include_files(struct ssh_config *config, const char *pattern, struct error *error)
{
    AUTO(globfree) glob_t found = { 0 };
    char path[PATH_MAX];
    int r = 0;

    if (make_path(config, span_of(pattern), path) && glob(path, 0, NULL, &found) == GLOB_NOSPACE)
        return error_memory(error);
    for (size_t i = 0; i < found.gl_pathc && r == 0; i++)
        r = read_file(config, found.gl_pathv[i], error);
    return r;
}

static int read_top_file(struct ssh_config *config, const char *folder, const char *name, struct error *error)
{
    char path[PATH_MAX];

    if (!path_join(config->folder, config->home, span_of(folder)) || !path_join(path, config->folder, span_of(name)))
        return error_set(error, -ENAMETOOLONG, "read ssh's config");
    return read_file(config, path, error);
}

int ssh_config_read(struct guest_writable *shares, const char *host, struct ssh_config *out, struct error *error)
{
    const char *home = spec_caller(shares->spec, "HOME");

    /* ssh goes by the account, so it still finds its files where HOME has been pointed elsewhere. */
    if (home[0] != '/' || !path_exists_in(home, ".ssh"))
        home = spec_caller(shares->spec, "ACCOUNT_HOME");
    out->host = host;
    out->include = include_files;
    out->shares = shares;
    if (!path_join(out->home, "/", span_of(home)))
        return error_set(error, -ENAMETOOLONG, "read ssh's config");

    int r = read_top_file(out, ".ssh", "config", error);
    return r < 0 ? r : read_top_file(out, SYSTEM_FOLDER, "ssh_config", error);
}

void ssh_config_list_files(const struct ssh_config *config, const char *keyword, const char *defaults, struct strv *out)
{
    AUTO_STRV struct strv given = { 0 };
    AUTO_STRV struct strv tokens = { 0 };
    AUTO_BUF struct buf name = { 0 };
    char path[PATH_MAX];

    strv_get_all(&config->settings, keyword, &given);
    for (struct span rest = span_of(given.count ? "" : defaults); rest.len;)
        strv_add(&given, span_next(&rest, ' '));
    ssh_config_add_host_name(config, &name);
    strv_printf(&tokens, "%%=%%");
    strv_printf(&tokens, "d=%s", config->home);
    strv_printf(&tokens, "h=%s", buf_string(&name));
    strv_printf(&tokens, "n=%s", config->host);
    strv_printf(&tokens, "u=%s", spec_caller(config->shares->spec, "USER"));
    out->failed |= given.failed || name.failed;
    for (size_t i = 0; i < given.count; i++) {
        AUTO_BUF struct buf text = { 0 };

        add_expanded(&text, given.items[i], &tokens);
        out->failed |= text.failed;
        /* Any other word is "none", or is relative to wherever ssh happens to run. */
        if ((span_starts(buf_span(&text), "/") || span_starts(buf_span(&text), "~/")) &&
            make_path(config, buf_span(&text), path))
            strv_add(out, span_of(path));
    }
}
