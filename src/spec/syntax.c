#include "spec/syntax.h"

#include "spec/key_shapes.h"
#include "spec/units.h"

#define REFRESH_MIN_MS 1000

bool env_name_is_valid(struct span name)
{
    return span_is_word(name, "_.-") && (ascii_is_alpha(name.data[0]) || name.data[0] == '_') &&
           name.len <= ENV_NAME_MAX_BYTES;
}

int syntax_source(struct span text, enum source_kind *kind, struct span *detail, struct error *error)
{
    uint64_t fd;

    *kind = span_eat(&text, "env:")    ? SOURCE_ENV
            : span_eat(&text, "file:") ? SOURCE_FILE
            : span_eat(&text, "fd:")   ? SOURCE_FD
            : span_eat(&text, "cmd:")  ? SOURCE_COMMAND
                                       : SOURCE_DEFAULT;
    *detail = text;
    if (*kind == SOURCE_DEFAULT || text.len == 0 || (*kind == SOURCE_FD && !span_to_number(text, INT_MAX, &fd)) ||
        (*kind == SOURCE_ENV && (!env_name_is_valid(text) || key_shapes_like_value(text))))
        return error_refuse(error, "--secret-from takes a source, not a value; write NAME=env:VAR, NAME=file:PATH, "
                                   "NAME=fd:N or NAME=cmd:COMMAND");
    return 0;
}

static bool is_swappable_header(struct span name)
{
    return span_is_word(name, "-_.") &&
           !span_among_nocase(name, "host content-length transfer-encoding connection upgrade te");
}

int syntax_places(struct span text, unsigned *places, struct strv *headers, struct error *error)
{
    while (text.len) {
        struct span place = span_trim(span_next(&text, ','));

        if (span_is_nocase(place, "query"))
            *places |= PLACE_QUERY;
        else if (span_is_nocase(place, "path"))
            *places |= PLACE_PATH;
        else if (span_is_nocase(place, "body"))
            *places |= PLACE_BODY;
        else if (span_is_nocase(place, "websocket"))
            *places |= PLACE_WEBSOCKET;
        else if (!span_eat(&place, "header:") || !is_swappable_header(place))
            return error_refuse(error, "--secret-in has an unknown place; write query, path, body, websocket, or "
                                       "header:NAME for a header that does not route or frame the request");
        else if (strv_add(headers, place) < 0)
            return error_memory(error);
    }
    return 0;
}

int syntax_misuse(struct span text, enum misuse_action *action, struct error *error)
{
    if (!span_among(text, "pass block stop"))
        return error_refuse(error, "--on-misuse '%.*s' is unknown; write pass, block or stop", SPAN_ARG(text));
    *action = span_is(text, "pass") ? MISUSE_PASS : span_is(text, "block") ? MISUSE_BLOCK : MISUSE_STOP;
    return 0;
}

int syntax_refresh(struct span text, uint64_t *interval_ms, struct error *error)
{
    if (!units_parse_time(text, interval_ms) || *interval_ms < REFRESH_MIN_MS)
        return error_refuse(error, "--secret-refresh takes a time of at least a second; write NAME=5m");
    return 0;
}

static struct span take_last_field(struct span *text)
{
    const char *colon = text->len ? memrchr(text->data, ':', text->len) : NULL;
    struct span last = span_skip(*text, colon ? (size_t)(colon - text->data) + 1 : 0);

    *text = span_head(*text, colon ? (size_t)(colon - text->data) : 0);
    return last;
}

int syntax_port(struct span text, struct spec_port *out, struct error *error)
{
    struct span rest = span_head(text, text.len - (span_ends(text, "/tcp") ? strlen("/tcp") : 0));
    struct span guest = take_last_field(&rest), host = take_last_field(&rest);
    uint64_t guest_port = 0, host_port = 0;

    if (span_ends(text, "/udp"))
        return error_refuse(error, "-p '%.*s' cannot be published; only TCP ports can", SPAN_ARG(text));
    if (!span_to_number(guest, UINT16_MAX, &guest_port) || guest_port == 0 ||
        (host.len && !span_to_number(host, UINT16_MAX, &host_port)) ||
        !address_parse(rest.len && !span_is(rest, "localhost") ? rest : SPAN("127.0.0.1"), &out->host.address))
        return error_refuse(error, "-p '%.*s' is not valid; write 8080:80, 0.0.0.0:8080:80, or 80 for any free port",
                            SPAN_ARG(text));
    out->host.port = (uint16_t)host_port;
    out->guest = (uint16_t)guest_port;
    return 0;
}

enum workspace_mode syntax_take_mode(struct span *text)
{
    if (!span_ends(*text, ":ro") && !span_ends(*text, ":rw") && !span_ends(*text, ":cow"))
        return WORKSPACE_WRITABLE;

    struct span mode = take_last_field(text);
    return span_is(mode, "ro") ? WORKSPACE_READ_ONLY : span_is(mode, "cow") ? WORKSPACE_COW : WORKSPACE_WRITABLE;
}

int syntax_volume(struct span text, struct span *source, struct span *target, bool *read_only, struct error *error)
{
    struct span rest = text;
    char path[PATH_MAX];

    enum workspace_mode mode = syntax_take_mode(&rest);
    *read_only = mode == WORKSPACE_READ_ONLY;
    /* From the right, since a host folder may have a colon in its name. */
    *target = take_last_field(&rest);
    *source = rest;
    if (source->len == 0 || !span_starts(*target, "/") || mode == WORKSPACE_COW)
        return error_refuse(error, "-v '%.*s' is not valid; write SOURCE:/PATH or SOURCE:/PATH:ro", SPAN_ARG(text));
    if (!path_join(path, "/", *target) || path_has_dot_dot(path) || strcmp(path, "/") == 0)
        return error_refuse(error, "-v '%.*s' is not valid; give a path below / without '..'", SPAN_ARG(text));
    return 0;
}
