/* A spec's storage, and its crossing between processes. */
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

void spec_put(struct buf *out, const struct spec *spec, enum spec_audience audience)
{
    static const struct strv nothing;
    bool runs_programs =
        audience != FOR_GATEWAY && (audience != FOR_KEEPER || spec_refreshes(spec) || spec->backend_needs_environment);
    size_t stand_in_count = audience == FOR_KEEPER ? spec->stand_in_count : 0;

    /* A sensitive option has become values by now, and crosses as those. */
    for (size_t i = 0; i < OPTION_COUNT; i++)
        wire_put_strv(out, option_table[i].flags & HUSHBOX_OPTION_SENSITIVE ? &nothing : &spec->options[i]);
    wire_put_strv(out, audience == FOR_KEEPER ? &spec->command : &nothing);
    wire_put_strv(out, &spec->caller);

    wire_put_u8(out, spec->storage.is_named);
    wire_put_u8(out, spec->storage.has_root);
    wire_put_strv(out, &spec->storage.layers);
    wire_put_strv(out, audience == FOR_KEEPER ? &spec->storage.image : &nothing);
    wire_put_blob(out, span_of(spec->storage.folder));

    wire_put_strv(out, runs_programs ? &spec->source_environment : &nothing);
    wire_put_strv(out, audience == FOR_KEEPER ? &spec->variables : &nothing);
    wire_put_strv(out, audience == FOR_KEEPER ? &spec->inherited : &nothing);
    wire_put_strv(out, &spec->warnings);
    for (size_t i = 0; i < spec->secret_count; i++) {
        bool needs_it = audience == FOR_KEEPER || (audience == FOR_GATEWAY && secret_stays_outside(&spec->secrets[i]));

        secret_put(out, needs_it ? spec->secrets[i].value : NULL);
        wire_put_blob(out, span_of(spec->secrets[i].placeholder));
    }
    for (size_t i = 0; i < PROXY_COUNT; i++) {
        wire_put_u8(out, spec->proxies[i].is_set);
        buf_add(out, span_make(&spec->proxies[i].at, sizeof(spec->proxies[i].at)));
        secret_put(out, audience == FOR_BACKEND_HELPER ? NULL : spec->proxies[i].login);
    }
    wire_put_u32(out, (uint32_t)stand_in_count);
    for (size_t i = 0; i < stand_in_count; i++) {
        wire_put_blob(out, span_of(spec->stand_ins[i].path));
        wire_put_blob(out, buf_span(&spec->stand_ins[i].content));
    }
}

static void get_storage(struct reader *reader, struct spec_storage *storage)
{
    storage->is_named = wire_get_u8(reader);
    storage->has_root = wire_get_u8(reader);
    wire_get_strv(reader, &storage->layers);
    wire_get_strv(reader, &storage->image);
    reader->failed |= !span_copy(wire_get_blob(reader), storage->folder, sizeof(storage->folder));
}

static void get_values(struct reader *reader, struct spec *spec)
{
    wire_get_strv(reader, &spec->source_environment);
    wire_get_strv(reader, &spec->variables);
    wire_get_strv(reader, &spec->inherited);
    wire_get_strv(reader, &spec->warnings);
    for (size_t i = 0; i < spec->secret_count; i++) {
        spec->secrets[i].value = secret_get(reader);
        spec->secrets[i].placeholder = span_dup(wire_get_blob(reader));
        reader->failed |= !spec->secrets[i].placeholder;
    }
    for (size_t i = 0; i < PROXY_COUNT; i++) {
        spec->proxies[i].is_set = wire_get_u8(reader);

        struct span at = wire_get_bytes(reader, sizeof(spec->proxies[i].at));
        memcpy(&spec->proxies[i].at, at.data, at.len);
        spec->proxies[i].login = secret_get(reader);
    }
    for (uint32_t left = wire_get_u32(reader); left && !reader->failed; left--) {
        struct spec_stand_in *stand_in = APPEND(spec->stand_ins, spec->stand_in_count);

        if (stand_in) {
            stand_in->path = span_dup(wire_get_blob(reader));
            buf_add(&stand_in->content, wire_get_blob(reader));
        }
        reader->failed |= !stand_in || !stand_in->path || stand_in->content.failed;
    }
}

int spec_get_compiled(struct reader *reader, struct spec *spec, struct error *error)
{
    for (size_t i = 0; i < OPTION_COUNT; i++)
        wire_get_strv(reader, &spec->options[i]);
    wire_get_strv(reader, &spec->command);
    wire_get_strv(reader, &spec->caller);

    int r = reader->failed ? 0 : spec_compile(spec, error);
    if (r < 0)
        return r;
    get_storage(reader, &spec->storage);
    get_values(reader, spec);
    if (reader->failed)
        return error_refuse(error, "the spec did not arrive whole; memory, or lockable memory (ulimit -l), is short");
    return 0;
}
