#include "lib/values.h"

#include "backend/backend.h"
#include "base/text.h"
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "credential/source.h"
#include "credential/variables.h"
#include "spec/secret_value.h"
#include "workspace/env/env_file.h"
#include "workspace/env/env_mask.h"

#include <stdio.h>

/* Limits the list of names in a warning, so that the advice after the list is not cut off. */
#define NAMES_MAX_BYTES 512
#define TERMINAL_VARIABLES "TERM COLORTERM NO_COLOR TERM_PROGRAM"
/* The real locale variables, by name: SSH lets every LC_ name through, so people put anything in such variables. */
#define LOCALE_VARIABLES \
    "LANG LANGUAGE TZ LC_ALL LC_CTYPE LC_COLLATE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LC_PAPER LC_NAME " \
    "LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION"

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

bool values_is_process_path(const char *path)
{
    return path_within(path, "/dev") || path_within(path, "/proc");
}

/* Whether a path names a descriptor, as /dev/fd/63 does, and so is another file in the next command. */
static bool is_descriptor(const char *path)
{
    return path_within(path, "/dev/stdin") || path_within(path, "/dev/fd") || path_within(path, "/proc");
}

void values_retire(struct hushbox_spec *handle, struct span name_or_path)
{
    if (!strv_has_span(&handle->retired, name_or_path))
        strv_add(&handle->retired, name_or_path);
}

void values_retire_source(struct hushbox_spec *handle, const char *item)
{
    struct span source = span_of(item);

    span_next(&source, '=');
    /* The file behind a path such as /dev/stdin was retired under its real name when it was read. */
    if (span_eat(&source, "env:") || (span_eat(&source, "file:") && !values_is_process_path(source.data)))
        values_retire(handle, source);
}

static struct spec_stand_in *add_stand_in(struct spec *spec, const char *path)
{
    struct spec_stand_in *stand_in = APPEND(spec->stand_ins, spec->stand_in_count);

    return stand_in && (stand_in->path = strdup(path)) ? stand_in : NULL;
}

static int hide_file(struct spec *spec, const char *path)
{
    for (size_t i = 0; i < spec->stand_in_count; i++)
        if (strcmp(spec->stand_ins[i].path, path) == 0)
            return 0;
    return add_stand_in(spec, path) ? 0 : -ENOMEM;
}

/* Hides the file behind a secret's descriptor. The keeper hides a file: source by name, but has no such descriptor. */
static int hide_descriptor(struct values *values, const struct spec_secret *secret)
{
    char descriptor[64], real[PATH_MAX];

    snprintf(descriptor, sizeof(descriptor), "/proc/self/fd/%s", secret->source_detail);

    const char *path = secret->source == SOURCE_FD ? descriptor : secret->source_detail;
    if (secret->source == SOURCE_COMMAND || !values_is_process_path(path) || !path_find_file_or_pipe(path, real))
        return 0;
    values_retire(values->handle, span_of(real));
    return hide_file(values->spec, real) < 0 ? error_memory(values->error) : 0;
}

static int hide_env_file(struct hushbox_spec *handle, const char *path, const char *text)
{
    char real[PATH_MAX];

    if (values_is_process_path(path) && (!text || !text[0] || !path_find_file_or_pipe(path, real)))
        return 0;
    /* The next start's options will not lead to a descriptor's file, or to one that only this start was given. */
    if (values_is_process_path(path) || strv_has(&handle->passing, path))
        values_retire(handle, span_of(values_is_process_path(path) ? real : path));

    struct spec_stand_in *stand_in = add_stand_in(&handle->spec, values_is_process_path(path) ? real : path);
    if (!stand_in)
        return -ENOMEM;
    buf_add_string(&stand_in->content, spec_is_on(&handle->spec, OPTION_DRY_RUN) ? NULL : text);
    return buf_status(&stand_in->content);
}

static int hide_backends_logins(struct spec *spec)
{
    const struct backend *backend = backend_of_spec(spec);
    AUTO_STRV struct strv paths = { 0 };
    char real[PATH_MAX];
    int r = 0;

    if (backend->list_login_files)
        backend->list_login_files(spec, &paths);
    for (size_t i = 0; i < paths.count && r == 0; i++)
        if (path_find_file_or_pipe(paths.items[i], real))
            r = hide_file(spec, real);
    return paths.failed ? -ENOMEM : r;
}

/* Makes the stand-ins for env files and retired files. `texts` has each env file masked, or none if none was read. */
static int hide_sources(struct hushbox_spec *handle, const struct strv *texts, struct error *error)
{
    const struct strv *files = &handle->spec.options[OPTION_ENV_FILE], *retired = &handle->retired;
    int r = 0;

    for (size_t i = 0; i < files->count && r == 0; i++)
        r = hide_env_file(handle, files->items[i], i < texts->count ? texts->items[i] : NULL);
    for (size_t i = 0; i < retired->count && r == 0; i++)
        if (retired->items[i][0] == '/')
            r = hide_file(&handle->spec, retired->items[i]);
    if (r == 0)
        r = hide_backends_logins(&handle->spec);
    return r < 0 || retired->failed ? error_memory(error) : 0;
}

int values_list_source_files(const struct hushbox_spec *handle, struct strv *out)
{
    const struct spec *spec = &handle->spec;
    bool has_brokered = handle->retired.count;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        has_brokered |= secret_stays_outside(secret);
        if (secret_stays_outside(secret) && secret->source == SOURCE_FILE &&
            !values_is_process_path(secret->source_detail))
            strv_add(out, span_of(secret->source_detail));
    }
    for (size_t i = 0; i < spec->options[OPTION_ENV_FILE].count && has_brokered; i++)
        if (!values_is_process_path(spec->options[OPTION_ENV_FILE].items[i]))
            strv_add(out, span_of(spec->options[OPTION_ENV_FILE].items[i]));
    for (size_t i = 0; i < handle->retired.count; i++)
        if (handle->retired.items[i][0] == '/')
            strv_add(out, span_of(handle->retired.items[i]));
    return out->failed ? -ENOMEM : 0;
}

/* Whether every guest gets the caller's variable of that name. */
static bool is_inherited(struct span name)
{
    return span_among(name, TERMINAL_VARIABLES " " LOCALE_VARIABLES);
}

static int give_all(struct spec *spec, const struct strv *variables, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < variables->count && r == 0; i++) {
        struct span value = span_of(variables->items[i]), name = span_next(&value, '=');

        r = variables_give(spec, name, value, &spec->variables, error);
        if (r == 0 && spec_is_on(spec, OPTION_DRY_RUN) && strv_set(&spec->variables, name, SPAN("")) < 0)
            return error_memory(error);
    }
    return r;
}

/* Inherited variables have a list of their own, because an exec's must not override the sandbox's -e and env files. */
static int give_inherited(struct spec *spec, struct error *error)
{
    int r = 0;

    for (char **entry = environ; entry && *entry && r == 0; entry++) {
        struct span value = span_of(*entry), name = span_next(&value, '=');

        if (is_inherited(name) && !variables_find_secret(spec, name))
            r = variables_give(spec, name, value, &spec->inherited, error);
    }
    return r;
}

/* Records the placeholders of unbound credentials, so that an update that binds one keeps what the guest has. */
static int keep_unbound(struct hushbox_spec *handle, const struct env_mask *mask)
{
    strv_free(&handle->unbound);
    for (size_t i = 0; i < mask->withheld.count; i++) {
        struct span value = span_of(strv_get(&mask->variables, mask->withheld.items[i]));

        if (placeholder_is_valid(value))
            strv_printf(&handle->unbound, "placeholder.%s=%.*s", mask->withheld.items[i], SPAN_ARG(value));
    }
    return handle->unbound.failed ? -ENOMEM : 0;
}

static int name_withheld(struct hushbox_spec *handle, const struct strv *withheld, struct error *error)
{
    AUTO_BUF struct buf names = { 0 };
    size_t more = 0;

    for (size_t i = 0; i < withheld->count; i++) {
        if (strv_get(&handle->env_flags, withheld->items[i]))
            continue;
        if (buf_len(&names) < NAMES_MAX_BYTES)
            buf_printf(&names, "%s%s", buf_len(&names) ? ", " : "", withheld->items[i]);
        else
            more++;
    }
    if (more)
        buf_printf(&names, " and %zu more", more);
    strv_free(&handle->spec.warnings);
    if (buf_len(&names))
        strv_printf(&handle->spec.warnings,
                    "the guest gets placeholders that are bound to nothing for the env file's %s; to use one, add "
                    "--secret NAME@HOST, or -e NAME for its real value",
                    buf_string(&names));
    return names.failed || handle->spec.warnings.failed ? error_memory(error) : 0;
}

/* Lists each -e NAME that is to get its real value from an env file. A request gets none of the operator's this way. */
static void list_passed(const struct hushbox_spec *handle, struct strv *out)
{
    const struct strv *flags = &handle->spec.options[OPTION_ENV];

    for (size_t i = 0; i < flags->count && !handle->is_sealed; i++)
        if (!strchr(flags->items[i], '=') && !strv_get(&handle->env_flags, flags->items[i]))
            strv_add(out, span_of(flags->items[i]));
}

/* `sandbox` has the secrets. It differs from `handle` only for an exec. */
static int give_variables(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct strv *masked_texts,
                          struct error *error)
{
    static const struct strv nothing;
    const struct hushbox_spec *owner = handle->grant ? handle->grant : handle;
    AUTO_STRV struct strv passed = { 0 };
    AUTO(env_mask_free)
    struct env_mask mask = { .spec = &sandbox->spec,
                             .grant = handle->grant ? &handle->grant->spec : NULL,
                             .retired = &sandbox->retired,
                             .flags = owner->is_sealed ? &nothing : &owner->env_flags,
                             .passed = &passed,
                             .is_request = handle->is_sealed };
    struct spec *spec = &handle->spec;

    list_passed(owner, &passed);
    if (sandbox != handle)
        list_passed(sandbox, &passed);

    int r = passed.failed ? error_memory(error) : env_mask_make(&mask, &handle->env_texts, error);
    if (r < 0)
        return r;
    strv_free(&spec->variables);
    if ((r = give_all(spec, &mask.variables, error)) < 0 || (r = give_all(spec, &handle->env_flags, error)) < 0)
        return r;
    /* Retire env files that hold credentials, so that `cp` leaves them out too. */
    for (size_t i = 0; i < spec->options[OPTION_ENV_FILE].count && mask.hides_credentials; i++)
        if (!values_is_process_path(spec->options[OPTION_ENV_FILE].items[i]))
            values_retire(handle, span_of(spec->options[OPTION_ENV_FILE].items[i]));
    if (masked_texts && (strv_add_all(masked_texts, &mask.texts) < 0 || keep_unbound(handle, &mask) < 0))
        return error_memory(error);
    return name_withheld(handle, &mask.withheld, error);
}

int values_mask_again(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct error *error)
{
    return give_variables(handle, sandbox, NULL, error);
}

static int read_flag(struct hushbox_spec *handle, const char *text, struct error *error)
{
    struct span value = span_of(text), name = span_next(&value, '=');
    const struct spec_secret *secret = variables_find_named(&handle->spec, name);
    bool is_typed = secret && secret_traits[secret->kind].option == OPTION_SECRET;

    if (secret && secret_stays_outside(secret))
        return error_refuse(error, "-e %.*s clashes with --%s%s%s, which sets it to a placeholder; drop the -e",
                            SPAN_ARG(name), secret_kind_option_name(secret->kind), is_typed ? " " : "",
                            is_typed ? secret->name : "");

    /* As in Docker, a variable that the caller does not have stays unset. */
    const char *found = strchr(text, '=') ? value.data : strv_get(&handle->given, text);
    if (!found && !handle->is_sealed)
        found = getenv(text);
    return found && strv_set(&handle->env_flags, name, span_of(found)) < 0 ? error_memory(error) : 0;
}

/* Needs the secrets' values. The caller's terminal and locale come first, then env files, then -e; the last wins. */
static int give_environment(struct hushbox_spec *handle, struct strv *masked_texts, struct error *error)
{
    struct spec *spec = &handle->spec;
    int r = give_inherited(spec, error);

    for (size_t i = 0; i < spec->options[OPTION_ENV].count && r == 0; i++)
        r = read_flag(handle, spec->options[OPTION_ENV].items[i], error);
    if (r < 0 || (r = give_variables(handle, handle, masked_texts, error)) < 0 ||
        (r = variables_check_options(spec, spec, error)) < 0)
        return r;
    /* A grant's secrets were checked when it was resolved, and a tenant may mount its own as it likes. */
    if (!handle->is_sealed && (r = variables_check_mounted(spec, spec, error)) < 0)
        return r;
    if (variables_find_held(spec, span_of(spec_caller(spec, "PATH")), false))
        return error_refuse(error, "PATH contains a secret, which would hand it to the guest; take it out");
    return variables_check_command(spec, &spec->command, error);
}

static void withhold(struct values *values, const char *name)
{
    if (!span_among(span_of(name), "PATH HOME") && !is_inherited(span_of(name)))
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
            (is_descriptor(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode))))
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
    if (known || (is_descriptor(path) && (values->only || may_be_gone)))
        return 0;
    if ((r = source_check_path(values->spec, "--env-file", path, values->error)) < 0)
        return r;
    r = list_env_file(path, &entries, text, values->error);
    if (may_be_gone && (r == -ENOENT || r == -ETIMEDOUT))
        return 0;
    if (r == -ENOENT && is_descriptor(path))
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
        return error_wrap(values->error, r, "--%s has no token; set %s or %s, or log in so that '%s' works",
                          secret_kind_option_name(secret->kind), kind->alias, secret->name, kind->fallback_command);
    return value.failed ? error_memory(values->error)
                        : source_accept(values->spec, secret, buf_span(&value), values->error);
}

static int read_secret(struct values *values, struct spec_secret *secret)
{
    const char *variable = secret->source == SOURCE_ENV ? secret->source_detail : secret->name;
    const char *found = strv_get(&values->handle->given, secret->name);
    AUTO_BUF struct buf value = { 0 };
    int r;

    if (!found && !values->is_sealed && secret->source == SOURCE_DEFAULT && credential_kind_of(secret)->alias)
        return read_either_or_fallback(values, secret);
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
        return hide_descriptor(values, secret); /* reading a command or a descriptor has side effects */
    } else if ((r = hide_descriptor(values, secret)) < 0 || (r = read_source(values, secret, &value)) < 0) {
        return r;
    }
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
        if ((!only || strv_has(only, spec->secrets[i].name)) && (r = read_secret(values, &spec->secrets[i])) == 0)
            r = check_default_port(values, &spec->secrets[i]);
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
        r = hide_sources(values->handle, &values->masked_texts, values->error);
        return r == 0 && spec->backend_needs_environment ? pick_environment(values, &spec->source_environment) : r;
    }
    if ((r = read_secrets(values)) < 0)
        return r;
    if (!only && ((r = give_environment(values->handle, &values->masked_texts, values->error)) < 0 ||
                  (r = hide_sources(values->handle, &values->masked_texts, values->error)) < 0 ||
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
