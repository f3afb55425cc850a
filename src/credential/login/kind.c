#include "credential/kind.h"

const struct credential_kind login_kind = { .description = "for" };
