#include "credential/ssh/known_hosts.h"

#include "base/encoding.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/host_pattern.h"
#include "credential/ssh/key.h"
#include "spec/ssh_server.h"

#include <sha1.h>

#define BLANKS " \t"
#define HMAC_INNER_PAD 0x36
#define HMAC_OUTER_PAD 0x5c

void known_hosts_add_name(struct buf *out, const char *host, uint16_t port)
{
    if (port == SSH_DEFAULT_PORT)
        buf_add_string(out, host);
    else
        buf_printf(out, "[%s]:%u", host, port);
}

/* One of HMAC's two passes. The salt is no longer than a block. */
static void hash_with_salt(struct span salt, uint8_t pad, struct span text, uint8_t out[SHA1_DIGEST_LENGTH])
{
    uint8_t block[SHA1_BLOCK_LENGTH];
    SHA1_CTX context;

    for (size_t i = 0; i < sizeof(block); i++)
        block[i] = pad ^ (i < salt.len ? (uint8_t)salt.data[i] : 0);
    SHA1Init(&context);
    SHA1Update(&context, block, sizeof(block));
    SHA1Update(&context, (const uint8_t *)text.data, text.len);
    SHA1Final(out, &context);
}

/* `names` is a list of patterns, or |1|SALT|HMAC. */
static bool names_match(struct span names, struct span name, bool *lacks_memory)
{
    AUTO_BUF struct buf salt = { 0 };
    AUTO_BUF struct buf hash = { 0 };
    uint8_t inner[SHA1_DIGEST_LENGTH], outer[SHA1_DIGEST_LENGTH];

    if (!span_eat(&names, "|1|"))
        return host_pattern_list_matches(names, ',', name);

    bool is_sound = base64_decode(&salt, span_next(&names, '|')) && base64_decode(&hash, names);
    *lacks_memory |= salt.failed || hash.failed;
    if (!is_sound || buf_len(&salt) != SHA1_DIGEST_LENGTH)
        return false;
    hash_with_salt(buf_span(&salt), HMAC_INNER_PAD, name, inner);
    hash_with_salt(buf_span(&salt), HMAC_OUTER_PAD, span_make(inner, sizeof(inner)), outer);
    return span_equal(buf_span(&hash), span_make(outer, sizeof(outer)));
}

static struct span take_word(struct span *line)
{
    span_eat_all(line, BLANKS);
    return span_take_until(line, BLANKS);
}

/* Returns whether the text is a key at all. One that hushbox cannot verify can prove nothing, and is left out. */
static bool add_key(struct strv *facts, size_t server, const char *fact, struct span text)
{
    AUTO_BUF struct buf blob = { 0 };
    AUTO_BUF struct buf plain = { 0 };
    struct ssh_key key = { 0 };
    bool is_text = ssh_key_from_text(text, &blob), is_known = is_text && ssh_key_parse(buf_span(&blob), &key);

    if (is_known && key.type->algorithm != SSH_UNVERIFIED &&
        (!key.is_certificate || strcmp(fact, SSH_FACT_REVOKED) == 0)) {
        ssh_key_add_plain_text(&plain, &key);
        ssh_fact_add(facts, server, fact, buf_span(&plain));
    }
    facts->failed |= blob.failed || plain.failed;
    return is_known || (is_text && !key.type);
}

size_t known_hosts_find(struct span text, const char *host, uint16_t port, struct strv *facts, size_t server)
{
    AUTO_BUF struct buf name = { 0 };
    size_t number = 0;

    known_hosts_add_name(&name, host, port);
    facts->failed |= name.failed;
    FOR_EACH_PART (line, text, '\n') {
        struct span first = take_word(&line), marker = span_starts(first, "@") ? first : SPAN("");
        struct span names = marker.len ? take_word(&line) : first;
        bool revokes = span_is_nocase(marker, "@revoked");
        const char *fact = revokes ? SSH_FACT_REVOKED : marker.len ? SSH_FACT_AUTHORITY : SSH_FACT_HOST_KEY;

        number++;
        if (span_starts(first, "#") || (marker.len && !revokes && !span_is_nocase(marker, "@cert-authority")))
            continue;
        /* Another port is another server with a key of its own, but a certificate names no port. */
        if (!names_match(names, buf_span(&name), &facts->failed) &&
            !(marker.len && names_match(names, span_of(host), &facts->failed)))
            continue;
        if (!add_key(facts, server, fact, line) && revokes)
            return number;
    }
    return 0;
}

size_t known_hosts_revoke(struct span text, struct strv *facts, size_t server)
{
    size_t number = 0;

    FOR_EACH_PART (line, text, '\n') {
        struct span key = span_trim(line);

        number++;
        if (key.len && !span_starts(key, "#") && !add_key(facts, server, SSH_FACT_REVOKED, key))
            return number;
    }
    return 0;
}
