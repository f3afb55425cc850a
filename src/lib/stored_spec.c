#include "lib/stored_spec.h"

#include "credential/placeholder.h"
#include "credential/storable.h"
#include "proto/control.h"

#define MAIN "main=true"
#define SEALED "sealed=true"
#define PASSING "passing."
#define UNUSABLE_PROXY PASSING "unusable-proxy=true"

/* These variables decide what the guest sees, which must not depend on who starts the sandbox next, or where. */
static const char *const kept_of_caller[] = { "PWD", "PATH" };

void stored_copy_image(const struct strv *fields, struct strv *out)
{
    for (size_t i = 0; i < fields->count; i++) {
        struct span field = span_of(fields->items[i]);

        if (span_has(field, '=') && span_among(span_until(field, "="), "entrypoint cmd env user workdir digest scope"))
            strv_add(out, field);
    }
}

static void put_placeholders(const struct spec *spec, struct strv *fields)
{
    for (size_t i = 0; i < spec->secret_count; i++) {
        AUTO_BUF struct buf key = { 0 };

        buf_printf(&key, "placeholder.%s", spec->secrets[i].name);
        fields->failed |= key.failed;
        if (spec->secrets[i].placeholder)
            strv_set(fields, buf_span(&key), span_of(spec->secrets[i].placeholder));
    }
}

static bool is_passing(const struct hushbox_spec *handle, enum option_id id, const char *item)
{
    return (option_table[id].flags & HUSHBOX_OPTION_START) && strv_has(&handle->passing, item);
}

/* The fields that each start writes anew. */
static void put_sources(const struct hushbox_spec *handle, struct strv *fields)
{
    const struct strv *options = handle->spec.options;

    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        for (size_t i = 0; i < options[id].count; i++)
            if (is_passing(handle, id, options[id].items[i]))
                strv_printf(fields, PASSING "%s=%s", option_table[id].name, options[id].items[i]);
    for (size_t i = 0; i < handle->retired.count; i++)
        strv_printf(fields, "retired=%s", handle->retired.items[i]);
    if (handle->has_unusable_proxy)
        strv_add(fields, SPAN(UNUSABLE_PROXY));
    strv_set_all(fields, &handle->unbound);
    put_placeholders(&handle->spec, fields);
}

int stored_check(const struct hushbox_spec *handle, struct error *error)
{
    const struct spec *spec = &handle->spec, *grant = handle->grant ? &handle->grant->spec : NULL;
    int r;

    /* A tenant gets advice of its own, as a request cannot pass a variable of the host with -e NAME. */
    for (size_t i = 0; grant && i < spec->options[OPTION_ENV].count; i++) {
        const char *item = spec->options[OPTION_ENV].items[i];

        if (!strv_has(&grant->options[OPTION_ENV], item) && storable_check_item(spec, OPTION_ENV, item, NULL) < 0)
            return error_refuse(error,
                                "a sandbox's env is stored, and the value of %.*s is a credential; give it under "
                                "secrets, or in the env of each exec",
                                SPAN_ARG(span_until(span_of(item), "=")));
    }
    /* The grant's options are not searched for a request's values: a refusal would confirm a guess at a cmd: text. */
    if ((r = storable_check_options(spec, spec, grant, error)) < 0 ||
        (grant && (r = storable_check_options(grant, grant, NULL, error)) < 0))
        return r;
    return storable_check_command(&spec->command, error);
}

int stored_put(const struct hushbox_spec *handle, uint32_t launch_flags, struct strv *fields, struct error *error)
{
    const struct spec *spec = &handle->spec;

    if (span_has(span_of(spec_get(spec, OPTION_UPSTREAM_PROXY)), '@'))
        return error_refuse(error, "a named sandbox's options are stored, and --upstream-proxy has a login; set "
                                   "HTTPS_PROXY instead, which is read at each start");
    if (launch_flags & LAUNCH_FLEETING)
        strv_add(fields, SPAN(ITEM_FLEETING));
    if (launch_flags & LAUNCH_COMMAND)
        strv_add(fields, SPAN(MAIN));
    if (handle->is_sealed)
        strv_add(fields, SPAN(SEALED));
    stored_copy_image(&spec->storage.image, fields);
    for (size_t i = 0; i < spec->command.count; i++)
        strv_printf(fields, "command=%s", spec->command.items[i]);
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        for (size_t i = 0; i < spec->options[id].count && option_traits[id].is_stored; i++)
            if (!is_passing(handle, id, spec->options[id].items[i]))
                strv_printf(fields, "option.%s=%s", option_table[id].name, spec->options[id].items[i]);
    for (size_t i = 0; i < COUNT(kept_of_caller); i++)
        strv_printf(fields, "caller.%s=%s", kept_of_caller[i], spec_caller(spec, kept_of_caller[i]));
    put_sources(handle, fields);
    return fields->failed ? error_memory(error) : 0;
}

int stored_note_start(const struct hushbox_spec *handle, struct store *store, struct item *item, struct error *error)
{
    AUTO_STRV struct strv before = item->fields;
    struct strv *fields = &item->fields;

    *fields = (struct strv){ 0 };
    for (size_t i = 0; i < before.count; i++)
        if (!span_starts(span_of(before.items[i]), PASSING) && !span_starts(span_of(before.items[i]), "retired="))
            strv_add(fields, span_of(before.items[i]));
    put_sources(handle, fields);
    if (fields->failed)
        return error_memory(error);

    /* Most starts change nothing, and must not need room on the disk. */
    bool is_same = fields->count == before.count;
    for (size_t i = 0; i < fields->count && is_same; i++)
        is_same = strv_has(&before, fields->items[i]);
    return is_same ? 0 : item_put_fields(store, item, error);
}

int stored_get(const struct item *item, struct hushbox_spec *out, struct error *error)
{
    struct spec *spec = &out->spec;
    int r = 0;

    for (size_t i = 0; i < item->fields.count && r >= 0; i++) {
        struct span value = span_of(item->fields.items[i]), key = span_next(&value, '=');

        if (span_eat(&key, "option.")) {
            /* An unknown option is never skipped, since it might confine the guest. */
            if ((r = option_find(key, "--", NULL)) < 0)
                return error_refuse(error,
                                    "'%s' has the option --%.*s, which this hushbox does not know; use a newer one",
                                    item->name, SPAN_ARG(key));
            r = strv_add(&spec->options[r], value);
        } else if (span_eat(&key, "caller.")) {
            r = strv_set(&spec->caller, key, value);
        } else if (span_is(key, "command") || span_is(key, "retired")) {
            r = strv_add(span_is(key, "command") ? &spec->command : &out->retired, value);
        }
    }
    out->is_sealed = strv_has(&item->fields, SEALED);
    stored_copy_image(&item->fields, &spec->storage.image);
    return r < 0 || spec->storage.image.failed ? error_memory(error) : 0;
}

int stored_get_passing(const struct item *item, struct hushbox_spec *out, struct error *error)
{
    out->has_unusable_proxy = strv_has(&item->fields, UNUSABLE_PROXY);
    for (size_t i = 0; i < item->fields.count; i++) {
        struct span value = span_of(item->fields.items[i]), key = span_next(&value, '=');
        int id = span_eat(&key, PASSING) ? option_find(key, "--", NULL) : -ENOENT;

        if (id >= 0 && (strv_add(&out->spec.options[id], value) < 0 || strv_add(&out->passing, value) < 0))
            return error_memory(error);
    }
    return 0;
}

int stored_get_placeholders(const struct item *item, struct spec *spec, struct error *error)
{
    for (size_t i = 0; i < item->fields.count; i++) {
        struct span value = span_of(item->fields.items[i]), key = span_next(&value, '=');
        struct spec_secret *secret = span_eat(&key, "placeholder.") ? spec_find_secret(spec, key) : NULL;

        if (secret && secret_stays_outside(secret) && !secret->placeholder && placeholder_is_valid(value) &&
            !(secret->placeholder = span_dup(value)))
            return error_memory(error);
    }
    return 0;
}

uint32_t stored_launch_flags(const struct item *item)
{
    return (strv_has(&item->fields, MAIN) ? LAUNCH_COMMAND : 0) |
           (strv_has(&item->fields, ITEM_FLEETING) ? LAUNCH_FLEETING : 0);
}

void stored_get_option(const struct item *item, enum option_id id, struct strv *out)
{
    AUTO_BUF struct buf key = { 0 };

    buf_printf(&key, "option.%s", option_table[id].name);
    out->failed |= key.failed;
    strv_get_all(&item->fields, buf_string(&key), out);
}

static bool differs(const char *given, const char *stored)
{
    return given && !span_is(span_of(stored), given);
}

int stored_inherit(struct spec *spec, bool is_request, struct error *error)
{
    const char *name = spec_get(spec, OPTION_FORK);
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item source = { 0 };
    int r;

    if (!name)
        return 0;
    if (spec_get(spec, OPTION_IMAGE) || spec_get(spec, OPTION_FROM))
        return error_refuse(error, "a fork has the files of '%s'; leave out --image and --from", name);
    if ((r = store_open(spec, &store, error)) < 0 ||
        (r = item_get(&store, ITEM_SANDBOX, name, &source, NULL, error)) < 0)
        return r;
    if (differs(spec_get(spec, OPTION_HOST), strv_get(&source.fields, "option.host")))
        return error_refuse(error, "a fork runs on the machine that has the files of '%s'; leave out --host", name);

    bool has_same_backend = !differs(spec_get(spec, OPTION_BACKEND), strv_get(&source.fields, "option.backend"));
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_traits *traits = &option_traits[id];

        if (!spec->options[id].count && traits->is_inherited && (has_same_backend || !traits->backend) &&
            !(is_request && traits->tenant == TENANT_FORBIDDEN))
            stored_get_option(&source, id, &spec->options[id]);
        if (spec->options[id].failed)
            return error_memory(error);
    }
    return strv_add(&spec->options[OPTION_FROM], span_of(name)) < 0 ? error_memory(error) : 0;
}
