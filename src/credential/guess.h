/* Tells the credentials among variables that nobody has declared as secrets, by their names and their values. */
#pragma once

#include "base/span.h"

enum guess_doubt {
    GUESS_LIKELY, /* for keeping a variable from a guest, which is easily undone */
    GUESS_SURE,   /* for refusing */
};

/*
 * Finds the part of a variable's value that is a credential, such as a URL's password; perhaps the whole value. `name`
 * is empty for other text. These are not credentials: keys that are public by design, settings, short words, logins on
 * loopback, and references such as ${NAME} and {{NAME}}.
 */
bool guess_credential(struct span name, struct span value, enum guess_doubt doubt, struct span *part);
