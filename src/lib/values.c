/* The one place where values are read from the caller: secrets, variables, env files and the proxy's login. */
#include "base/fd.h"
#include "base/text.h"
#include "lib/internal.h"
#include "spec/env_file.h"
#include "spec/placeholder.h"
#include "store/state.h"

/* A shorter secret is looked for only as a whole value, since it turns up in other text by chance. */
#define SEARCH_MIN_BYTES 5
/* The kernel's limit on one variable. */
#define VARIABLE_MAX_BYTES (128 * KIB - 1)

static const char inherited_variables[] = "PATH TERM COLORTERM NO_COLOR TERM_PROGRAM LANG LANGUAGE TZ";

struct values {
    struct spec *spec;
    bool dry_run;
    struct strv file_texts;   /* of each --env-file */
    struct strv file_entries; /* NAME=VALUE from all of them */
    struct strv withheld;     /* the caller's variables that were read, and are to be wiped */
    struct error *error;
};

static void values_free(struct values *values)
{
    strv_free(&values->file_texts);
    strv_free(&values->file_entries);
    strv_free(&values->withheld);
}

static void withhold(struct values *values, const char *name)
{
    if (!span_among(span_of(name), inherited_variables))
        strv_add(&values->withheld, span_of(name));
}

static int read_env_file(struct values *values, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    AUTO_BUF struct buf bytes = { 0 };
    AUTO_BUF struct buf text = { 0 };
    struct env_entry entry = { 0 };
    size_t offset = 0;
    int r = fd < 0 ? -errno : fd_read_all(fd, &bytes, ENV_FILE_MAX_BYTES);

    if (r < 0)
        return error_set(values->error, r, "read --env-file %s; name a file of at most 1 MiB", path);
    if (text_decode_file(buf_span(&bytes), &text) < 0)
        return error_refuse(values->error, "%s: line %zu: this is not text; save the file as UTF-8", path,
                            text_line_at(buf_span(&text)));
    /* A name alone would pass the caller's variable in Docker. A file that a guest can write must not do that. */
    while ((r = env_file_next(buf_span(&text), &offset, &entry, values->error)) > 0 && entry.has_value)
        strv_set(&values->file_entries, entry.name, buf_span(&entry.value));
    buf_free(&entry.value);
    if (r > 0)
        r = error_refuse(values->error, "line %zu: this is not NAME=VALUE; to pass a variable of yours, use -e NAME",
                         text_line_at(span_head(buf_span(&text), (size_t)(entry.name.data - buf_string(&text)))));
    if (r < 0)
        return error_wrap(values->error, r, "%s", path);
    return strv_add(&values->file_texts, buf_span(&text)) < 0 ? error_memory(values->error) : 0;
}

static int check_brokered(const struct spec_secret *secret, struct span value, struct error *error)
{
    /* Where it is escaped on the way, a value may hold anything; it is then never put into a header. */
    bool has_escaped_place = secret->places & (PLACE_BODY | PLACE_WEBSOCKET | PLACE_QUERY | PLACE_PATH);

    if ((!has_escaped_place || secret->headers.count) && !spec_fits_in_header(value))
        return error_refuse(error,
                            "the value of %s has a line break or a control byte, which a header cannot carry; "
                            "remove it, or use --secret-in %s=body or --mount-secret %s",
                            secret->name, secret->name, secret->name);
    return 0;
}

static int read_secret(struct values *values, struct spec_secret *secret)
{
    const char *variable = secret->source == SOURCE_ENV ? secret->source_detail : secret->name;
    AUTO_BUF struct buf value = { 0 };
    int r;

    if (secret->source == SOURCE_DEFAULT || secret->source == SOURCE_ENV) {
        const char *found = strv_get(&values->file_entries, variable);

        if (!found && !(found = getenv(variable)))
            return error_refuse(values->error,
                                "the secret %s has no value, as %s is not set; export it, or add "
                                "--env-file FILE or --secret-from %s=SOURCE",
                                secret->name, variable, secret->name);
        buf_add_string(&value, found);
    } else if (values->dry_run && secret->source != SOURCE_FILE) {
        return 0; /* reading these would do something */
    } else if ((r = source_read(secret, &values->withheld, &value, values->error)) < 0) {
        return r;
    }
    if (value.failed)
        return error_memory(values->error);
    /* Windows editors put a byte-order mark first. A mounted file keeps its bytes. */
    if (!secret->mounted && span_starts(buf_span(&value), "\xef\xbb\xbf"))
        buf_consume(&value, 3);
    if (span_trim(buf_span(&value)).len == 0 || buf_len(&value) > SECRET_MAX_BYTES)
        return error_refuse(values->error, "the secret %s is %s; give it a value of 1 byte to 64 KiB", secret->name,
                            buf_len(&value) > SECRET_MAX_BYTES ? "too long" : "empty");
    if (!secret->mounted && (r = check_brokered(secret, buf_span(&value), values->error)) < 0)
        return r;
    if (secret_new(buf_span(&value), &secret->value) < 0)
        return error_refuse(values->error, "cannot lock %s in memory; raise the limit that 'ulimit -l' shows",
                            secret->name);
    if (secret->mounted)
        return 0;
    if ((r = placeholder_make(secret->value, &secret->placeholder)) < 0)
        return error_set(values->error, r, "make a placeholder");
    return spec_get(values->spec, OPTION_HOME) && !values->dry_run
               ? state_keep_placeholder(values->spec, secret, values->error)
               : 0;
}

static bool holds(struct span text, const struct secret *secret)
{
    return secret && (secret_len(secret) < SEARCH_MIN_BYTES ? span_equal : span_contains)(text, secret_expose(secret));
}

static const struct spec_secret *find_held(const struct spec *spec, struct span text, bool mounted_too)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if ((mounted_too || !spec->secrets[i].mounted) && holds(text, spec->secrets[i].value))
            return &spec->secrets[i];
    return NULL;
}

/* Puts placeholders for {{NAME}}. Other braces are someone else's template, and stay. */
static void expand(const struct spec *spec, struct span value, struct buf *out)
{
    while (value.len) {
        struct span name = span_until(span_head(span_skip(value, 2), NAME_MAX), "{}");
        const struct spec_secret *secret = NULL;

        if (span_starts(value, "{{") && span_starts(span_skip(value, 2 + name.len), "}}"))
            secret = spec_find_secret(spec, span_trim(name));
        if (secret && !secret->mounted) {
            buf_add_string(out, secret->placeholder);
            value = span_skip(value, name.len + 4);
        } else {
            buf_add_char(out, value.data[0]);
            value = span_skip(value, 1);
        }
    }
}

static int give_variable(struct values *values, struct span name, struct span value)
{
    const struct spec_secret *held = find_held(values->spec, value, false);
    AUTO_BUF struct buf expanded = { 0 };

    if (held)
        return error_refuse(values->error,
                            "the variable %.*s contains the secret %s, which would hand it to the guest; "
                            "write {{%s}} in its place",
                            SPAN_ARG(name), held->name, held->name);
    expand(values->spec, value, &expanded);
    if (name.len + 1 + buf_len(&expanded) > VARIABLE_MAX_BYTES)
        return error_refuse(values->error, "the variable %.*s is longer than the kernel's 128 KiB; pass it as a file",
                            SPAN_ARG(name));
    if (expanded.failed ||
        strv_set(&values->spec->variables, name, values->dry_run ? SPAN("") : buf_span(&expanded)) < 0)
        return error_memory(values->error);
    return 0;
}

/* The secret that a variable is, or is the source of. */
static const struct spec_secret *find_by_variable(const struct spec *spec, struct span name)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (spec->secrets[i].source == SOURCE_ENV && span_is(name, spec->secrets[i].source_detail))
            return &spec->secrets[i];
    return spec_find_secret(spec, name);
}

static int give_inherited(struct values *values)
{
    int r = 0;

    for (char **entry = environ; entry && *entry && r == 0; entry++) {
        struct span value = span_of(*entry), name = span_next(&value, '=');

        /* SSH lets every LC_ name through, so people put anything in those; these are the real ones. */
        bool is_locale = span_among(name, "LC_ALL LC_CTYPE LC_COLLATE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME "
                                          "LC_PAPER LC_NAME LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION");
        if ((is_locale || span_among(name, inherited_variables)) && !find_by_variable(values->spec, name))
            r = give_variable(values, name, value);
    }
    return r;
}

static int give_file_entries(struct values *values)
{
    AUTO_BUF struct buf exposed = { 0 };

    for (size_t i = 0; i < values->file_entries.count; i++) {
        struct span value = span_of(values->file_entries.items[i]), name = span_next(&value, '=');
        int r;

        if (find_by_variable(values->spec, name))
            continue;
        if ((r = give_variable(values, name, value)) < 0)
            return r;
        if (credential_like_entry(name, value))
            buf_printf(&exposed, "%s%.*s", buf_len(&exposed) ? ", " : "", SPAN_ARG(name));
    }
    if (buf_len(&exposed))
        strv_printf(&values->spec->warnings,
                    "the guest gets the real value of %s from the env file; to keep one from "
                    "it, add --secret NAME@HOST",
                    buf_string(&exposed));
    return 0;
}

static int give_flag(struct values *values, const char *text)
{
    struct span value = span_of(text), name = span_next(&value, '=');
    const struct spec_secret *secret = spec_find_secret(values->spec, name);

    if (secret && !secret->mounted)
        return error_refuse(values->error,
                            "-e %s clashes with --secret %s, which sets it to a placeholder; drop the -e", secret->name,
                            secret->name);
    if (strchr(text, '='))
        return give_variable(values, name, value);
    /* As in Docker, one that the caller does not have stays unset. */
    return getenv(text) ? give_variable(values, name, span_of(getenv(text))) : 0;
}

static int give_variables(struct values *values)
{
    struct spec *spec = values->spec;
    int r;

    if ((r = give_inherited(values)) < 0 || (r = give_file_entries(values)) < 0)
        return r;
    for (size_t i = 0; i < spec->options[OPTION_ENV].count; i++)
        if ((r = give_flag(values, spec->options[OPTION_ENV].items[i])) < 0)
            return r;
    for (size_t i = 0; i < spec->secret_count; i++)
        if (!spec->secrets[i].mounted)
            strv_set(&spec->variables, span_of(spec->secrets[i].name), span_of(spec->secrets[i].placeholder));
    for (size_t i = 0; i < spec->command.count; i++) {
        const struct spec_secret *held = find_held(spec, span_of(spec->command.items[i]), true);

        if (held)
            return error_refuse(values->error,
                                "the command contains the value of %s, probably put there by your shell; "
                                "use single quotes, as in sh -c '... $%s ...'",
                                held->name, held->name);
    }
    return spec->variables.failed ? error_memory(values->error) : 0;
}

/* The file as the guest reads it: a placeholder for each secret, and no line that holds a value, comments included. */
static int make_stand_in(struct spec *spec, const char *path, struct span text)
{
    struct spec_stand_in *stand_in = APPEND(spec->stand_ins, spec->stand_in_count);
    AUTO_BUF struct buf swapped = { 0 };
    struct env_entry entry = { 0 };
    size_t offset = 0, copied = 0;

    if (!stand_in || !(stand_in->path = strdup(path)))
        return -ENOMEM;
    while (env_file_next(text, &offset, &entry, NULL) > 0) {
        const struct spec_secret *secret = find_by_variable(spec, entry.name);
        size_t at = (size_t)(entry.written.data - text.data);

        if (!secret && !find_held(spec, buf_span(&entry.value), false))
            continue;
        buf_add(&swapped, span_make(text.data + copied, at - copied));
        buf_add_string(&swapped, secret ? secret->placeholder : "");
        copied = at + entry.written.len;
    }
    buf_free(&entry.value);
    buf_add(&swapped, span_skip(text, copied));

    /* People park old keys in comments, so those go as well. */
    for (struct span lines = buf_span(&swapped); lines.len;) {
        struct span line = span_next(&lines, '\n');
        bool is_parked = span_starts(span_trim(line), "#") && (span_has(line, '=') || credential_like_value(line));

        if (!is_parked && !find_held(spec, line, false))
            buf_add(&stand_in->content, line);
        buf_add_char(&stand_in->content, '\n');
    }
    return swapped.failed ? -ENOMEM : buf_status(&stand_in->content);
}

static int read_proxy(struct values *values, struct proxy *proxy, const char *lower, const char *upper)
{
    const char *given = spec_get(values->spec, OPTION_UPSTREAM_PROXY);
    const char *variable = getenv(lower) && *getenv(lower) ? lower : upper;
    const char *url = given ? given : getenv(variable);

    if (!url || !url[0] || (given && strcmp(given, "none") == 0))
        return 0;
    int r = proxy_parse(span_of(url), proxy, values->error);
    if (proxy->login) {
        withhold(values, lower);
        withhold(values, upper);
    }
    /* With nothing allowed, nothing would go through it. */
    if (r < 0 && values->spec->policy.rule_count)
        return error_wrap(values->error, r, "%s (--upstream-proxy none ignores it)", variable);
    return 0;
}

/* Copies of a value go too, under whatever name. What is left of each entry is an empty string, which is ignored. */
static void wipe_environment(const struct values *values)
{
    for (char **entry = environ; entry && *entry; entry++) {
        struct span value = span_of(*entry), name = span_next(&value, '=');
        bool was_read = find_held(values->spec, value, true);

        for (size_t i = 0; i < values->withheld.count && !was_read; i++)
            was_read = span_is(name, values->withheld.items[i]);
        if (was_read)
            explicit_bzero(*entry, strlen(*entry));
    }
}

static void note_withheld(struct values *values)
{
    const struct spec *spec = values->spec;

    for (size_t i = 0; i < spec->secret_count; i++) {
        if (spec->secrets[i].source == SOURCE_ENV)
            withhold(values, spec->secrets[i].source_detail);
        withhold(values, spec->secrets[i].name);
    }
    for (size_t i = 0; i < spec->options[OPTION_ENV].count; i++)
        if (!strchr(spec->options[OPTION_ENV].items[i], '='))
            withhold(values, spec->options[OPTION_ENV].items[i]);
}

static int resolve(struct values *values)
{
    struct spec *spec = values->spec;
    const struct strv *files = &spec->options[OPTION_ENV_FILE];
    int r = 0;

    note_withheld(values);
    for (size_t i = 0; i < files->count && r == 0; i++)
        r = read_env_file(values, files->items[i]);
    if (r == 0 && (values->withheld.failed || values->file_entries.failed))
        return error_memory(values->error);
    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        r = read_secret(values, &spec->secrets[i]);
    if (r < 0 || (r = give_variables(values)) < 0 ||
        (r = read_proxy(values, &spec->proxies[PROXY_FOR_TLS], "https_proxy", "HTTPS_PROXY")) < 0 ||
        (r = read_proxy(values, &spec->proxies[PROXY_FOR_HTTP], "http_proxy", "HTTP_PROXY")) < 0)
        return r;
    for (size_t i = 0; i < files->count; i++)
        if (make_stand_in(spec, files->items[i], values->dry_run ? SPAN("") : span_of(values->file_texts.items[i])) < 0)
            return error_memory(values->error);
    return 0;
}

int values_resolve(struct spec *spec, bool wipe, struct error *error)
{
    AUTO(values_free)
    struct values values = { .spec = spec, .dry_run = spec_is_on(spec, OPTION_DRY_RUN), .error = error };
    int r = resolve(&values);

    if (wipe)
        wipe_environment(&values);
    strv_free(&spec->options[OPTION_ENV]);
    strv_free(&spec->options[OPTION_UPSTREAM_PROXY]);
    if (values.dry_run || r < 0) {
        spec_forget_brokered(spec);
        for (size_t i = 0; i < spec->secret_count; i++)
            secret_free(TAKE(spec->secrets[i].value));
    }
    return r;
}
