/* A set of values and their replacements, indexed in every form that a value may take. scrub/replace.h applies it. */
#pragma once

#include "base/buf.h"

struct replacer;

struct replacer *replacer_new(void);
void replacer_free(struct replacer *replacer);
/* Makes a search with `replacer` find the values of `also` too, as that one has them by then. It is only borrowed. */
void replacer_chain(struct replacer *replacer, const struct replacer *also);
/* Exchanges the contents of two replacers. A stream may be under way with either. */
void replacer_swap(struct replacer *a, struct replacer *b);
/* Both adders copy into locked memory, and return as secret_new() does, or -EINVAL for an empty `from`. */
int replacer_add(struct replacer *replacer, struct span from, struct span to);
/*
 * Also matches `from` without its scheme or white space; in base64 at any offset, hex and UTF-16; wrapped into lines;
 * and under up to two layers of percent, JSON and HTML escapes. A piece of `from` becomes that piece of `to`.
 */
int replacer_add_all_forms(struct replacer *replacer, struct span from, struct span to);
/* The same, but for the pieces. */
int replacer_add_whole_forms(struct replacer *replacer, struct span from, struct span to);
/* Whether every replacement is as long as what it replaces, so that a replace_stream's `fixed` costs nothing. */
bool replacer_keeps_length(const struct replacer *replacer);

/*
 * For values that come and go, which a server chose, and so perhaps a guest. replacer_spell() writes the forms of one,
 * without its bytes. The caller keeps `from` and the spelling, and lends them. `to` should be as long as `from`: a loan
 * is fitted to what it replaces wherever a length matters, and does not count for replacer_keeps_length(). In UTF-16, a
 * loan is found only if it is ASCII.
 */
void replacer_spell(struct span from, struct span to, struct buf *spelling);
int replacer_lend(struct replacer *replacer, struct span from, struct span spelling);
void replacer_take_back(struct replacer *replacer, struct span from);
