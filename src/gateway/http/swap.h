/* Puts a secret's value where its placeholder stands in a request. Whether it may is for the caller to decide. */
#pragma once

#include "gateway/http/head.h"
#include "gateway/scrub/replacer.h"
#include "spec/spec.h"

enum value_encoding {
    AS_IT_IS,
    AS_JSON,
    AS_QUERY,
    AS_PATH,
};

/* Whether the placeholder is anywhere in the head, Basic credentials included. */
bool swap_is_mentioned(const struct spec_secret *secret, const struct http_head *head);
/* Swaps in the places that the secret has in a head, and returns whether it was in any. */
bool swap_in_head(const struct spec_secret *secret, struct http_head *head);
/* The --secret-in place that the placeholder stands in and the secret lacks, if there is one. */
bool swap_find_missed_place(const struct spec_secret *secret, const struct http_head *head, struct buf *place);

enum value_encoding swap_encoding_of_body(const struct http_head *head);
/* Teaches `*replacer`, which is made if need be, to swap the secret. Returns as secret_new() does. */
int swap_add_to_replacer(struct replacer **replacer, const struct spec_secret *secret, enum value_encoding encoding);
