#include "credential/foreign/known.h"

#include "base/siphash.h"
#include "base/wire.h"

#define ROW_DIGESTS 16
#define HTTP_PORT 80
#define HTTPS_PORT 443

/* A digest chooses its row, in which the latest used comes first. Pages that are never touched cost nothing. */
struct digest_row {
    uint64_t digests[ROW_DIGESTS];
};

static struct siphash_key key;
static struct digest_row given[LIMIT_GIVEN_WORDS / ROW_DIGESTS], replied[LIMIT_REPLIED_VALUES / ROW_DIGESTS];

/* Returns whether the digest was there. It is afterwards, if it was or if `adds`. */
static bool touch(struct digest_row *rows, size_t row_count, uint64_t digest, bool adds)
{
    uint64_t *row = rows[(digest >> 1) % row_count].digests;
    size_t at = 0;

    digest |= 1; /* unlike an empty place */
    while (at < ROW_DIGESTS - 1 && row[at] != digest)
        at++;

    bool was_there = row[at] == digest;
    if (was_there || adds) {
        memmove(row + 1, row, at * sizeof(*row));
        row[0] = digest;
    }
    return was_there;
}

void foreign_take_given(struct span message)
{
    struct reader reader = reader_of(message);

    key.low = wire_get_u64(&reader);
    key.high = wire_get_u64(&reader);
    while (reader.rest.len >= sizeof(uint64_t))
        touch(given, COUNT(given), wire_get_u64(&reader), true);
}

bool foreign_was_given(struct span text)
{
    return text.len && touch(given, COUNT(given), siphash(&key, text), false);
}

bool foreign_is_at_target(const struct spec *spec, const struct spec_secret *secret, const struct query *query)
{
    for (size_t i = 0; i < secret->target_count; i++) {
        const struct rule *target = &spec->policy.rules[secret->targets[i]];
        /* A name that the guest merely claims is the one that the server goes by. */
        struct query host = { .name = rule_is_by_name(target) ? query->name : NULL,
                              .address = query->address,
                              .to_host = query->to_host,
                              .port = query->port };

        /* A service that also answers in plain HTTP has the same accounts there. */
        if (host.port == HTTP_PORT && !rule_has_port(target, HTTP_PORT))
            host.port = HTTPS_PORT;
        if (policy_target_matches(target, &host))
            return true;
    }
    return false;
}

static bool touch_for_targets(const struct spec *spec, const struct query *query, enum foreign_memory what,
                              struct span text, bool adds)
{
    uint64_t digest = siphash(&key, text);
    bool was_there = false;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (foreign_is_at_target(spec, secret, query))
            was_there |=
                touch(replied, COUNT(replied), digest ^ span_hash(SPAN_HASH_START + what, span_of(secret->name)), adds);
    return was_there;
}

void foreign_remember(const struct spec *spec, const struct query *query, enum foreign_memory what, struct span text)
{
    touch_for_targets(spec, query, what, text, true);
}

bool foreign_recalls(const struct spec *spec, const struct query *query, enum foreign_memory what, struct span text)
{
    return touch_for_targets(spec, query, what, text, false);
}

bool foreign_is_known(const struct hook_call *call, struct span text)
{
    return foreign_was_given(text) || (text.len && foreign_recalls(call->spec, call->query, MEMORY_OF_VALUE, text));
}
