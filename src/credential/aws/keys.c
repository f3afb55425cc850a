#include "credential/aws/keys.h"

#include "credential/aws/parts.h"
#include "credential/foreign/known.h"
#include "credential/minted/table.h"

/* NULL if an update has revoked it. */
static const struct spec_secret *find_bound(const struct hook_call *call, size_t index)
{
    const struct spec_secret *secret = spec_find_secret(call->spec, span_of(call->bound->items[index]));

    return secret && secret->value ? secret : NULL;
}

static struct span find_part(const struct spec_secret *secret, const char *name)
{
    const struct secret_part *part = secret_find_part(secret, name);

    return part ? secret_expose(part->value) : SPAN("");
}

static bool take_key(const struct spec_secret *secret, struct aws_key *out)
{
    if (!secret || (secret->kind != SECRET_KIND_aws && secret->kind != SECRET_KIND_brokered))
        return false;
    *out = (struct aws_key){
        .owner = secret->name,
        .secret = secret->kind == SECRET_KIND_aws ? find_part(secret, AWS_PART_SECRET) : secret_expose(secret->value),
        .placeholder = span_of(secret->placeholder),
        .id = span_of(strv_get(&secret->facts, AWS_FACT_ID)),
        .token = find_part(secret, AWS_PART_TOKEN),
        .only_signs = secret->kind == SECRET_KIND_aws,
    };
    return true;
}

bool aws_key_next(const struct hook_call *call, struct span guest_id, size_t *index, struct aws_key *out)
{
    struct minted_aws_key minted;

    while (*index < call->bound->count)
        if (take_key(find_bound(call, (*index)++), out))
            return true;
    if ((*index)++ > call->bound->count || guest_id.len == 0 || !minted_find_aws_key(guest_id, call->bound, &minted))
        return false;
    *out = (struct aws_key){ minted.owners, minted.secret,        minted.secret_placeholder,
                             minted.id,     minted.session_token, true };
    return true;
}

struct aws_bound_keys aws_keys_survey(const struct hook_call *call, struct span guest_id)
{
    struct aws_bound_keys keys = { .has_id = aws_find_swapped(call, guest_id) };

    FOR_EACH_AWS_KEY (key, call, guest_id) {
        keys.has_any = true;
        keys.has_aws_key |= key.only_signs;
        keys.has_id |= guest_id.len && span_equal(key.id, guest_id);
        keys.lacks_id |= key.only_signs && key.id.len == 0;
    }
    FOR_EACH (const struct spec_secret, secret, call->spec->secrets, call->spec->secret_count) {
        if (secret->kind != SECRET_KIND_aws || !call->query || !foreign_is_at_target(call->spec, secret, call->query))
            continue;
        keys.has_aws_key = true;
        keys.has_id |= guest_id.len && span_equal(span_of(strv_get(&secret->facts, AWS_FACT_ID)), guest_id);
    }
    return keys;
}

const struct spec_secret *aws_find_swapped(const struct hook_call *call, struct span text)
{
    for (size_t i = 0; i < call->bound->count; i++) {
        const struct spec_secret *secret = find_bound(call, i);

        if (secret && secret->kind == SECRET_KIND_brokered && span_is(text, secret->placeholder) &&
            span_fits_in_header(secret_expose(secret->value)))
            return secret;
    }
    return NULL;
}
