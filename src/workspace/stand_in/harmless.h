/* What a stand-in goes by: which values are clearly harmless, and which names and words suggest a credential. */
#pragma once

#include "credential/guess.h"

/* `kind` is harmless_name_kind(). No URL is harmless as a whole, as its parts must be judged. */
bool harmless_value(struct span name, enum name_kind kind, struct span value);
/* As guess_name_kind(), but leans further to a credential, as a file's names are often less telling. */
enum name_kind harmless_name_kind(struct span name);
/* Whether what stands under the name, such as "env" or "headers", is to be judged as in a file of credentials. */
bool harmless_name_is_group(struct span name);
/* Whether the name's last word is among the space-separated `words`. */
bool harmless_name_ends(struct span name, const char *words);
/* Whether a word is long and random enough to be a key, whatever it is called. */
bool harmless_looks_random(struct span word);
