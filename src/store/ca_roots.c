#include "store/ca_roots.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "base/text.h"
#include "store/guest_writable.h"
#include "store/trust.h"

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

/* Appends a file's certificates to `out`. `text` gets the same read's bytes, so what is judged is what is trusted. */
static int add_file(const char *path, struct buf *text, struct buf *out)
{
    size_t before = buf_len(out);

    buf_clear(text);

    int r = file_read(AT_FDCWD, path, text, ROOTS_MAX_BYTES);
    if (r < 0)
        return r;
    buf_reserve(out, buf_len(text) + 4 * KIB);
    for (struct span rest = buf_span(text), block; (block = roots_next(&rest, NULL)).len;) {
        buf_add(out, block);
        buf_add_char(out, '\n');
    }
    return buf_len(out) > before ? 0 : -ENODATA;
}

/* Returns 1, 0 or a negative errno. 0 without a state folder: nothing is recorded, so no change could be seen. */
static int is_writable_by_guests(const struct spec *spec, const char *path, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    int r = guest_writable_open(spec, &shares, error);

    if (r < 0)
        return r;
    r = !shares.is_unrecorded && guest_writable_path(&shares, path);
    return shares.failure ? error_set(error, shares.failure, "find out whether guests can write %s", path) : r;
}

/*
 * With `always_recorded`, the content is recorded even if no guest can write the file yet: a later run may share its
 * folder without naming it.
 */
static int check_unchanged(const struct spec *spec, const char *path, struct span text, bool always_recorded,
                           struct error *error)
{
    AUTO_TRUST struct trust trust = { 0 };
    AUTO_BUF struct buf quoted = { 0 };
    int r, is_writable = is_writable_by_guests(spec, path, error);

    if (is_writable < 0 || (!is_writable && !always_recorded))
        return is_writable;
    if ((r = trust_judge(spec, path, text, &trust, error)) < 0)
        return r;
    text_add_for_shell(&quoted, path);
    if (is_writable && trust.level == TRUST_CHANGED)
        return error_refuse(error,
                            "the CA file %s has changed since it was trusted, and a guest could have written it; "
                            "check it, then run: hushbox trust %s",
                            path, buf_string(&quoted));
    r = trust_note_seen(spec, &trust, text, error);
    return is_writable ? r : 0;
}

static bool find_callers_file(const struct spec *spec, char *out)
{
    const char *named = spec_caller(spec, "SSL_CERT_FILE");

    return named[0] && path_join(out, spec_caller(spec, "PWD"), span_of(named));
}

int roots_note_callers_file(const struct spec *spec, struct error *error)
{
    AUTO_TRUST struct trust trust = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];
    int r = find_callers_file(spec, path) ? is_writable_by_guests(spec, path, error) : 0;

    if (r <= 0)
        return r;
    /* A missing file counts as empty, so that making it is a change. */
    if ((r = file_read(AT_FDCWD, path, &text, ROOTS_MAX_BYTES)) < 0 && errno_is_scarcity(-r))
        return error_set(error, r, "read %s", path);
    if ((r = trust_judge(spec, path, buf_span(&text), &trust, error)) == 0 && trust.level == TRUST_UNSEEN)
        r = trust_note_seen(spec, &trust, buf_span(&text), error);
    return r < 0 ? r : 1;
}

int roots_read(const struct spec *spec, struct roots *out, struct error *error)
{
    const struct strv *added = &spec->options[OPTION_UPSTREAM_CA];
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];
    bool found = find_callers_file(spec, path) && add_file(path, &text, &out->all) == 0;
    int r = found ? check_unchanged(spec, path, buf_span(&text), false, error) : 0;

    if (r < 0)
        return r;
    for (struct span rest = SPAN(SPEC_TRUST_BUNDLES); rest.len && !found;)
        found = span_copy(span_next(&rest, ' '), path, sizeof(path)) && add_file(path, &text, &out->all) == 0;
    for (size_t i = 0; i < added->count; i++) {
        if ((r = add_file(added->items[i], &text, &out->added)) == -ENODATA)
            return error_refuse(error,
                                "--upstream-ca %s has no certificate in PEM; convert it with 'openssl x509 "
                                "-inform der -in FILE'",
                                added->items[i]);
        if (r < 0)
            return error_set(error, r, "read --upstream-ca %s; name a PEM file", added->items[i]);
        if ((r = check_unchanged(spec, added->items[i], buf_span(&text), true, error)) < 0)
            return r;
    }
    if (!found && added->count == 0)
        return error_refuse(error, "this host has no trusted certificates, so no server could be verified; install "
                                   "ca-certificates, or add --upstream-ca FILE");
    buf_add(&out->all, buf_span(&out->added));
    /* With --passthrough the guest meets real certificates, and has to accept those that the gateway would. */
    if (spec->options[OPTION_PASSTHROUGH].count) {
        buf_clear(&out->added);
        buf_add(&out->added, buf_span(&out->all));
    }
    return out->all.failed || out->added.failed ? error_memory(error) : 0;
}
