#include "lib/values.h"

#include "backend/backend.h"
#include "base/text.h"
#include "credential/kind.h"
#include "credential/source.h"
#include "credential/variables.h"
#include "spec/secret_value.h"
#include "workspace/env/env_file.h"

struct values {
    struct hushbox_spec *handle;
    struct spec *spec;
    unsigned flags;
    bool dry_run, is_sealed;
    const struct strv *only;  /* as for values_resolve() */
    struct strv masked_texts; /* of each --env-file */
    struct strv file_entries; /* NAME=VALUE from all the env files, expanded */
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
    if (!span_among(span_of(name), "PATH HOME") && !values_is_inherited(span_of(name)))
        strv_add(&values->withheld, span_of(name));
}

/* Appends the file's entries as NAME=VALUE, with nothing expanded, and leaves its decoded text in `text`. */
static int list_env_file(const char *path, struct strv *entries, struct buf *text, struct error *error)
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

int hushbox_read_env_file(const char *path, int (*visit)(void *context, const char *name, const char *value),
                          void *context, struct hushbox_error *error)
{
    AUTO_STRV struct strv entries = { 0 };
    AUTO_BUF struct buf text = { 0 };
    int r = list_env_file(path, &entries, &text, inner(error));

    for (size_t i = 0; i < entries.count && r >= 0; i++) {
        struct span value = span_of(entries.items[i]);
        AUTO_FREE char *name = span_dup(span_next(&value, '='));

        r = name ? visit(context, name, entries.items[i] + strlen(name) + 1) : error_memory(inner(error));
    }
    return r;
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
            (values_is_descriptor(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode))))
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

static int read_env_text(struct values *values, const char *path, struct buf *text)
{
    AUTO_STRV struct strv entries = { 0 };
    const char *known = find_text(values->handle, path);
    bool may_be_gone = is_replaceable(values->handle, path);
    int r;

    buf_add_string(text, known);
    if (known || (values_is_descriptor(path) && (values->only || may_be_gone)))
        return 0;
    if ((r = source_check_path(values->spec, "--env-file", path, values->error)) < 0)
        return r;
    r = list_env_file(path, &entries, text, values->error);
    if (may_be_gone && (r == -ENOENT || r == -ETIMEDOUT))
        return 0;
    if (r == -ENOENT && values_is_descriptor(path))
        return error_refuse(values->error,
                            "--env-file %s is not open; if it was a pipe of an earlier command, give --env-file again",
                            path);
    return r < 0 ? error_wrap(values->error, r, "--env-file") : 0;
}

static int read_env_file(struct values *values, const char *path)
{
    AUTO_BUF struct buf text = { 0 };
    int r = read_env_text(values, path, &text);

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

    return strv_has_span(&values->withheld, name) || variables_find_plain(values->spec, entry, true);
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

/* As in the tools that have two variables for a token, one that is empty counts as unset. */
static const char *find_either_variable(const struct values *values, const struct spec_secret *secret)
{
    const char *alias = credential_kind_of(secret)->alias;
    const char *found[] = { strv_get(&values->file_entries, alias), strv_get(&values->file_entries, secret->name),
                            strv_get(&values->handle->given, alias), getenv(alias), getenv(secret->name) };

    for (size_t i = 0; i < COUNT(found); i++)
        if (found[i] && found[i][0])
            return found[i];
    return NULL;
}

static int read_either_or_fallback(struct values *values, struct spec_secret *secret)
{
    const struct credential_kind *kind = credential_kind_of(secret);
    struct spec_secret asked = { .name = secret->name,
                                 .source = SOURCE_COMMAND,
                                 .source_detail = (char *)kind->fallback_command };
    const char *found = find_either_variable(values, secret);
    AUTO_BUF struct buf value = { 0 };

    if (!found && values->dry_run)
        return 0;
    buf_add_string(&value, found);

    int r = found ? 0 : read_source(values, &asked, &value);
    if (r < 0)
        return error_report(
            values->error, r,
            "--%s has no token; set %s or %s, or log in so that '%s' works, with a program from outside "
            "the shared folders",
            secret_kind_option_name(secret->kind), kind->alias, secret->name, kind->fallback_command);
    return value.failed ? error_memory(values->error)
                        : source_accept(values->spec, secret, buf_span(&value), values->error);
}

/* A request gets nothing of the operator's this way: it would go to a target that the request chose. */
static int gather(const struct values *values, struct spec_secret *secret, struct buf *value)
{
    struct strv callers = { .items = environ };
    bool is_request = values->handle->is_sealed || values->handle->grant;
    const struct strv *const places[] = { &values->handle->given, is_request ? NULL : &values->file_entries, &callers,
                                          NULL };

    secret->kind = credential_recognise(values->spec, secret, buf_span(value));
    if (!credential_kind_of(secret)->gather)
        return 0;
    while (environ && environ[callers.count])
        callers.count++;
    return credential_kind_of(secret)->gather(values->spec, secret, places, value, values->error);
}

static int refuse_unset(const struct values *values, const struct spec_secret *secret, const char *variable)
{
    struct spec_secret likely = { .kind = credential_recognise(values->spec, secret, SPAN("")) };
    const char *command = credential_kind_of(&likely)->usual_command, *quote = command ? "'" : "";

    return error_refuse(values->error,
                        "the secret %s has no value, as %s is not set; export it, or add "
                        "--env-file FILE or --secret-from %s%s=%s%s%s",
                        secret->name, variable, quote, secret->name, command ? "cmd:" : "",
                        command ? command : "SOURCE", quote);
}

static void warn_of_secret(const struct values *values, const struct spec_secret *secret)
{
    AUTO_BUF struct buf warning = { 0 };

    if (secret->value && credential_kind_of(secret)->warn)
        credential_kind_of(secret)->warn(values->spec, secret, &warning);
    if (buf_len(&warning))
        handle_notify(values->handle, HUSHBOX_EVENT_WARNING, "%s", buf_string(&warning));
}

static int read_secret(struct values *values, struct spec_secret *secret)
{
    const char *variable = secret->source == SOURCE_ENV ? secret->source_detail : secret->name;
    const char *found = strv_get(&values->handle->given, secret->name);
    AUTO_BUF struct buf value = { 0 };
    int r;

    if (!found && !values->is_sealed && secret->source == SOURCE_DEFAULT && credential_kind_of(secret)->alias)
        return read_either_or_fallback(values, secret);
    if (credential_kind_of(secret)->find) {
        /* Asking an agent for its keys may bring up a prompt. */
        if (values->dry_run)
            return 0;
        if ((r = credential_kind_of(secret)->find(values->spec, secret, &value, values->error)) < 0)
            return r;
    } else if (found || secret->source == SOURCE_DEFAULT || secret->source == SOURCE_ENV) {
        if (!found && values->is_sealed)
            return error_refuse(values->error,
                                "the secret %s has no value, and none is stored; give it with the request",
                                secret->name);
        if (!found && !(found = strv_get(&values->file_entries, variable)) &&
            !(found = strv_get(&values->handle->given, variable)) && !(found = getenv(variable)))
            return refuse_unset(values, secret, variable);
        buf_add_string(&value, found);
    } else if (values->dry_run && secret->source != SOURCE_FILE) {
        /* Reading a command or a descriptor has side effects, so only the name and the targets tell the kind. */
        secret->kind = credential_recognise(values->spec, secret, SPAN(""));
        return values_hide_descriptor(values->handle, secret, values->error);
    } else if ((r = values_hide_descriptor(values->handle, secret, values->error)) < 0 ||
               (r = read_source(values, secret, &value)) < 0) {
        return r;
    }
    if ((r = gather(values, secret, &value)) < 0)
        return r;
    return value.failed ? error_memory(values->error)
                        : source_accept(values->spec, secret, buf_span(&value), values->error);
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
        if (credential_kind_of(&spec->secrets[i])->alias)
            withhold(values, credential_kind_of(&spec->secrets[i])->alias);
    }
    for (size_t i = 0; i < spec->options[OPTION_ENV].count; i++)
        if (!strchr(spec->options[OPTION_ENV].items[i], '='))
            withhold(values, spec->options[OPTION_ENV].items[i]);
}

/* A request's targets were held to its grant before its values were read, so no value may move one to another port. */
static int check_default_port(const struct values *values, const struct spec_secret *secret)
{
    const struct hushbox_spec *grant = values->handle->grant;
    const struct spec_secret *granted = grant ? spec_find_secret(&grant->spec, span_of(secret->name)) : NULL;
    const char *port = strv_get(&secret->facts, SECRET_FACT_DEFAULT_PORT);

    if (!grant || !port || (granted && span_is(span_of(strv_get(&granted->facts, SECRET_FACT_DEFAULT_PORT)), port)))
        return 0;
    return error_report(values->error, -EPERM, "a target of %s names no port; put ':%s' after its host", secret->name,
                        port);
}

static int read_secrets(struct values *values)
{
    struct spec *spec = values->spec;
    const struct strv *files = &spec->options[OPTION_ENV_FILE], *only = values->only;
    int r = 0;

    for (size_t i = 0; i < files->count && r == 0 && (!only || needs_env_files(values, only)); i++)
        r = read_env_file(values, files->items[i]);
    if (r == 0 && (values->withheld.failed || values->file_entries.failed))
        return error_memory(values->error);
    for (size_t i = 0; i < spec->secret_count && r == 0; i++)
        if ((!only || strv_has(only, spec->secrets[i].name)) && (r = read_secret(values, &spec->secrets[i])) == 0 &&
            (r = check_default_port(values, &spec->secrets[i])) == 0)
            warn_of_secret(values, &spec->secrets[i]);
    return r < 0 ? r : spec_settle_ports(spec, NULL, values->error);
}

static int resolve(struct values *values)
{
    const struct strv *only = values->only;
    struct spec *spec = values->spec;
    int r;

    spec->backend_needs_environment = backend_has(backend_of_spec(spec), BACKEND_NEEDS_ENVIRONMENT);
    note_withheld(values);
    if (values->flags & VALUES_NONE) {
        r = values_hide_sources(values->handle, &values->masked_texts, values->error);
        return r == 0 && spec->backend_needs_environment ? pick_environment(values, &spec->source_environment) : r;
    }
    if ((r = read_secrets(values)) < 0)
        return r;
    if (!only && ((r = values_give_environment(values->handle, &values->masked_texts, values->error)) < 0 ||
                  (r = values_hide_sources(values->handle, &values->masked_texts, values->error)) < 0 ||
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
    struct values values = { handle, spec,          flags, spec_is_on(spec, OPTION_DRY_RUN), handle->is_sealed && !only,
                             only,   .error = error };
    int r = resolve(&values);

    if (r == 0 && values.withheld.failed)
        r = error_memory(error);
    if (flags & HUSHBOX_WIPE_ENVIRONMENT)
        wipe_environment(&values);
    strv_free(&handle->given);
    if (values.dry_run || r < 0) {
        strv_free(&handle->env_texts);
        spec_forget_brokered(spec);
        for (size_t i = 0; i < spec->secret_count; i++)
            secret_forget_value(&spec->secrets[i]);
    }
    return r;
}
