/* Takes credentials out of the config files of git, npm, pip and the like. Both return whether any were found. */
#pragma once

#include "base/buf.h"

/* Blanks the logins in URLs, and the values of keys such as _authToken and password. A ${VARIABLE} stays. */
bool redact_settings(struct span text, struct buf *out);
bool redact_netrc(struct span text, struct buf *out);
