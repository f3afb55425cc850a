#include "credential/ssh/key.h"

#include "base/encoding.h"

#define BLANKS " \t\r\n"
#define CERTIFICATE "-cert-v01@openssh.com"
#define PRIVATE_KEY_MAGIC "openssh-key-v1\0"

static const struct ssh_key_type types[] = {
    { "ssh-ed25519", "ssh-ed25519" CERTIFICATE, SSH_ED25519, 1 },
    { "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256" CERTIFICATE, SSH_ECDSA, 2, "P-256", "SHA256" },
    { "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384" CERTIFICATE, SSH_ECDSA, 2, "P-384", "SHA384" },
    { "ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521" CERTIFICATE, SSH_ECDSA, 2, "P-521", "SHA512" },
    { "ssh-rsa", "ssh-rsa" CERTIFICATE, SSH_RSA, 2 },
    { "sk-ssh-ed25519@openssh.com", "sk-ssh-ed25519" CERTIFICATE, SSH_UNVERIFIED, 2 },
    { "sk-ecdsa-sha2-nistp256@openssh.com", "sk-ecdsa-sha2-nistp256" CERTIFICATE, SSH_UNVERIFIED, 3 },
};

static struct span type_name_of(struct span blob)
{
    struct reader reader = reader_of(blob);

    return wire_get_blob(&reader);
}

static void read_certificate(struct reader *reader, struct span blob, struct ssh_key *key)
{
    wire_get_u64(reader); /* serial */
    key->certificate.purpose = wire_get_u32(reader);
    wire_get_blob(reader); /* key id */
    key->certificate.principals = wire_get_blob(reader);
    key->certificate.valid_after = wire_get_u64(reader);
    key->certificate.valid_before = wire_get_u64(reader);
    key->certificate.critical_options = wire_get_blob(reader);
    wire_get_blob(reader); /* extensions */
    wire_get_blob(reader); /* reserved */
    key->certificate.authority = wire_get_blob(reader);
    key->certificate.signed_part = span_head(blob, blob.len - reader->rest.len);
    key->certificate.signature = wire_get_blob(reader);
}

bool ssh_key_parse(struct span blob, struct ssh_key *out)
{
    struct reader reader = reader_of(blob);
    struct span name = wire_get_blob(&reader);

    *out = (struct ssh_key){ 0 };
    for (size_t i = 0; i < COUNT(types); i++)
        if (span_is(name, types[i].name) || span_is(name, types[i].certificate_name))
            out->type = &types[i];
    if (!out->type || blob.len > SSH_KEY_MAX_BYTES)
        return false;
    out->is_certificate = span_is(name, out->type->certificate_name);
    if (out->is_certificate)
        wire_get_blob(&reader); /* nonce */
    out->fields = reader.rest;
    for (size_t i = 0; i < out->type->field_count; i++)
        wire_get_blob(&reader);
    out->fields.len -= reader.rest.len;
    if (out->is_certificate)
        read_certificate(&reader, blob, out);
    return !reader.failed && reader.rest.len == 0;
}

bool ssh_key_is_same(struct span a, struct span b)
{
    struct ssh_key first, second;

    return span_equal(a, b) || (ssh_key_parse(a, &first) && ssh_key_parse(b, &second) && first.type == second.type &&
                                span_equal(first.fields, second.fields));
}

void ssh_key_add_plain(struct buf *out, const struct ssh_key *key)
{
    wire_put_blob(out, span_of(key->type->name));
    buf_add(out, key->fields);
}

void ssh_key_add_text(struct buf *out, struct span blob)
{
    struct span name = span_word(type_name_of(blob), "-.@");

    buf_add(out, name);
    buf_add_char(out, ' ');
    base64_encode(out, blob);
}

void ssh_key_add_plain_text(struct buf *out, const struct ssh_key *key)
{
    AUTO_BUF struct buf blob = { 0 };

    ssh_key_add_plain(&blob, key);
    ssh_key_add_text(out, buf_span(&blob));
    out->failed |= blob.failed;
}

bool ssh_key_from_text(struct span text, struct buf *blob)
{
    span_eat_all(&text, BLANKS);

    struct span name = span_take_until(&text, BLANKS);
    span_eat_all(&text, BLANKS);
    return name.len && base64_decode(blob, span_until(text, BLANKS)) && buf_len(blob) <= SSH_KEY_MAX_BYTES &&
           span_equal_nocase(name, type_name_of(buf_span(blob)));
}

bool ssh_key_from_file(struct span text, struct buf *blob)
{
    AUTO_BUF struct buf bytes = { 0 };

    if (!span_cut(&text, SPAN("-----BEGIN OPENSSH PRIVATE KEY-----"), NULL))
        return ssh_key_from_text(text, blob);
    base64_decode(&bytes, span_until(text, "-"));

    struct reader reader = reader_of(buf_span(&bytes));
    bool has_magic = span_equal(wire_get_bytes(&reader, sizeof(PRIVATE_KEY_MAGIC) - 1), SPAN(PRIVATE_KEY_MAGIC));
    wire_get_blob(&reader); /* cipher */
    wire_get_blob(&reader); /* KDF */
    wire_get_blob(&reader); /* its options */
    wire_get_u32(&reader);  /* the number of keys */
    buf_add(blob, wire_get_blob(&reader));
    blob->failed |= bytes.failed;
    return has_magic && !reader.failed && !blob->failed;
}
