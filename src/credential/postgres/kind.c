#include "credential/kind.h"

const struct credential_kind postgres_kind = { .description = "for" };
