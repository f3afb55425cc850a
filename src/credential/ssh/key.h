/* SSH's public keys and OpenSSH's certificates, as they go on the wire and as files have them. Verifies nothing. */
#pragma once

#include "base/wire.h"

#define SSH_KEY_MAX_BYTES (32 * KIB)
#define SSH_CERTIFICATE_FOR_HOST 2

enum ssh_algorithm {
    SSH_ED25519,
    SSH_ECDSA,
    SSH_RSA,
    SSH_UNVERIFIED, /* good for a user's key, whose signatures are the server's to verify */
};

struct ssh_key_type {
    const char *name, *certificate_name;
    enum ssh_algorithm algorithm;
    size_t field_count;
    const char *curve, *digest; /* of ECDSA, by OpenSSL's names */
};

/* The spans point into the key's bytes. */
struct ssh_key {
    const struct ssh_key_type *type;
    struct span fields; /* the public key itself, which is the same with a certificate and without */
    bool is_certificate;

    struct {
        uint32_t purpose;
        struct span principals, critical_options;
        uint64_t valid_after, valid_before; /* in seconds */
        struct span authority, signed_part, signature;
    } certificate;
};

bool ssh_key_parse(struct span blob, struct ssh_key *out);
/* Whether two blobs are one key, with or without a certificate. */
bool ssh_key_is_same(struct span a, struct span b);
/* Adds the blob of the key without its certificate. */
void ssh_key_add_plain(struct buf *out, const struct ssh_key *key);

/* Adds "TYPE BASE64". */
void ssh_key_add_text(struct buf *out, struct span blob);
/* The same, for the key without its certificate. A key has only one such text. */
void ssh_key_add_plain_text(struct buf *out, const struct ssh_key *key);
/* Reads "TYPE BASE64 [COMMENT]" into an empty `blob`. The type may be one that ssh_key_parse() does not know. */
bool ssh_key_from_text(struct span text, struct buf *blob);
/* As ssh_key_from_text(), for a .pub file, or for a private key in OpenSSH's format, whose public half is never locked.
 */
bool ssh_key_from_file(struct span text, struct buf *blob);
