/* A Postgres password never goes into HTTP. This stage only notices its placeholder there, for --on-misuse. */
#include "credential/hook.h"

extern const struct credential_hooks brokered_hooks;

static bool serves(const struct spec_secret *secret)
{
    return secret->kind == SECRET_KIND_postgres;
}

static bool is_mentioned(const struct spec_secret *secret, const struct http_head *head)
{
    return brokered_hooks.is_mentioned(secret, head);
}

const struct credential_hooks postgres_hooks = { .serves = serves, .is_mentioned = is_mentioned };
