/* A spec's storage. */
#include "spec/spec.h"

#include "spec/option_parse.h"

void spec_forget_brokered(struct spec *spec)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (secret_stays_outside(&spec->secrets[i]))
            secret_free(TAKE(spec->secrets[i].value));
    for (size_t i = 0; i < PROXY_COUNT; i++)
        secret_free(TAKE(spec->proxies[i].login));
}

void spec_forget_guest_values(struct spec *spec)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (!secret_stays_outside(&spec->secrets[i]))
            secret_free(TAKE(spec->secrets[i].value));
    strv_free(&spec->variables);
    strv_free(&spec->inherited);
}

void spec_free(struct spec *spec)
{
    spec_forget_brokered(spec);
    spec_forget_guest_values(spec);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        strv_free(&spec->options[i]);
    strv_free(&spec->command);
    strv_free(&spec->caller);
    strv_free(&spec->warnings);
    policy_free(&spec->policy);
    for (size_t i = 0; i < spec->secret_count; i++) {
        free(spec->secrets[i].name);
        free(spec->secrets[i].targets);
        free(spec->secrets[i].placeholder);
        strv_free(&spec->secrets[i].headers);
    }
    free(spec->secrets);
    for (size_t i = 0; i < spec->mount_count; i++) {
        free(spec->mounts[i].source);
        free(spec->mounts[i].target);
    }
    free(spec->mounts);
    free(spec->ports);
    strv_free(&spec->storage.layers);
    strv_free(&spec->storage.image);
    strv_free(&spec->source_environment);
    for (size_t i = 0; i < spec->stand_in_count; i++) {
        free(spec->stand_ins[i].path);
        buf_free(&spec->stand_ins[i].content);
    }
    free(spec->stand_ins);
    memset(spec, 0, sizeof(*spec));
}

int spec_set(struct spec *spec, enum option_id id, struct span value, const char *base, struct error *error)
{
    AUTO_BUF struct buf normal = { 0 };
    int r = option_parse(spec, id, value, base, &normal, error);

    if (r < 0)
        return r;
    if (!(option_table[id].flags & HUSHBOX_OPTION_LIST))
        strv_free(&spec->options[id]);
    return normal.failed || strv_add(&spec->options[id], buf_span(&normal)) < 0 ? error_memory(error) : 0;
}

const char *spec_get(const struct spec *spec, enum option_id id)
{
    return spec->options[id].count ? spec->options[id].items[0] : NULL;
}

bool spec_is_on(const struct spec *spec, enum option_id id)
{
    return span_is(span_of(spec_get(spec, id)), "true");
}

const char *spec_caller(const struct spec *spec, const char *name)
{
    const char *value = strv_get(&spec->caller, name);

    return value ? value : "";
}

struct span spec_no_proxy(const struct spec *spec)
{
    return span_of(spec_caller(spec, spec_caller(spec, "no_proxy")[0] ? "no_proxy" : "NO_PROXY"));
}

struct spec_secret *spec_find_secret(const struct spec *spec, struct span name)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (span_is(name, spec->secrets[i].name))
            return &spec->secrets[i];
    return NULL;
}

bool spec_needs_trust_files(const struct spec *spec)
{
    /* A snapshot has links to those files. */
    return policy_terminates(&spec->policy) || spec_get(spec, OPTION_UPSTREAM_CA) || spec->storage.is_named ||
           spec_get(spec, OPTION_FROM) || spec->is_told_to_trust;
}

uint64_t spec_limit(const struct spec_limits *limits, enum option_id id)
{
    return option_traits[id].field == FIELD_LIMIT ? *(const uint64_t *)((const char *)limits + option_traits[id].offset)
                                                  : 0;
}

bool spec_refreshes(const struct spec *spec)
{
    return spec->options[OPTION_SECRET_REFRESH].count;
}

bool spec_has_base(const struct spec *spec)
{
    return spec_get(spec, OPTION_IMAGE) || spec_get(spec, OPTION_FROM);
}

const char *spec_user(const struct spec *spec)
{
    const char *user = spec_get(spec, OPTION_USER), *images = strv_get(&spec->storage.image, "user");

    return user ? user : images ? images : "";
}

int spec_check_use(const struct spec *spec, unsigned use, struct error *error)
{
    for (size_t id = 0; id < OPTION_COUNT; id++)
        if (spec->options[id].count && !(option_table[id].flags & use))
            return error_refuse(error, "--%s does not apply here; leave it out", option_table[id].name);
    return 0;
}
