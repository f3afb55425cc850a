#include "credential/postgres/salted_key.h"

#include "base/wire.h"
#include "spec/spec.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>

/* Each secret has a key toward the guest, and one toward its server. */
#define KEPT_MAX_KEYS ((size_t)2 * SPEC_MAX_SECRETS)

static struct kept_key {
    uint8_t id[SALTED_KEY_BYTES], key[SALTED_KEY_BYTES];
} kept[KEPT_MAX_KEYS];
static size_t made_count;

static const struct kept_key *find_kept(const uint8_t id[SALTED_KEY_BYTES])
{
    for (size_t i = 0; i < MIN(made_count, KEPT_MAX_KEYS); i++)
        if (CRYPTO_memcmp(kept[i].id, id, SALTED_KEY_BYTES) == 0)
            return &kept[i];
    return NULL;
}

static void keep(const struct salting *salting)
{
    struct kept_key *slot = &kept[made_count++ % KEPT_MAX_KEYS];

    memcpy(slot->id, salting->id, SALTED_KEY_BYTES);
    memcpy(slot->key, salting->key, SALTED_KEY_BYTES);
}

void salted_keys_forget(void)
{
    explicit_bzero(kept, MIN(made_count, KEPT_MAX_KEYS) * sizeof(*kept));
    made_count = 0;
}

/* The key is given each time, as early releases of OpenSSL 3.0 cannot start again without it. */
static bool sign(struct salting *salting, struct span text, uint8_t out[SALTED_KEY_BYTES])
{
    const uint8_t *password = (const uint8_t *)buf_string(&salting->password);
    size_t len;

    return EVP_MAC_init(salting->mac, password, buf_len(&salting->password), NULL) &&
           EVP_MAC_update(salting->mac, (const uint8_t *)text.data, text.len) &&
           EVP_MAC_final(salting->mac, out, &len, SALTED_KEY_BYTES);
}

static EVP_MAC_CTX *new_hmac(void)
{
    const OSSL_PARAM settings[] = { OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)"SHA256", 6),
                                    OSSL_PARAM_END };
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *context = hmac ? EVP_MAC_CTX_new(hmac) : NULL;

    EVP_MAC_free(hmac);
    if (context && EVP_MAC_CTX_set_params(context, settings))
        return context;
    EVP_MAC_CTX_free(context);
    return NULL;
}

int salting_begin(struct salting *salting, struct span password, struct span salt, uint32_t iterations)
{
    AUTO_BUF struct buf text = { 0 };

    buf_add(&salting->password, password);
    buf_add(&text, salt);
    wire_put_u32(&text, 1); /* the number of PBKDF2's only block */

    size_t first_len = buf_len(&text);
    wire_put_u32(&text, iterations);
    if (text.failed || salting->password.failed || !(salting->mac = new_hmac()) ||
        !sign(salting, buf_span(&text), salting->id) ||
        !sign(salting, span_head(buf_span(&text), first_len), salting->block))
        return -ENOMEM;
    memcpy(salting->key, salting->block, SALTED_KEY_BYTES);
    salting->iterations_left = iterations - 1;
    return 0;
}

int salting_advance(struct salting *salting)
{
    /* Asked at each slice: of a pool's logins, the first to finish serves them all. */
    const struct kept_key *known = find_kept(salting->id);

    if (known) {
        memcpy(salting->key, known->key, SALTED_KEY_BYTES);
        salting->iterations_left = 0;
        return 1;
    }
    for (int done = 0; done < SALTED_KEY_SLICE_ITERATIONS && salting->iterations_left; done++) {
        if (!sign(salting, span_make(salting->block, SALTED_KEY_BYTES), salting->block))
            return -ENOMEM;
        for (size_t i = 0; i < SALTED_KEY_BYTES; i++)
            salting->key[i] ^= salting->block[i];
        salting->iterations_left--;
    }
    if (salting->iterations_left)
        return 0;
    keep(salting);
    return 1;
}

void salting_free(struct salting *salting)
{
    buf_free(&salting->password);
    EVP_MAC_CTX_free(salting->mac);
    explicit_bzero(salting, sizeof(*salting));
}
