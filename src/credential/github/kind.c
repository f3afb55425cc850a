#include "credential/kind.h"

const struct credential_kind github_kind = { .description = "for", .name = "GITHUB_TOKEN" };
