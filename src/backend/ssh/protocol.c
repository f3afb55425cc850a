#include "backend/ssh/protocol.h"

static bool take_word(struct span word, const char *punctuation, char *out, size_t size)
{
    return span_is_word(word, punctuation) && word.data[0] != '-' && span_copy(word, out, size);
}

int ssh_url_parse(struct span url, struct ssh_url *out, struct error *error)
{
    bool is_valid = span_eat(&url, "ssh://");
    uint64_t port;

    *out = (struct ssh_url){ 0 };
    url = span_without_suffix(url, "/");
    if (span_has(url, '@')) {
        struct span user = url;

        url = span_take_last(&user, '@');
        is_valid &= take_word(user, "._-@", out->user, sizeof(out->user));
    }
    if (span_eat(&url, "[")) {
        is_valid &= span_has(url, ']');
        is_valid &= take_word(span_next(&url, ']'), ".:", out->name, sizeof(out->name));
    } else {
        is_valid &= take_word(span_take_until(&url, ":"), "._-", out->name, sizeof(out->name));
    }
    if (url.len)
        is_valid &= span_eat(&url, ":") && span_to_number(url, UINT16_MAX, &port) && port &&
                    span_copy(url, out->port, sizeof(out->port));
    return is_valid ? 0 : error_refuse(error, "write ssh://[USER@]HOST[:PORT], with no password or path");
}

void ssh_put_request(struct buf *out, const struct ssh_request *request)
{
    wire_put_blob(out, request->url);
    wire_put_strv(out, &request->caller);
    wire_put_blob(out, request->workspace);
    wire_put_u8(out, (uint8_t)request->workspace_mode);
}

bool ssh_get_request(struct reader *reader, struct ssh_request *out)
{
    out->url = wire_get_blob(reader);
    wire_get_strv(reader, &out->caller);
    out->workspace = wire_get_blob(reader);
    out->workspace_mode = wire_get_u8(reader);
    return !reader->failed;
}
