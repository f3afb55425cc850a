#include "credential/variables.h"

#include "credential/encoded_search.h"
#include "credential/kind.h"
#include "spec/key_shapes.h"
#include "spec/secret_value.h"

/* Shorter values are not searched for. Only a mounted secret can be so short. */
#define SEARCH_MIN_BYTES 5
/* The kernel's limit on one variable. */
#define VARIABLE_MAX_BYTES (128 * KIB - 1)

/* A password such as "postgres" is also the name of a user, a command and an image. */
static bool turns_up_by_chance(struct span value)
{
    size_t letters = 0;

    while (letters < value.len && value.data[letters] >= 'a' && value.data[letters] <= 'z')
        letters++;
    return value.len < (letters == value.len ? KEY_SHAPES_MIN_BYTES : SEARCH_MIN_BYTES);
}

/* Empty for a value that is not searched for. */
static struct span sought_text(const struct spec_secret *secret, const struct secret_part *part, bool guest_held_too)
{
    struct span value = key_shapes_bare(secret_expose(part->value));

    return turns_up_by_chance(value) || !(guest_held_too || secret_stays_outside(secret)) ? SPAN("") : value;
}

const struct spec_secret *variables_find_plain(const struct spec *spec, struct span text, bool guest_held_too)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        FOR_EACH_SOUGHT (part, secret) {
            struct span value = sought_text(secret, &part, guest_held_too);

            if (value.len && span_contains(text, value))
                return secret;
        }
    }
    return NULL;
}

const struct spec_secret *variables_find_held(const struct spec *spec, struct span text, bool guest_held_too)
{
    struct span values[SPEC_MAX_SECRETS + SECRET_MAX_PARTS];
    const struct spec_secret *owners[COUNT(values)];
    size_t count = 0, found;

    /* Each search decodes the text, so it takes as many values as fit. */
    for (size_t i = 0; i < spec->secret_count; i++) {
        FOR_EACH_SOUGHT (part, &spec->secrets[i]) {
            owners[count] = &spec->secrets[i];
            values[count++] = sought_text(&spec->secrets[i], &part, guest_held_too);
        }
        if (count < SPEC_MAX_SECRETS && i + 1 < spec->secret_count)
            continue;
        if (encoded_search_value(text, values, count, &found))
            return owners[found];
        count = 0;
    }
    return NULL;
}

/* Replaces each {{NAME}} with that secret's placeholder. Other braces are someone else's template, and stay. */
static void expand(const struct spec *spec, struct span value, struct buf *out)
{
    while (value.len) {
        struct span name = span_until(span_head(span_skip(value, 2), NAME_MAX), "{}");
        const struct spec_secret *secret = NULL;

        if (span_starts(value, "{{") && span_starts(span_skip(value, 2 + name.len), "}}"))
            secret = spec_find_secret(spec, span_trim(name));
        if (secret && secret_stays_outside(secret)) {
            buf_add_string(out, secret_shown(secret));
            value = span_skip(value, name.len + 4);
        } else {
            buf_add_char(out, value.data[0]);
            value = span_skip(value, 1);
        }
    }
}

int variables_check(const struct spec *spec, struct span name, struct span value, struct error *error)
{
    const struct spec_secret *held = variables_find_plain(spec, name, false);

    if (held)
        return error_refuse(error, "a variable's name contains the secret %s; write NAME=VALUE", held->name);
    if (!(held = variables_find_held(spec, value, false)))
        return 0;
    if (variables_find_plain(spec, value, false) != held)
        return error_refuse(error,
                            "the variable %.*s contains the secret %s, encoded, which would hand it to the guest; "
                            "leave it out, and have the guest build it from $%s",
                            SPAN_ARG(name), held->name, held->name);
    /* {{NAME}} would be the whole string, and would point a TEST_DATABASE_URL at the other one's database. */
    if (held->kind == SECRET_KIND_postgres && strv_get(&held->facts, SECRET_FACT_SHOWN))
        return error_refuse(error,
                            "the variable %.*s contains the password of %s, which would hand it to the guest; "
                            "bind it too, with --secret %.*s@HOST:PORT",
                            SPAN_ARG(name), held->name, SPAN_ARG(name));
    return error_refuse(error,
                        "the variable %.*s contains the secret %s, which would hand it to the guest; "
                        "write {{%s}} in its place",
                        SPAN_ARG(name), held->name, held->name);
}

int variables_give(const struct spec *spec, struct span name, struct span value, struct strv *out, struct error *error)
{
    AUTO_BUF struct buf expanded = { 0 };
    int r = variables_check(spec, name, value, error);

    if (r < 0)
        return r;
    expand(spec, value, &expanded);
    if (name.len + 1 + buf_len(&expanded) > VARIABLE_MAX_BYTES)
        return error_refuse(error, "the variable %.*s is longer than the kernel's 128 KiB; pass it as a file",
                            SPAN_ARG(name));
    return expanded.failed || strv_set(out, name, buf_span(&expanded)) < 0 ? error_memory(error) : 0;
}

const struct spec_secret *variables_find_named(const struct spec *spec, struct span name)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (credential_kind_of(secret)->alias && span_is(name, credential_kind_of(secret)->alias))
            return secret;
    return spec_find_secret(spec, name);
}

const struct spec_secret *variables_find_secret(const struct spec *spec, struct span name)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (spec->secrets[i].source == SOURCE_ENV && span_is(name, spec->secrets[i].source_detail))
            return &spec->secrets[i];
    return variables_find_named(spec, name);
}

int variables_check_mounted(const struct spec *holder, const struct spec *brokered, struct error *error)
{
    FOR_EACH (const struct spec_secret, secret, holder->secrets, holder->secret_count) {
        const struct spec_secret *held = !secret_stays_outside(secret) && secret->value
                                             ? variables_find_held(brokered, secret_expose(secret->value), false)
                                             : NULL;

        if (held)
            return error_refuse(
                error, "--%s %s would hand the guest the value of %s, which --%s keeps from it; choose one",
                secret_kind_option_name(secret->kind), secret->name, held->name, secret_kind_option_name(held->kind));
    }
    return 0;
}

int variables_check_options(const struct spec *spec, const struct spec *options, struct error *error)
{
    static const enum option_id seen[] = { OPTION_ENTRYPOINT, OPTION_WORKDIR, OPTION_USER, OPTION_NAME, OPTION_VOLUME };

    for (size_t s = 0; s < COUNT(seen); s++) {
        for (size_t i = 0; i < options->options[seen[s]].count; i++) {
            const struct spec_secret *held =
                variables_find_held(spec, span_of(options->options[seen[s]].items[i]), false);

            if (held)
                return error_refuse(error, "--%s contains the secret %s, which would hand it to the guest; take it out",
                                    option_table[seen[s]].name, held->name);
        }
    }
    return 0;
}

int variables_check_command(const struct spec *spec, const struct strv *command, struct error *error)
{
    for (size_t i = 0; i < command->count; i++) {
        const struct spec_secret *held = variables_find_held(spec, span_of(command->items[i]), true);

        if (held)
            return error_refuse(error,
                                "the command contains the value of %s, probably put there by your shell; "
                                "use single quotes, as in sh -c '... $%s ...'",
                                held->name, held->name);
    }
    return 0;
}
