/* Takes credentials out of the config files of git, npm, pip and their kind. Both return whether there were any. */
#pragma once

#include "base/buf.h"

/* Blanks the logins in URLs, and the values of keys such as _authToken and password. A ${VARIABLE} stays. */
bool redact_settings(struct span text, struct buf *out);
bool redact_netrc(struct span text, struct buf *out);
