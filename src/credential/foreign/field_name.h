/* Which headers name an account, as far as their names tell. */
#pragma once

#include "net/http_head.h"

enum field_role {
    FIELD_PLAIN,
    FIELD_MAY_CARRY, /* a secret is swapped in it, but clients also fill it with values of their own making */
    FIELD_COOKIES,
    FIELD_NAMES_ACCOUNT,
};

enum field_role foreign_role_of_field(struct span name);
/* Removes the fields that name an account. No client sends one after a body, and no secret is swapped there. */
void foreign_drop_accounts(struct http_head *trailers);
