#include "credential/ssh/agent_protocol.h"

#include "proto/body.h"

#define USERAUTH_REQUEST 50
#define HOSTBOUND_METHOD "publickey-hostbound-v00@openssh.com"
#define FLAG_RSA_SHA256 2
#define FLAG_RSA_SHA512 4
/* A session's id is a hash: from SHA-1 to SHA-512. */
#define SESSION_ID_MIN_BYTES 20
#define SESSION_ID_MAX_BYTES 64

int ssh_message_peek(struct span bytes, size_t max_bytes, struct span *message)
{
    struct reader reader = reader_of(bytes);
    uint32_t len = wire_get_u32(&reader);

    if (!reader.failed && (len == 0 || len > max_bytes))
        return -EPROTO;
    *message = wire_get_bytes(&reader, len);
    return !reader.failed;
}

struct ssh_keys ssh_keys_of(struct span message)
{
    struct ssh_keys keys = { reader_of(message) };
    bool is_list = wire_get_u8(&keys.reader) == SSH_AGENT_KEYS;

    keys.left = wire_get_u32(&keys.reader);
    keys.reader.failed |= !is_list;
    return keys;
}

bool ssh_keys_next(struct ssh_keys *keys)
{
    if (keys->left == 0)
        return false;
    keys->left--;
    keys->key = wire_get_blob(&keys->reader);
    keys->comment = wire_get_blob(&keys->reader);
    return !keys->reader.failed;
}

bool ssh_keys_are_whole(const struct ssh_keys *keys)
{
    return body_end(&keys->reader) == 0;
}

static bool take_binding_name(struct reader *reader)
{
    return wire_get_u8(reader) == SSH_AGENT_EXTENSION && span_is(wire_get_blob(reader), SSH_BIND_EXTENSION);
}

bool ssh_is_binding(struct span message)
{
    struct reader reader = reader_of(message);

    return take_binding_name(&reader);
}

static bool is_session_id(struct span id)
{
    return id.len >= SESSION_ID_MIN_BYTES && id.len <= SESSION_ID_MAX_BYTES;
}

bool ssh_binding_parse(struct span message, struct ssh_binding *out)
{
    struct reader reader = reader_of(message);
    bool is_binding = take_binding_name(&reader);

    out->host_key = wire_get_blob(&reader);
    out->session_id = wire_get_blob(&reader);
    out->signature = wire_get_blob(&reader);
    out->is_forwarded = wire_get_u8(&reader);
    return is_binding && body_end(&reader) == 0 && is_session_id(out->session_id);
}

bool ssh_sign_request_parse(struct span message, struct ssh_sign_request *out)
{
    struct reader reader = reader_of(message);
    uint8_t type = wire_get_u8(&reader);

    out->key = wire_get_blob(&reader);
    out->data = wire_get_blob(&reader);

    uint32_t flags = wire_get_u32(&reader);
    return type == SSH_AGENT_SIGN && body_end(&reader) == 0 &&
           (flags == 0 || flags == FLAG_RSA_SHA256 || flags == FLAG_RSA_SHA512);
}

/* An algorithm has the name of its type of key, except that RSA has one for each hash. */
static bool suits_key(struct span algorithm, struct span key)
{
    struct reader reader = reader_of(key);
    struct span type = wire_get_blob(&reader);

    if (span_starts(type, "ssh-rsa") &&
        (span_starts(algorithm, "rsa-sha2-256") || span_starts(algorithm, "rsa-sha2-512")))
        return span_equal(span_skip(type, strlen("ssh-rsa")), span_skip(algorithm, strlen("rsa-sha2-256")));
    return type.len && span_equal(algorithm, type);
}

bool ssh_login_parse(struct span data, struct ssh_login *out)
{
    struct reader reader = reader_of(data);

    out->session_id = wire_get_blob(&reader);

    uint8_t type = wire_get_u8(&reader);
    out->user = wire_get_blob(&reader);

    struct span service = wire_get_blob(&reader), method = wire_get_blob(&reader);
    uint8_t has_signature = wire_get_u8(&reader);
    struct span algorithm = wire_get_blob(&reader);
    out->key = wire_get_blob(&reader);
    out->names_host = span_is(method, HOSTBOUND_METHOD);
    out->host_key = out->names_host ? wire_get_blob(&reader) : SPAN("");
    return body_end(&reader) == 0 && is_session_id(out->session_id) && type == USERAUTH_REQUEST &&
           span_is(service, "ssh-connection") && (out->names_host || span_is(method, "publickey")) &&
           has_signature == 1 && suits_key(algorithm, out->key);
}

bool ssh_file_signature_parse(struct span data, struct span *name_space)
{
    struct reader reader = reader_of(data);
    struct span magic = wire_get_bytes(&reader, strlen("SSHSIG"));

    *name_space = wire_get_blob(&reader);

    struct span reserved = wire_get_blob(&reader), algorithm = wire_get_blob(&reader), hash = wire_get_blob(&reader);
    return body_end(&reader) == 0 && span_is(magic, "SSHSIG") && reserved.len == 0 &&
           ((span_is(algorithm, "sha256") && hash.len == 32) || (span_is(algorithm, "sha512") && hash.len == 64));
}
