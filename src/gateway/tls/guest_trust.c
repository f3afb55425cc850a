#include "gateway/tls/guest_trust.h"

#include "base/wire.h"
#include "gateway/tls/nss_store.h"
#include "proto/gateway_messages.h"

#include <openssl/sha.h>
#include <stdio.h>

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* What the format hashes before the store: the password "changeit" in UTF-16, and a fixed phrase. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

static void put_java_text(struct buf *out, const char *text)
{
    wire_put_u16(out, (uint16_t)strlen(text));
    buf_add_string(out, text);
}

/* The certificates as a Java key store, with the password that Java's own has. */
static void java_store_write(struct span pem, struct buf *out)
{
    AUTO_BUF struct buf store = { 0 };
    AUTO_BUF struct buf der = { 0 };
    unsigned char digest[SHA_DIGEST_LENGTH];
    uint32_t count = 0;
    char alias[32];

    for (struct span rest = pem; roots_next(&rest, NULL).len;)
        count++;
    buf_reserve(&store, pem.len);
    buf_add(&store, SPAN(JKS_DIGEST_PREFIX));
    wire_put_u32(&store, JKS_MAGIC);
    wire_put_u32(&store, JKS_VERSION);
    wire_put_u32(&store, count);
    while (roots_next(&pem, &der).len) {
        snprintf(alias, sizeof(alias), "root-%u", count--);
        wire_put_u32(&store, JKS_TRUSTED_CERTIFICATE);
        put_java_text(&store, alias);
        wire_put_u64(&store, 0); /* when it was added */
        put_java_text(&store, "X.509");
        wire_put_blob(&store, buf_span(&der));
    }
    SHA1((const unsigned char *)buf_string(&store), buf_len(&store), digest);
    buf_add(&store, span_make(digest, sizeof(digest)));
    buf_add(out, span_skip(buf_span(&store), SPAN(JKS_DIGEST_PREFIX).len));
    out->failed |= store.failed || der.failed;
}

static void join(const struct buf *pem, struct span ca, struct buf *out)
{
    buf_reserve(out, buf_len(pem) + 2 * ca.len + KIB);
    buf_add(out, buf_span(pem));
    roots_add_pem(out, ca);
}

int guest_trust_write(const struct roots *roots, struct span ca, struct buf *out)
{
    AUTO_BUF struct buf all = { 0 };
    AUTO_BUF struct buf added = { 0 };
    AUTO_BUF struct buf java = { 0 };
    AUTO_BUF struct buf nss = { 0 };

    join(&roots->all, ca, &all);
    join(&roots->added, ca, &added);
    java_store_write(buf_span(&all), &java);
    nss_store_write(buf_span(&added), &nss);
    gateway_trust_put(out, &(struct gateway_trust){ {
                               [TRUST_FILE_BUNDLE] = buf_span(&all),
                               [TRUST_FILE_CA] = buf_span(&added),
                               [TRUST_FILE_JAVA] = buf_span(&java),
                               [TRUST_FILE_NSS] = buf_span(&nss),
                           } });
    out->failed |= all.failed || added.failed || java.failed || nss.failed;
    return buf_status(out);
}
