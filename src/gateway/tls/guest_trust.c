#include "gateway/tls/guest_trust.h"

#include "gateway/tls/java_store.h"
#include "gateway/tls/nss_store.h"
#include "proto/gateway_messages.h"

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
