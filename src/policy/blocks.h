/* What a policy allows that a packet filter can decide by itself, with no gateway. */
#pragma once

#include "policy/policy.h"

struct block {
    const struct rule *rule; /* gives the block's network and TCP ports */
    struct networks except;  /* strictly inside the network: protected, or for the gateway to decide */
};

struct blocks {
    struct block *items;
    size_t count;
};

#define AUTO_BLOCKS AUTO(blocks_free)

/* Refuses a policy with a denial that no filter can apply. The blocks borrow the policy's rules. */
int blocks_of_policy(const struct policy *policy, struct blocks *out, struct error *error);
void blocks_free(struct blocks *blocks);
