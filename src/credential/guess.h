/* Tells the credentials among variables that nobody has declared as secrets, by their names and their values. */
#pragma once

#include "base/span.h"

enum credential_doubt {
    CREDENTIAL_LIKELY, /* for keeping it from a guest, which is easily undone */
    CREDENTIAL_SURE,   /* for refusing */
};

/*
 * Finds a part of a variable's value that is a credential, such as a URL's password; perhaps the whole. `name` is empty
 * for other text. What is public by design is none, nor are settings, short words, logins on loopback, or references
 * such as ${NAME} and {{NAME}}.
 */
bool credential_guess(struct span name, struct span value, enum credential_doubt doubt, struct span *part);
