/* Takes credentials out of the config files of git, npm, pip and the like. Both return whether any were found. */
#pragma once

#include "base/buf.h"

/* Blanks the logins in URLs, and the values of keys such as _authToken and password. A ${VARIABLE} stays. */
bool redact_settings(struct span text, struct buf *out);
bool redact_netrc(struct span text, struct buf *out);

/* The rest is shared with the stand-ins, which put placeholders where these functions blank. */

/* Whether what precedes the "@" in a URL has no credential. Only the end of `scheme` counts. */
bool redact_login_is_harmless(struct span login, struct span scheme);
/* Takes a line and its `end`. To npm and to Python, a lone CR ends a line too. */
struct span redact_take_line(struct span *text, struct span *end);

struct netrc_reader {
    struct span rest;
    bool wants_value, is_in_value, is_in_line;
};

enum netrc_part {
    NETRC_SPACE,
    NETRC_KEYWORD,
    NETRC_VALUE,      /* the first word of a login or a password */
    NETRC_MORE_VALUE, /* a further word of one */
    NETRC_OTHER,
};

enum netrc_part redact_take_netrc(struct netrc_reader *reader, struct span *part);
