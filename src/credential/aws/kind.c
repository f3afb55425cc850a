/*
 * An AWS key: a secret key that only ever signs, with its id and perhaps a session token. The three are one value, so
 * that they rotate together.
 */
#include "credential/kind.h"

#include "credential/aws/export.h"
#include "credential/aws/parts.h"
#include "credential/placeholder.h"
#include "credential/variables.h"

#define SECRET_ENDING "SECRET_ACCESS_KEY"
/* Java's SDK and Ansible still read this name. */
#define OLD_SECRET_NAME "AWS_SECRET_KEY"

/* The variables that go with a secret key's. */
struct aws_names {
    struct buf secret, id, token;
};

static void names_free(struct aws_names *names)
{
    buf_free(&names->secret);
    buf_free(&names->id);
    buf_free(&names->token);
}

static bool is_telling(struct span name)
{
    return span_eat_ending(&name, SECRET_ENDING) || span_is(name, OLD_SECRET_NAME);
}

/* R2_SECRET_ACCESS_KEY has R2_ACCESS_KEY_ID beside it, and so has a secret that is named R2. */
static bool names_make(const char *name, struct aws_names *out)
{
    struct span start = span_is(span_of(name), OLD_SECRET_NAME) ? SPAN("AWS") : span_of(name);
    const char *joint = span_eat_ending(&start, SECRET_ENDING) ? "" : "_";

    buf_printf(&out->secret, "%.*s%s" SECRET_ENDING, SPAN_ARG(start), joint);
    buf_printf(&out->id, "%.*s%sACCESS_KEY_ID", SPAN_ARG(start), joint);
    buf_printf(&out->token, "%.*s%sSESSION_TOKEN", SPAN_ARG(start), joint);
    return !out->secret.failed && !out->id.failed && !out->token.failed;
}

/* The variable that the secret key has on the host, or would have. */
static const char *name_on_host(const struct spec_secret *secret)
{
    return secret->source == SOURCE_ENV && is_telling(span_of(secret->source_detail)) ? secret->source_detail
                                                                                      : secret->name;
}

/* Such a variable is given, swapped and rotated by itself. */
static bool is_own_secret(const struct spec *spec, const struct buf *name)
{
    const struct spec_secret *secret = variables_find_secret(spec, buf_span(name));

    return secret && secret_stays_outside(secret);
}

static struct span trim(const struct spec_secret *secret, struct span value)
{
    (void)secret;
    span_eat(&value, BYTE_ORDER_MARK);
    return span_trim(value);
}

/* Takes a value in either form. Returns whether it was JSON. */
static bool read_value(struct span value, struct aws_export *out)
{
    if (aws_export_read(value, out))
        return true;
    aws_export_free(out);
    *out = (struct aws_export){ 0 };
    buf_add(&out->secret, value);
    return false;
}

/* Even if it is malformed, so that it is then refused as what it is. */
static bool is_meant_as_json(struct span value)
{
    return span_contains(value, SPAN("\"SecretAccessKey\""));
}

/* With --secret-in, the user has said that the value is sent as it is. It can sign even so. */
static bool recognise(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    (void)spec;
    return !secret->places && !secret->headers.count && (is_telling(span_of(secret->name)) || is_meant_as_json(value));
}

static struct span get_trimmed(const struct strv *variables, const char *name)
{
    return span_trim(span_of(strv_get(variables, name)));
}

static void take_if_lacking(struct buf *out, const struct spec *spec, const struct strv *variables,
                            const struct buf *name)
{
    if (buf_len(out) == 0 && !is_own_secret(spec, name))
        buf_add(out, get_trimmed(variables, buf_string(name)));
}

/* The id and the token come from beside the secret key, or else from a place that has no other key of its own. */
static void find_companions(const struct spec *spec, const struct spec_secret *secret, const struct aws_names *names,
                            const struct strv *const *places, struct aws_export *key)
{
    const char *name = name_on_host(secret);

    for (size_t i = 0; places[i]; i++) {
        if (span_equal(get_trimmed(places[i], name), buf_span(&key->secret))) {
            take_if_lacking(&key->id, spec, places[i], &names->id);
            take_if_lacking(&key->token, spec, places[i], &names->token);
        }
    }
    if (buf_len(&key->id))
        return;
    take_if_lacking(&key->id, spec, &spec->options[OPTION_ENV], &names->id);
    for (size_t i = 0; places[i]; i++) {
        struct span id = get_trimmed(places[i], buf_string(&names->id));

        if (get_trimmed(places[i], name).len || (id.len && buf_len(&key->id) && !span_equal(id, buf_span(&key->id))))
            continue;
        take_if_lacking(&key->id, spec, places[i], &names->id);
        take_if_lacking(&key->token, spec, places[i], &names->token);
    }
}

static bool is_passed(const struct spec *spec, const struct strv *const *places, const char *name)
{
    const struct strv *flags = &spec->options[OPTION_ENV];
    struct span written = get_trimmed(flags, name);

    for (size_t i = 0; places[i] && strv_has(flags, name); i++)
        if (get_trimmed(places[i], name).len)
            return true;
    return written.len && !span_starts(written, "{{");
}

static int gather(const struct spec *spec, const struct spec_secret *secret, const struct strv *const *places,
                  struct buf *value, struct error *error)
{
    AUTO(names_free) struct aws_names names = { 0 };
    AUTO_AWS_EXPORT struct aws_export key = { 0 };
    struct span text = trim(secret, buf_span(value));

    if (!names_make(name_on_host(secret), &names))
        return error_memory(error);
    if (is_passed(spec, places, buf_string(&names.token)))
        return error_refuse(
            error,
            "-e %s would hand the guest a part of the AWS key %s; drop the -e, and the guest gets a placeholder there",
            buf_string(&names.token), secret->name);
    /* A refresh reads only the source, and would lose what was gathered. check() refuses the others. */
    if (read_value(text, &key) || secret->refresh_ms || text.len == 0 || is_meant_as_json(text))
        return 0;
    find_companions(spec, secret, &names, places, &key);
    buf_clear(value);
    aws_export_write(&key, value);
    return 0;
}

/* A short secret key will do, since it is never sent. */
static int check(const struct spec_secret *secret, struct span value, struct error *error)
{
    AUTO_AWS_EXPORT struct aws_export key = { 0 };
    bool is_json = read_value(value, &key);
    struct span id = buf_span(&key.id);

    if (aws_export_has_failed(&key))
        return error_memory(error);
    if ((!is_json && is_meant_as_json(value)) || !span_fits_in_header(buf_span(&key.secret)))
        return error_refuse(error,
                            "the value of %s is not one AWS key; give the secret key alone, or the JSON that "
                            "'aws configure export-credentials' prints",
                            secret->name);
    if (!span_fits_in_header(id) || span_until(id, " \t,").len < id.len || !span_fits_in_header(buf_span(&key.token)))
        return error_refuse(error,
                            "the key id or the session token of %s has a byte that a request cannot carry, such as a "
                            "line break; remove it",
                            secret->name);
    return 0;
}

static int make_placeholder(const struct secret *value, char **out)
{
    AUTO_AWS_EXPORT struct aws_export key = { 0 };

    read_value(secret_expose(value), &key);
    return placeholder_make_like(buf_span(&key.secret), out);
}

static int note_variable(const struct spec *spec, struct spec_secret *secret, const struct buf *name, struct span text)
{
    return text.len && !is_own_secret(spec, name) ? secret_set_variable(secret, buf_span(name), text) : 0;
}

static int note_variables(const struct spec *spec, struct spec_secret *secret, const char *name, struct span id)
{
    const struct secret_part *token = secret_find_part(secret, AWS_PART_TOKEN);
    AUTO(names_free) struct aws_names names = { 0 };

    return !names_make(name, &names) || note_variable(spec, secret, &names.secret, span_of(secret->placeholder)) < 0 ||
                   note_variable(spec, secret, &names.id, id) < 0
               ? -ENOMEM
               : note_variable(spec, secret, &names.token, span_of(token ? token->placeholder : NULL));
}

static int split(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO_AWS_EXPORT struct aws_export key = { 0 };
    AUTO_BUF struct buf token_placeholder = { 0 };

    read_value(secret_expose(secret->value), &key);
    placeholder_add_for_part(&token_placeholder, secret, AWS_PART_TOKEN, SPAN(""));
    if (aws_export_has_failed(&key) || token_placeholder.failed)
        return error_memory(error);

    int r = secret_add_part(secret, AWS_PART_SECRET, buf_span(&key.secret), span_of(secret->placeholder));
    if (r == 0 && buf_len(&key.token))
        r = secret_add_part(secret, AWS_PART_TOKEN, buf_span(&key.token), buf_span(&token_placeholder));
    if (r < 0)
        return error_set(error, r, "lock %s in memory; raise the limit that 'ulimit -l' shows", secret->name);
    if (strv_set(&secret->facts, SPAN(AWS_FACT_ID), buf_span(&key.id)) < 0 ||
        note_variables(spec, secret, secret->name, buf_span(&key.id)) < 0 ||
        note_variables(spec, secret, name_on_host(secret), buf_span(&key.id)) < 0)
        return error_memory(error);
    return 0;
}

/* No refusal, since a program may have the id in its own settings. */
static void warn(const struct spec *spec, const struct spec_secret *secret, struct buf *out)
{
    const struct strv *flags = &spec->options[OPTION_ENV];
    AUTO(names_free) struct aws_names names = { 0 };

    if (get_trimmed(&secret->facts, AWS_FACT_ID).len || !names_make(secret->name, &names))
        return;

    const char *id = buf_string(&names.id);
    if (!is_own_secret(spec, &names.id) && !strv_has(flags, id) && !strv_get(flags, id))
        buf_printf(out, "the AWS key %s has no id, which a client needs to sign; set %s beside it, or add -e %s=ID",
                   secret->name, id, id);
}

static void give(const struct spec_secret *secret, const struct credential_guest *guest)
{
    guest->set_variable(guest->context, secret->name, secret->placeholder);
    for (size_t i = 0; i < secret->facts.count; i++) {
        struct span text = span_of(secret->facts.items[i]), fact = span_next(&text, '=');
        struct secret_name name;

        if (span_eat(&fact, SECRET_FACT_VARIABLE) && span_copy(fact, name.text, sizeof(name.text)))
            guest->set_variable(guest->context, name.text, text.data);
    }
}

const struct credential_kind aws_kind = {
    .description = "an AWS key that signs for",
    .usual_command = "aws configure export-credentials",
    .recognise = recognise,
    .gather = gather,
    .trim = trim,
    .check = check,
    .make_placeholder = make_placeholder,
    .split = split,
    .warn = warn,
    .give = give,
};
