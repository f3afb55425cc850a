#include "host/roots.h"

#include "base/encoding.h"
#include "base/fd.h"

#define BUNDLE_MAX_BYTES (4 * MIB)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define PEM_LINE_BYTES 48

void roots_free(struct roots *roots)
{
    buf_free(&roots->all);
    buf_free(&roots->added);
}

struct span roots_next(struct span *pem, struct buf *der)
{
    const char *begin = pem->len ? memmem(pem->data, pem->len, PEM_BEGIN, strlen(PEM_BEGIN)) : NULL;
    struct span block = span_skip(*pem, begin ? (size_t)(begin - pem->data) : pem->len);
    struct span rest = span_skip(block, strlen(PEM_BEGIN)), digits = span_next(&rest, '-');

    block = span_head(block, strlen(PEM_BEGIN) + digits.len + strlen(PEM_END));
    *pem = rest;
    if (!span_ends(block, PEM_END))
        return SPAN("");
    if (der) {
        buf_clear(der);
        base64_decode(der, digits);
    }
    return block;
}

void roots_add_pem(struct buf *pem, struct span der)
{
    buf_add_string(pem, PEM_BEGIN "\n");
    for (; der.len; der = span_skip(der, PEM_LINE_BYTES)) {
        base64_encode(pem, span_head(der, PEM_LINE_BYTES));
        buf_add_char(pem, '\n');
    }
    buf_add_string(pem, PEM_END "\n");
}

static int add_file(const char *path, struct buf *out)
{
    AUTO_BUF struct buf text = { 0 };
    size_t before = buf_len(out);
    int r = file_read(AT_FDCWD, path, &text, BUNDLE_MAX_BYTES);

    if (r < 0)
        return r;
    buf_reserve(out, buf_len(&text) + 4 * KIB);
    for (struct span rest = buf_span(&text), block; (block = roots_next(&rest, NULL)).len;) {
        buf_add(out, block);
        buf_add_char(out, '\n');
    }
    return buf_len(out) > before ? 0 : -ENODATA;
}

int roots_read(const struct spec *spec, struct roots *out, struct error *error)
{
    const struct strv *added = &spec->options[OPTION_UPSTREAM_CA];
    char path[PATH_MAX];
    bool found = path_join(path, spec_caller(spec, "PWD"), span_of(spec_caller(spec, "SSL_CERT_FILE"))) &&
                 add_file(path, &out->all) == 0;

    for (struct span rest = SPAN(SPEC_TRUST_BUNDLES); rest.len && !found;)
        found = span_copy(span_next(&rest, ' '), path, sizeof(path)) && add_file(path, &out->all) == 0;
    for (size_t i = 0; i < added->count; i++) {
        int r = add_file(added->items[i], &out->added);

        if (r == -ENODATA)
            return error_refuse(error,
                                "--upstream-ca %s has no certificate in PEM; convert it with 'openssl x509 "
                                "-inform der -in FILE'",
                                added->items[i]);
        if (r < 0)
            return error_set(error, r, "read --upstream-ca %s; name a PEM file", added->items[i]);
    }
    if (!found && added->count == 0)
        return error_refuse(error, "this host has no trusted certificates, so no server could be verified; install "
                                   "ca-certificates, or add --upstream-ca FILE");
    buf_add(&out->all, buf_span(&out->added));
    /* The guest then meets real certificates, and has to accept those that the gateway would. */
    if (spec->options[OPTION_PASSTHROUGH].count) {
        buf_clear(&out->added);
        buf_add(&out->added, buf_span(&out->all));
    }
    return out->all.failed || out->added.failed ? error_memory(error) : 0;
}
