#include "spec/secret_value.h"

#include "spec/key_shapes.h"

#include <stdio.h>

_Static_assert(SECRET_MAX_PARTS <= UINT8_MAX, "the count of parts is sent as one byte");

static void free_part(struct secret_part *part)
{
    free(part->name);
    secret_free(part->value);
    free(part->placeholder);
}

static int add_part(struct spec_secret *secret, struct span name, struct span value, struct span placeholder)
{
    if (secret->part_count == SECRET_MAX_PARTS)
        return -E2BIG;

    struct secret_part part = { span_dup(name), NULL, span_dup(placeholder) };
    int r = part.name && part.placeholder ? secret_new(value, &part.value) : -ENOMEM;

    if (r == 0 && !PUSH(secret->parts, secret->part_count, part))
        r = -ENOMEM;
    if (r < 0)
        free_part(&part);
    return r;
}

int secret_add_part(struct spec_secret *secret, const char *name, struct span value, struct span placeholder)
{
    return add_part(secret, span_of(name), value, placeholder);
}

const struct secret_part *secret_find_part(const struct spec_secret *secret, const char *name)
{
    FOR_EACH (const struct secret_part, part, secret->parts, secret->part_count)
        if (strcmp(part->name, name) == 0)
            return part;
    return NULL;
}

const char *secret_shown(const struct spec_secret *secret)
{
    const char *shown = strv_get(&secret->facts, SECRET_FACT_SHOWN);

    return shown ? shown : secret->placeholder;
}

bool secret_target_lacks_port(const struct rule *target)
{
    struct span text = span_of(target->text), host, port;

    return span_until(text, " /").len == text.len && !authority_split(text, &host, &port);
}

void secret_set_default_port(const struct spec *spec, struct spec_secret *secret, uint16_t port)
{
    char text[sizeof("65535")];

    snprintf(text, sizeof(text), "%u", port);
    for (size_t i = 0; i < secret->target_count; i++)
        if (secret_target_lacks_port(&spec->policy.rules[secret->targets[i]]))
            strv_set(&secret->facts, SPAN(SECRET_FACT_DEFAULT_PORT), span_of(text));
}

int spec_settle_ports(struct spec *spec, const struct spec *known, struct error *error)
{
    bool has_changed = false;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        const struct spec_secret *namesake =
            known && !secret->value ? spec_find_secret(known, span_of(secret->name)) : NULL;
        uint64_t port;

        if (!span_to_number(span_of(strv_get(&(namesake ? namesake : secret)->facts, SECRET_FACT_DEFAULT_PORT)),
                            UINT16_MAX, &port))
            port = 443;
        for (size_t i = 0; i < secret->target_count; i++) {
            struct rule *target = &spec->policy.rules[secret->targets[i]];

            if (target->ports[0].first == port || !secret_target_lacks_port(target))
                continue;
            target->ports[0] = (struct port_range){ (uint16_t)port, (uint16_t)port };
            target->is_narrowed = false;
            has_changed = true;
        }
    }
    return has_changed ? policy_settle_targets(&spec->policy, error) : 0;
}

int secret_set_variable(struct spec_secret *secret, struct span name, struct span text)
{
    AUTO_BUF struct buf fact = { 0 };

    buf_printf(&fact, SECRET_FACT_VARIABLE "%.*s", SPAN_ARG(name));
    return fact.failed ? -ENOMEM : strv_set(&secret->facts, buf_span(&fact), text);
}

const char *secret_find_variable(const struct spec *spec, struct span name)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        for (size_t i = 0; i < secret->facts.count; i++) {
            struct span text = span_of(secret->facts.items[i]), fact = span_next(&text, '=');

            if (span_eat(&fact, SECRET_FACT_VARIABLE) && span_equal(fact, name))
                return text.data;
        }
    }
    return NULL;
}

void secret_forget_value(struct spec_secret *secret)
{
    secret_free(TAKE(secret->value));
    while (secret->part_count)
        free_part(&secret->parts[--secret->part_count]);
    free(TAKE(secret->parts));
}

void secret_free_value(struct spec_secret *secret)
{
    secret_forget_value(secret);
    strv_free(&secret->facts);
}

void secret_move_value(struct spec_secret *to, struct spec_secret *from)
{
    secret_free_value(to);
    to->kind = from->kind;
    to->value = TAKE(from->value);
    to->parts = TAKE(from->parts);
    to->part_count = from->part_count;
    to->facts = from->facts;
    from->part_count = 0;
    from->facts = (struct strv){ 0 };
}

bool secret_next_sought(const struct spec_secret *secret, size_t *index, struct secret_part *out)
{
    if (secret_traits[secret->kind].holder != HELD_IN_PARTS) {
        *out = (struct secret_part){ NULL, secret->value, secret->placeholder };
        return secret->value && (*index)++ == 0;
    }
    while (*index < secret->part_count) {
        *out = secret->parts[(*index)++];
        if (secret_len(out->value) >= KEY_SHAPES_MIN_BYTES)
            return true;
    }
    return false;
}

bool secret_has_sought(const struct spec_secret *secret, struct span value)
{
    struct secret_part part;

    for (size_t i = 0; secret && secret_next_sought(secret, &i, &part);)
        if (span_equal(secret_expose(part.value), value))
            return true;
    return false;
}

void secret_value_put(struct buf *out, const struct spec_secret *secret, bool with_value)
{
    size_t count = with_value ? secret->part_count : 0;

    wire_put_u8(out, (uint8_t)secret->kind);
    wire_put_strv(out, &secret->facts);
    secret_put(out, with_value ? secret->value : NULL);
    wire_put_u8(out, (uint8_t)count);
    FOR_EACH (const struct secret_part, part, secret->parts, count) {
        wire_put_blob(out, span_of(part->name));
        wire_put_blob(out, secret_expose(part->value));
        wire_put_blob(out, span_of(part->placeholder));
    }
}

void secret_value_get(struct reader *reader, struct spec_secret *secret)
{
    enum secret_kind kind = wire_get_u8(reader);

    if (kind < SECRET_KIND_COUNT && secret_traits[kind].option == secret_traits[secret->kind].option)
        secret->kind = kind;
    else
        reader->failed = true;
    wire_get_strv(reader, &secret->facts);
    secret->value = secret_get(reader);
    for (uint8_t left = wire_get_u8(reader); left && !reader->failed; left--) {
        struct span name = wire_get_blob(reader), value = wire_get_blob(reader), placeholder = wire_get_blob(reader);

        reader->failed |= reader->failed || add_part(secret, name, value, placeholder) < 0;
    }
}
