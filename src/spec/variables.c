#include "spec/variables.h"

/* A shorter secret is looked for only as a whole value, since it turns up in other text by chance. */
#define SEARCH_MIN_BYTES 5
/* The kernel's limit on one variable. */
#define VARIABLE_MAX_BYTES (128 * KIB - 1)

static bool holds(struct span text, const struct secret *secret)
{
    return secret && (secret_len(secret) < SEARCH_MIN_BYTES ? span_equal : span_contains)(text, secret_expose(secret));
}

const struct spec_secret *variables_find_held(const struct spec *spec, struct span text, bool mounted_too)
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

int variables_give(const struct spec *spec, struct span name, struct span value, struct strv *out, struct error *error)
{
    const struct spec_secret *held = variables_find_held(spec, value, false);
    AUTO_BUF struct buf expanded = { 0 };

    if (held)
        return error_refuse(error,
                            "the variable %.*s contains the secret %s, which would hand it to the guest; "
                            "write {{%s}} in its place",
                            SPAN_ARG(name), held->name, held->name);
    expand(spec, value, &expanded);
    if (name.len + 1 + buf_len(&expanded) > VARIABLE_MAX_BYTES)
        return error_refuse(error, "the variable %.*s is longer than the kernel's 128 KiB; pass it as a file",
                            SPAN_ARG(name));
    return expanded.failed || strv_set(out, name, buf_span(&expanded)) < 0 ? error_memory(error) : 0;
}

const struct spec_secret *variables_find_secret(const struct spec *spec, struct span name)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (spec->secrets[i].source == SOURCE_ENV && span_is(name, spec->secrets[i].source_detail))
            return &spec->secrets[i];
    return spec_find_secret(spec, name);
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
