/* The keys that may sign a request: those of its bound secrets, and those that were minted for one of them. */
#pragma once

#include "credential/hook.h"

/* It borrows from the spec or from the table of minted keys, so it lasts only while a hook runs. */
struct aws_key {
    const char *owner; /* the secrets that the audit names, separated by spaces */
    struct span secret, placeholder;
    struct span id, token; /* empty if hushbox knows of none */
    bool only_signs;       /* unlike a plain --secret, which may be no AWS key at all */
};

/* `*index` starts at 0. `guest_id` is the key id in the request. */
bool aws_key_next(const struct hook_call *call, struct span guest_id, size_t *index, struct aws_key *out);
#define FOR_EACH_AWS_KEY(key, call, guest_id) \
    for (size_t key##_index = 0, key##_once = 1; key##_once; key##_once = 0) \
        for (struct aws_key key; aws_key_next(call, guest_id, &key##_index, &(key));)

/* `has_aws_key` and `has_id` also count a key that is for this host, though not for this path or for plain HTTP. */
struct aws_bound_keys {
    bool has_any, has_aws_key;
    bool has_id;   /* one has `guest_id` */
    bool lacks_id; /* hushbox does not know the id of an AWS key */
};

struct aws_bound_keys aws_keys_survey(const struct hook_call *call, struct span guest_id);

/* The bound secret whose placeholder is all of `text`, as when an id or a token is a --secret of its own; or NULL. */
const struct spec_secret *aws_find_swapped(const struct hook_call *call, struct span text);
