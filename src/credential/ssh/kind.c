#include "credential/kind.h"

const struct credential_kind ssh_login_kind = { .description = "for", .name = "SSH_AGENT" };
const struct credential_kind commit_signing_kind = { .description = "for", .name = "SIGN_COMMITS" };
