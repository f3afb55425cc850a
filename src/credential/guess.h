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

enum name_kind {
    NAME_PLAIN,
    NAME_PUBLIC,   /* meant for browsers, or for checking signatures */
    NAME_DOUBTFUL, /* a credential if the value looks random */
    NAME_SURE,     /* a credential unless the value is a short word or a path */
};

enum name_kind guess_name_kind(struct span name);
/* Takes the next run of letters. A run also ends before the capital in "camelCase". */
struct span guess_take_word(struct span *rest);
bool guess_is_path(struct span text);
bool guess_is_this_machine(struct span host);

struct guessed_url {
    struct span user, password, host, path;
    bool has_password;
};

/* `text` follows "://", and may go on past the URL. */
struct guessed_url guess_split_url(struct span text);
