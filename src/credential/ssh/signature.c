#include "credential/ssh/signature.h"

#include "base/encoding.h"
#include "proto/body.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <stdio.h>

/* The gateway can open no file, and may come here without having set up TLS. */
static bool start_openssl(void)
{
    return OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL) == 1;
}

/* NULL for a negative number. */
static BIGNUM *get_number(struct reader *reader)
{
    struct span bytes = wire_get_blob(reader);

    return bytes.len && !(bytes.data[0] & 0x80) ? BN_bin2bn((const uint8_t *)bytes.data, (int)bytes.len, NULL) : NULL;
}

static EVP_PKEY *make_key(const char *algorithm, OSSL_PARAM_BLD *builder)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, algorithm, NULL);
    OSSL_PARAM *parameters = OSSL_PARAM_BLD_to_param(builder);
    EVP_PKEY *key = NULL;

    if (context && parameters && EVP_PKEY_fromdata_init(context) == 1)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_PUBLIC_KEY, parameters);
    OSSL_PARAM_free(parameters);
    EVP_PKEY_CTX_free(context);
    return key;
}

/* Frees `key`, which may be NULL. */
static bool verify_with(EVP_PKEY *key, const char *digest, struct span signature, struct span data)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_valid = key && context && EVP_DigestVerifyInit_ex(context, NULL, digest, NULL, NULL, key, NULL) == 1 &&
                    EVP_DigestVerify(context, (const uint8_t *)signature.data, signature.len,
                                     (const uint8_t *)data.data, data.len) == 1;

    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    return is_valid;
}

static bool verify_ed25519(const struct ssh_key *key, struct span signature, struct span data)
{
    struct reader fields = reader_of(key->fields);
    struct span point = wire_get_blob(&fields);

    return verify_with(EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, (const uint8_t *)point.data, point.len),
                       NULL, signature, data);
}

/* SSH has ECDSA's two numbers one after the other, and OpenSSL wants DER. Returns the length, or 0. */
static size_t encode_ecdsa(struct span signature, uint8_t **der)
{
    struct reader reader = reader_of(signature);
    BIGNUM *r = get_number(&reader), *s = get_number(&reader);
    ECDSA_SIG *pair = ECDSA_SIG_new();
    int len = 0;

    if (pair && r && s && body_end(&reader) == 0 && ECDSA_SIG_set0(pair, TAKE(r), TAKE(s)) == 1)
        len = i2d_ECDSA_SIG(pair, der);
    BN_free(r);
    BN_free(s);
    ECDSA_SIG_free(pair);
    return (size_t)MAX(len, 0);
}

static bool verify_ecdsa(const struct ssh_key *key, struct span signature, struct span data)
{
    struct reader fields = reader_of(key->fields);
    struct span curve = wire_get_blob(&fields), point = wire_get_blob(&fields);
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    uint8_t *der = NULL;
    size_t len = encode_ecdsa(signature, &der);
    bool is_valid = builder && len && span_is(curve, key->type->name + strlen("ecdsa-sha2-")) &&
                    OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, key->type->curve, 0) &&
                    OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point.data, point.len) &&
                    verify_with(make_key("EC", builder), key->type->digest, span_make(der, len), data);

    OPENSSL_free(der);
    OSSL_PARAM_BLD_free(builder);
    return is_valid;
}

static bool verify_rsa(const struct ssh_key *key, const char *digest, struct span signature, struct span data)
{
    struct reader fields = reader_of(key->fields);
    BIGNUM *e = get_number(&fields), *n = get_number(&fields);
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    char padded[SSH_RSA_MAX_BITS / 8] = { 0 };
    size_t len = n ? (size_t)BN_num_bytes(n) : 0;
    bool is_valid = builder && e && n && BN_num_bits(n) >= SSH_RSA_MIN_BITS && len <= sizeof(padded) && signature.len &&
                    signature.len <= len && OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, n) &&
                    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, e);

    /* Some servers leave out a signature's leading zeros. */
    if (is_valid) {
        memcpy(padded + len - signature.len, signature.data, signature.len);
        is_valid = verify_with(make_key("RSA", builder), digest, span_make(padded, len), data);
    }
    OSSL_PARAM_BLD_free(builder);
    BN_free(e);
    BN_free(n);
    return is_valid;
}

bool ssh_signature_verify(const struct ssh_key *key, struct span signature, struct span data)
{
    struct reader reader = reader_of(signature);
    struct span algorithm = wire_get_blob(&reader), bytes = wire_get_blob(&reader);
    bool is_valid = false;

    if (body_end(&reader) < 0 || !start_openssl())
        return false;
    if (key->type->algorithm == SSH_RSA && span_among(algorithm, "rsa-sha2-256 rsa-sha2-512"))
        is_valid = verify_rsa(key, span_ends(algorithm, "256") ? "SHA256" : "SHA512", bytes, data);
    else if (key->type->algorithm == SSH_ECDSA && span_is(algorithm, key->type->name))
        is_valid = verify_ecdsa(key, bytes, data);
    else if (key->type->algorithm == SSH_ED25519 && span_is(algorithm, key->type->name))
        is_valid = verify_ed25519(key, bytes, data);
    /* TLS would take an error that is left in the queue for its own. */
    ERR_clear_error();
    return is_valid;
}

struct ssh_fingerprint ssh_fingerprint_of(struct span blob)
{
    struct ssh_fingerprint fingerprint = { "" };
    AUTO_BUF struct buf plain = { 0 };
    AUTO_BUF struct buf digits = { 0 };
    uint8_t hash[EVP_MAX_MD_SIZE];
    struct ssh_key key;
    unsigned len;

    if (ssh_key_parse(blob, &key))
        ssh_key_add_plain(&plain, &key);
    else
        buf_add(&plain, blob);
    if (plain.failed || !start_openssl() ||
        EVP_Digest(buf_string(&plain), buf_len(&plain), hash, &len, EVP_sha256(), NULL) != 1)
        return fingerprint;
    base64_encode(&digits, span_make(hash, len));
    snprintf(fingerprint.text, sizeof(fingerprint.text), "SHA256:%.*s", SPAN_ARG(span_until(buf_span(&digits), "=")));
    return fingerprint;
}
