/* Adds options to the text of a config file, and leaves all that is there as it was written, comments too. */
#pragma once

#include "spec/spec.h"

/*
 * Appends to `out` the file's `bytes`, with the `additions` that the file lacks, which are items of
 * lists, and switches. `comment` goes above new items where the layout has room for it.
 *
 * Text is only ever inserted, and the result is parsed again. Unless it says exactly what the file said and the
 * additions, the edit is refused. Line ends and a byte-order mark stay; UTF-16 becomes UTF-8.
 */
int config_edit_add(struct span bytes, const struct strv *caller, const struct strv additions[OPTION_COUNT],
                    const char *comment, struct buf *out, struct error *error);
