#include "gateway/tls/ca.h"

#include "base/secret.h"
#include "gateway/limits.h"
#include "policy/name.h"

#include <openssl/x509v3.h>
#include <stdio.h>

#define DAY_SECONDS (24L * 60 * 60)
/* The guest keeps the CA for its whole life, so the CA's dates must not depend on the clock at the start. */
#define CA_FROM 946684800L   /* 2000 */
#define CA_UNTIL 4102444800L /* 2100 */
/* Clients refuse leaves that last much over a year. A leaf is reissued at half its time, or if the clock goes back. */
#define LEAF_DAYS 90

struct leaf {
    struct name host;
    X509 *certificate;
    time_t made_at;
};

struct ca {
    EVP_PKEY *key, *leaf_key;
    X509 *certificate;
    struct buf der;
    struct leaf *leaves;
    size_t leaf_count, next_to_replace;
};

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    for (size_t i = 0; i < ca->leaf_count; i++)
        X509_free(ca->leaves[i].certificate);
    free(ca->leaves);
    X509_free(ca->certificate);
    EVP_PKEY_free(ca->key);
    EVP_PKEY_free(ca->leaf_key);
    buf_free(&ca->der);
    free(ca);
}

static bool extend(X509 *certificate, X509 *issuer, int id, const char *value)
{
    X509V3_CTX context;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, id, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* What the CA's certificate and a leaf share. Strict clients, such as Python 3.13, want the two key identifiers. */
static bool fill(X509 *certificate, X509 *issuer, EVP_PKEY *key, const char *common_name, time_t from, time_t until)
{
    uint64_t serial;

    return random_fill(&serial, sizeof(serial)) == 0 && X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           ASN1_TIME_set(X509_getm_notBefore(certificate), from) &&
           ASN1_TIME_set(X509_getm_notAfter(certificate), until) &&
           X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                      (const unsigned char *)common_name, (int)strnlen(common_name, ub_common_name), -1,
                                      0) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) && X509_set_pubkey(certificate, key) &&
           extend(certificate, issuer, NID_subject_key_identifier, "hash") &&
           extend(certificate, issuer, NID_authority_key_identifier, "keyid:always");
}

struct ca *ca_new(void)
{
    struct ca *ca = calloc(1, sizeof(*ca));
    unsigned char *der = NULL;
    int len = 0;

    if (ca && (ca->key = EVP_EC_gen("P-256")) && (ca->certificate = X509_new()) &&
        fill(ca->certificate, ca->certificate, ca->key, "hushbox sandbox CA", CA_FROM, CA_UNTIL) &&
        extend(ca->certificate, ca->certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        extend(ca->certificate, ca->certificate, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        X509_sign(ca->certificate, ca->key, EVP_sha256()) > 0 && (len = i2d_X509(ca->certificate, &der)) > 0)
        buf_add(&ca->der, span_make(der, (size_t)len));
    OPENSSL_free(der);
    if (ca && buf_len(&ca->der))
        return ca;
    ca_free(ca);
    return NULL;
}

struct span ca_certificate(const struct ca *ca)
{
    return buf_span(&ca->der);
}

static X509 *make_leaf(struct ca *ca, const char *host, time_t now)
{
    X509 *certificate = X509_new();
    char names[sizeof("DNS:") + 2 * sizeof(struct name)];
    struct address address;

    /* The host's loopback has several names in the guest. */
    if (strcmp(host, "localhost") == 0)
        snprintf(names, sizeof(names), "DNS:localhost,DNS:" NAME_OF_HOST ",IP:127.0.0.1,IP:::1");
    else
        snprintf(names, sizeof(names), "%s:%s", address_parse(span_of(host), &address) ? "IP" : "DNS", host);
    if (certificate && (ca->leaf_key || (ca->leaf_key = EVP_EC_gen("P-256"))) &&
        fill(certificate, ca->certificate, ca->leaf_key, host, now - DAY_SECONDS, now + LEAF_DAYS * DAY_SECONDS) &&
        extend(certificate, ca->certificate, NID_basic_constraints, "critical,CA:FALSE") &&
        extend(certificate, ca->certificate, NID_key_usage, "critical,digitalSignature") &&
        extend(certificate, ca->certificate, NID_ext_key_usage, "serverAuth") &&
        extend(certificate, ca->certificate, NID_subject_alt_name, names) &&
        X509_sign(certificate, ca->key, EVP_sha256()) > 0)
        return certificate;
    X509_free(certificate);
    return NULL;
}

bool ca_issue(struct ca *ca, const char *host, time_t now, X509 **certificate, EVP_PKEY **key)
{
    struct leaf *leaf = NULL;

    for (size_t i = 0; i < ca->leaf_count && !leaf; i++)
        if (strcmp(ca->leaves[i].host.text, host) == 0)
            leaf = &ca->leaves[i];
    if (!leaf) {
        leaf = ca->leaf_count < LIMIT_CERTIFICATES ? APPEND(ca->leaves, ca->leaf_count)
                                                   : &ca->leaves[ca->next_to_replace++ % LIMIT_CERTIFICATES];
        if (!leaf || !span_copy(span_of(host), leaf->host.text, sizeof(leaf->host.text)))
            return false;
        X509_free(TAKE(leaf->certificate));
    }
    if (!leaf->certificate || now < leaf->made_at || now >= leaf->made_at + LEAF_DAYS / 2 * DAY_SECONDS) {
        X509_free(leaf->certificate);
        leaf->certificate = make_leaf(ca, host, now);
        leaf->made_at = now;
    }
    *certificate = leaf->certificate;
    *key = ca->leaf_key;
    return leaf->certificate;
}
