#include "lib/values.h"

#include "backend/backend.h"
#include "base/text.h"
#include "credential/placeholder.h"
#include "credential/source.h"
#include "credential/variables.h"
#include "lib/environment.h"
#include "lib/hiding.h"
#include "workspace/env/env_file.h"

#include <unistd.h>

struct values {
    struct hushbox_spec *handle;
    struct spec *spec;
    unsigned flags;
    bool dry_run, is_sealed;
    struct strv masked_texts; /* of each --env-file */
    struct strv file_entries; /* NAME=VALUE from all of them, expanded */
    struct env_expansion spent;
    struct strv withheld; /* the caller's variables that were read, and are to be wiped */
    struct error *error;
};

static void values_free(struct values *values)
{
    strv_free(&values->masked_texts);
    strv_free(&values->file_entries);
    strv_free(&values->withheld);
}

static void withhold(struct values *values, const char *name)
{
    if (!span_among(span_of(name), "PATH HOME") && !environment_is_inherited(span_of(name)))
        strv_add(&values->withheld, span_of(name));
}

int values_read_env_file(const char *path, struct strv *entries, struct buf *text, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct env_entry entry = { 0 };
    size_t offset = 0;
    int r = source_read_file(path, &bytes, ENV_FILE_MAX_BYTES);

    if (r < 0)
        return error_set(error, r, "read %s; %s", path,
                         r == -ETIMEDOUT ? SOURCE_PIPE_CURE : "name a file of at most 1 MiB");
    if (text_decode_file(buf_span(&bytes), text) < 0)
        return error_refuse(error, "%s: line %zu: " TEXT_NOT_DECODED, path, text_line_at(buf_span(text)));
    /* A name alone would pass the caller's variable in Docker. A file that a guest can write must not do that. */
    while ((r = env_file_next(buf_span(text), &offset, &entry, error)) > 0 && entry.has_value)
        if (strv_printf(entries, "%.*s=%s", SPAN_ARG(entry.name), buf_string(&entry.value)) < 0)
            break;
    buf_free(&entry.value);
    if (entries->failed)
        return error_memory(error);
    if (r > 0)
        r = error_refuse(error,
                         "line %zu: this is not NAME=VALUE; give it a value, or pass a variable of yours with -e NAME",
                         text_line_at(span_head(buf_span(text), (size_t)(entry.name.data - buf_string(text)))));
    return r < 0 ? error_wrap(error, r, "%s", path) : 0;
}

/* The text already read from an env file, if there is one: a pipe that is read again blocks or gives nothing. */
static const char *find_text(const struct hushbox_spec *handle, const char *path)
{
    const struct hushbox_spec *grant = handle->grant;
    struct stat status;

    for (size_t i = 0; i < handle->env_texts.count; i++)
        if (strcmp(handle->spec.options[OPTION_ENV_FILE].items[i], path) == 0)
            return handle->env_texts.items[i];
    for (size_t i = 0; grant && i < grant->env_texts.count; i++)
        if (strcmp(grant->spec.options[OPTION_ENV_FILE].items[i], path) == 0 &&
            (hiding_is_descriptor(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode))))
            return grant->env_texts.items[i];
    return NULL;
}

/* Whether a stored env file may be missing, because this start was given another. */
static bool is_replaceable(const struct hushbox_spec *handle, const char *path)
{
    const struct strv *files = &handle->spec.options[OPTION_ENV_FILE];
    bool has_other = false;

    for (size_t i = 0; i < files->count; i++)
        has_other |= strv_has(&handle->passing, files->items[i]);
    return has_other && !strv_has(&handle->passing, path);
}

static int read_env_text(struct values *values, const char *path, bool is_update, struct buf *text)
{
    AUTO_STRV struct strv entries = { 0 };
    const char *known = find_text(values->handle, path);
    bool may_be_gone = is_replaceable(values->handle, path);
    int r;

    buf_add_string(text, known);
    if (known || (hiding_is_descriptor(path) && (is_update || may_be_gone)))
        return 0;
    if ((r = source_check_path(values->spec, "--env-file", path, values->error)) < 0)
        return r;
    r = values_read_env_file(path, &entries, text, values->error);
    if (may_be_gone && (r == -ENOENT || r == -ETIMEDOUT))
        return 0;
    if (r == -ENOENT && hiding_is_descriptor(path))
        return error_refuse(values->error,
                            "--env-file %s is not open; if it was a pipe of an earlier command, give --env-file again",
                            path);
    return r < 0 ? error_wrap(values->error, r, "--env-file") : 0;
}

static int read_env_file(struct values *values, size_t index, bool is_update)
{
    const char *path = values->spec->options[OPTION_ENV_FILE].items[index];
    AUTO_BUF struct buf text = { 0 };
    int r = read_env_text(values, path, is_update, &text);

    if (r < 0)
        return r;
    if (text.failed || strv_add(&values->handle->env_texts, buf_span(&text)) < 0)
        return error_memory(values->error);
    r = env_file_set_all(buf_span(&text), &values->file_entries, &values->spent, values->error);
    return r < 0 ? error_wrap(values->error, r, "--env-file: %s", path) : 0;
}

static bool needs_env_files(const struct values *values, const struct strv *names)
{
    for (size_t i = 0; i < names->count; i++) {
        const struct spec_secret *secret = spec_find_secret(values->spec, span_of(names->items[i]));

        if (secret && (secret->source == SOURCE_DEFAULT || secret->source == SOURCE_ENV) &&
            !strv_get(&values->handle->given, secret->name))
            return true;
    }
    return false;
}

static bool is_withheld(const struct values *values, struct span entry)
{
    struct span name = span_next(&entry, '=');

    for (size_t i = 0; i < values->withheld.count; i++)
        if (span_is(name, values->withheld.items[i]))
            return true;
    return variables_find_plain(values->spec, entry, true);
}

/* The caller's environment for the programs that are run on its behalf, less the values as far as they are known. */
static int pick_environment(const struct values *values, struct strv *out)
{
    const struct hushbox_spec *grant = values->handle->grant;

    strv_free(out);
    /* Never filtered by a request's values: a tenant could guess part of a variable, and learn from what then fails. */
    if (grant)
        return strv_add_all(out, &grant->spec.source_environment) < 0 ? error_memory(values->error) : 0;
    for (char **entry = environ; entry && *entry; entry++)
        if (**entry && !is_withheld(values, span_of(*entry)))
            strv_add(out, span_of(*entry));
    return out->failed ? error_memory(values->error) : 0;
}

static int read_source(struct values *values, const struct spec_secret *secret, struct buf *out)
{
    AUTO_STRV struct strv environment = { 0 };
    AUTO_STRV struct strv warnings = { 0 };
    int r = secret->source == SOURCE_COMMAND ? pick_environment(values, &environment) : 0;

    if (r == 0)
        r = source_read(values->spec, secret, &environment, values->is_sealed ? NULL : &warnings, out, values->error);
    for (size_t i = 0; i < warnings.count; i++)
        handle_notify(values->handle, HUSHBOX_EVENT_WARNING, "%s", warnings.items[i]);
    return r;
}

static int read_secret(struct values *values, struct spec_secret *secret)
{
    const char *variable = secret->source == SOURCE_ENV ? secret->source_detail : secret->name;
    const char *found = strv_get(&values->handle->given, secret->name);
    AUTO_BUF struct buf value = { 0 };
    int r;

    if (found || secret->source == SOURCE_DEFAULT || secret->source == SOURCE_ENV) {
        if (!found && values->is_sealed)
            return error_refuse(values->error,
                                "the secret %s has no value, and none is stored; give it with the request",
                                secret->name);
        if (!found && !(found = strv_get(&values->file_entries, variable)) &&
            !(found = strv_get(&values->handle->given, variable)) && !(found = getenv(variable)))
            return error_refuse(values->error,
                                "the secret %s has no value, as %s is not set; export it, or add "
                                "--env-file FILE or --secret-from %s=SOURCE",
                                secret->name, variable, secret->name);
        buf_add_string(&value, found);
    } else if (values->dry_run && secret->source != SOURCE_FILE) {
        return hiding_add_descriptor(values->handle, secret,
                                     values->error); /* a command or a descriptor has side effects */
    } else if ((r = hiding_add_descriptor(values->handle, secret, values->error)) < 0 ||
               (r = read_source(values, secret, &value)) < 0) {
        return r;
    }
    r = value.failed ? error_memory(values->error) : source_accept(secret, buf_span(&value), values->error);
    return r < 0 ? r : placeholder_assign(values->spec, secret, values->error);
}

static int read_proxy(struct values *values, struct proxy *proxy, const char *lower, const char *upper)
{
    const struct spec *spec = values->spec;
    const char *given = spec_get(spec, OPTION_UPSTREAM_PROXY);
    const char *variable = span_of(getenv(lower)).len ? lower : upper;
    const char *url = given ? given : getenv(variable);

    if (values->handle->grant)
        values->handle->has_unusable_proxy = values->handle->grant->has_unusable_proxy;
    if (values->handle->grant || !url || !url[0] || (given && strcmp(given, "none") == 0))
        return 0;
    int r = proxy_parse(span_of(url), proxy, values->error);
    if (proxy->login) {
        withhold(values, lower);
        withhold(values, upper);
    }
    if (r == -ENOMEM)
        return r;
    /* An invalid proxy matters only if there is traffic for it. An update that adds a rule checks again. */
    if (r < 0 && (spec->policy.rule_count || (values->flags & VALUES_FOR_PULL) || spec_get(spec, OPTION_IMAGE)))
        return error_wrap(values->error, r, "%s (--upstream-proxy none ignores it)", variable);
    values->handle->has_unusable_proxy |= r < 0;
    return 0;
}

/* Also wipes a value's copies under other names. What is left of each entry is an empty string, which is ignored. */
static void wipe_environment(const struct values *values)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (is_withheld(values, span_of(*entry)))
            explicit_bzero(*entry, strlen(*entry));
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

static int read_secrets(struct values *values, const struct strv *only)
{
    struct spec *spec = values->spec;
    const struct strv *files = &spec->options[OPTION_ENV_FILE];
    int r = 0;

    note_withheld(values);
    for (size_t i = 0; i < files->count && r == 0 && (!only || needs_env_files(values, only)); i++)
        r = read_env_file(values, i, only);
    if (r == 0 && (values->withheld.failed || values->file_entries.failed))
        return error_memory(values->error);
    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        if (!only || strv_has(only, spec->secrets[i].name))
            r = read_secret(values, &spec->secrets[i]);
    return r;
}

static int resolve(struct values *values, const struct strv *only)
{
    struct spec *spec = values->spec;
    int r;

    spec->backend_needs_environment = backend_has(backend_of_spec(spec), BACKEND_NEEDS_ENVIRONMENT);
    if (values->flags & VALUES_NONE) {
        note_withheld(values);
        r = hiding_add_sources(values->handle, &values->masked_texts, values->error);
        return r == 0 && spec->backend_needs_environment ? pick_environment(values, &spec->source_environment) : r;
    }
    if ((r = read_secrets(values, only)) < 0)
        return r;
    if (!only && ((r = environment_give(values->handle, &values->masked_texts, values->error)) < 0 ||
                  (r = hiding_add_sources(values->handle, &values->masked_texts, values->error)) < 0 ||
                  (r = read_proxy(values, &spec->proxies[PROXY_FOR_TLS], "https_proxy", "HTTPS_PROXY")) < 0 ||
                  (r = read_proxy(values, &spec->proxies[PROXY_FOR_HTTP], "http_proxy", "HTTP_PROXY")) < 0))
        return r;

    bool runs_programs = (values->flags & VALUES_FOR_PULL) || spec_get(spec, OPTION_IMAGE) ||
                         spec_get(spec, OPTION_ALLOW_IMAGE) || spec_refreshes(spec) || spec->backend_needs_environment;
    return runs_programs && !values->dry_run && (!only || only->count)
               ? pick_environment(values, &spec->source_environment)
               : 0;
}

int values_resolve(struct hushbox_spec *handle, unsigned flags, const struct strv *only, struct error *error)
{
    struct spec *spec = &handle->spec;
    AUTO(values_free)
    struct values values = { handle,        spec, flags, spec_is_on(spec, OPTION_DRY_RUN), handle->is_sealed && !only,
                             .error = error };
    int r = resolve(&values, only);

    if (r == 0 && values.withheld.failed)
        r = error_memory(error);
    if (flags & HUSHBOX_WIPE_ENVIRONMENT)
        wipe_environment(&values);
    strv_free(&handle->given);
    if (values.dry_run || r < 0) {
        strv_free(&handle->env_texts);
        spec_forget_brokered(spec);
        for (size_t i = 0; i < spec->secret_count; i++)
            secret_free(TAKE(spec->secrets[i].value));
    }
    return r;
}
