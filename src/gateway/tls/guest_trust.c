#include "gateway/tls/guest_trust.h"

#include "base/wire.h"
#include "gateway/tls/java_store.h"
#include "gateway/tls/nss_store.h"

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
    const struct buf *const files[] = { &all, &added, &java, &nss };
    size_t len = 0;

    join(&roots->all, ca, &all);
    join(&roots->added, ca, &added);
    java_store_write(buf_span(&all), &java);
    nss_store_write(buf_span(&added), &nss);
    for (size_t i = 0; i < COUNT(files); i++)
        len += sizeof(uint32_t) + buf_len(files[i]);
    buf_reserve(out, len);
    for (size_t i = 0; i < COUNT(files); i++) {
        wire_put_blob(out, buf_span(files[i]));
        out->failed |= files[i]->failed;
    }
    return buf_status(out);
}
