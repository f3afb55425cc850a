#include "proto/spec_message.h"

#include "spec/secret_value.h"

void spec_put(struct buf *out, const struct spec *spec, enum spec_audience audience)
{
    static const struct strv nothing;
    bool runs_programs =
        audience != FOR_GATEWAY && (audience != FOR_KEEPER || spec_refreshes(spec) || spec->backend_needs_environment);
    size_t stand_in_count = audience == FOR_KEEPER ? spec->stand_in_count : 0;

    /* The text of a SENSITIVE option is not sent. By now it has become variables or proxies, which are sent below. */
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

        secret_value_put(out, &spec->secrets[i], needs_it);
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
        secret_value_get(reader, &spec->secrets[i]);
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
    return spec_settle_ports(spec, NULL, error);
}
