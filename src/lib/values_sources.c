#include "lib/values_sources.h"

#include "backend/backend.h"

#include <stdio.h>

bool values_is_process_path(const char *path)
{
    return path_within(path, "/dev") || path_within(path, "/proc");
}

bool values_is_descriptor(const char *path)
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

int values_hide_descriptor(struct hushbox_spec *handle, const struct spec_secret *secret, struct error *error)
{
    char descriptor[64], real[PATH_MAX];

    snprintf(descriptor, sizeof(descriptor), "/proc/self/fd/%s", secret->source_detail);

    const char *path = secret->source == SOURCE_FD ? descriptor : secret->source_detail;
    if (secret->source == SOURCE_COMMAND || !values_is_process_path(path) || !path_find_file_or_pipe(path, real))
        return 0;
    values_retire(handle, span_of(real));
    return hide_file(&handle->spec, real) < 0 ? error_memory(error) : 0;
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

int values_hide_sources(struct hushbox_spec *handle, const struct strv *texts, struct error *error)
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
