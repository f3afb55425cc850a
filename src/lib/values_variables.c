#include "lib/values_variables.h"

#include "credential/placeholder.h"
#include "credential/variables.h"
#include "lib/values_sources.h"
#include "workspace/env/env_mask.h"

/* Limits the list of names in a warning, so that the advice after the list is not cut off. */
#define NAMES_MAX_BYTES 512
#define TERMINAL_VARIABLES "TERM COLORTERM NO_COLOR TERM_PROGRAM"
/* The real locale variables, by name: SSH lets every LC_ name through, so people put anything in such variables. */
#define LOCALE_VARIABLES \
    "LANG LANGUAGE TZ LC_ALL LC_CTYPE LC_COLLATE LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME LC_PAPER LC_NAME " \
    "LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION"

bool values_is_inherited(struct span name)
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

        if (values_is_inherited(name) && !variables_find_secret(spec, name))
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

int values_give_environment(struct hushbox_spec *handle, struct strv *masked_texts, struct error *error)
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
