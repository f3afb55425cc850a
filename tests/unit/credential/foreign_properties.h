/* What must hold for any header and any reply. The includer defines REQUIRE(). */
#pragma once

#include "credential/foreign/field_name.h"
#include "credential/foreign/field_value.h"
#include "credential/foreign/given.h"
#include "credential/foreign/replies.h"
#include "credential/foreign/unbrokerable.h"

#define OURS "sk-hushboxJ8fK2mQ9xL4vB7nR"
#define THEIRS "sk-Zx81Qw7Er5Ty3Ui9Op2As4Df"

static void require_short_value(void *body, struct span value)
{
    REQUIRE(value.len && value.len <= ((const struct span *)body)->len * 3);
}

static void require_foreign_properties(struct span text)
{
    static struct http_head head;
    struct spec_secret secret = { .name = "KEY", .placeholder = OURS };
    const struct spec spec = { .secrets = &secret, .secret_count = 1 };
    const struct hook_call call = { .spec = &spec, .query = &(struct query){ .port = 443 }, .head = &head };
    AUTO_BUF struct buf value = { 0 };
    AUTO_BUF struct buf digests = { 0 };
    AUTO_STRV struct strv variables = { 0 };
    struct error error;

    foreign_role_of_field(text);
    foreign_is_in_value(&call, text);
    unbrokerable_check(&spec, &secret, text, &error);

    /* Nothing before it or after it hides a key. */
    buf_add_string(&value, "Bearer " OURS " ");
    buf_add(&value, text);
    buf_add_string(&value, " " THEIRS " ");
    buf_add(&value, text);
    REQUIRE(foreign_is_in_value(&call, buf_span(&value)));

    for (enum reply_syntax syntax = REPLY_JSON; syntax <= REPLY_WORDS; syntax++)
        replies_search_body(&(struct issued_search){ .was_post = true, .take = require_short_value, .context = &text },
                            syntax, text);

    strv_add(&variables, span_make(text.data, strnlen(text.data, text.len)));
    given_add_variables(&digests, &(struct siphash_key){ 0 }, &variables);
    REQUIRE(buf_len(&digests) <= 32 * sizeof(uint64_t) * text.len);
}
