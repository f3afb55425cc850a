#include "credential/storable.h"

#include "credential/guess.h"
#include "credential/variables.h"
#include "spec/key_shapes.h"

#define WHY "a named sandbox's options are stored, and "

static bool has_credential(struct span name, struct span text)
{
    return guess_credential(name, text, GUESS_SURE, &(struct span){ 0 });
}

/* An echo or printf of plain text holds the value itself, even if the command is not run now. */
static bool only_prints(struct span command)
{
    command = span_trim(command);
    return (span_eat(&command, "echo ") || span_eat(&command, "printf ")) && command.len >= KEY_SHAPES_MIN_BYTES &&
           span_until(command, "$`|<>;&").len == command.len;
}

int storable_check_item(const struct spec *spec, enum option_id id, const char *item, struct error *error)
{
    struct span text = span_of(item), name = SPAN("");

    if (id == OPTION_ENV || option_traits[id].field == FIELD_CREDENTIAL_DETAIL)
        name = span_next(&text, '=');

    bool is_command = id == OPTION_SECRET_FROM && span_eat(&text, "cmd:");
    if (!variables_find_held(spec, text, true) && !has_credential(id == OPTION_ENV ? name : SPAN(""), text) &&
        !(is_command && only_prints(text)))
        return 0;
    if (id == OPTION_ENV)
        return error_refuse(error,
                            WHY "the value of -e %.*s is a credential; export it and give -e %.*s alone, or keep it "
                                "from the guest with --secret %.*s@HOST",
                            SPAN_ARG(name), SPAN_ARG(name), SPAN_ARG(name));
    if (is_command)
        return error_refuse(error,
                            WHY "the command for %.*s has a credential in it; export that and write $VARIABLE in "
                                "single quotes, or use file:PATH or env:VARIABLE",
                            SPAN_ARG(name));
    return error_refuse(error, WHY "--%s has a credential in it; take it out%s", option_table[id].name,
                        span_has(text, '/') && (option_table[id].flags & HUSHBOX_OPTION_POLICY)
                            ? ", and write '*' for it in a path"
                            : "");
}

int storable_check_options(const struct spec *spec, const struct spec *options, const struct spec *known,
                           struct error *error)
{
    int r = 0;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct strv *items = &options->options[id];

        /* A login in the proxy's URL is refused elsewhere, with its own advice. */
        if (id == OPTION_UPSTREAM_PROXY || (id != OPTION_NAME && !option_traits[id].is_stored))
            continue;
        for (size_t i = 0; i < items->count && r == 0; i++)
            if (!known || !strv_has(&known->options[id], items->items[i]))
                r = storable_check_item(spec, id, items->items[i], error);
    }
    return r;
}

int storable_check_command(const struct strv *command, struct error *error)
{
    for (size_t i = 0; i < command->count; i++)
        if (has_credential(SPAN(""), span_of(command->items[i])))
            return error_refuse(error, "a named sandbox's command is stored, and this one has a credential in it; "
                                       "export that, add -e NAME or --secret NAME@HOST, and write sh -c '... $NAME'");
    return 0;
}
