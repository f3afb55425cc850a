#include "credential/kind.h"

const struct credential_kind aws_kind = { .description = "for" };
