/*
 * Searches a body that has a Content-Encoding without changing its bytes: a .tar.gz that a server labels as gzip must
 * arrive unchanged. Bytes are held until all that they decode to has been searched, and a match cuts the body off.
 */
#pragma once

#include "gateway/scrub/replace.h"

struct encoded;

/*
 * With `may_rewrite`, which is for gzip, a match found before any byte has been passed on does not cut the body: the
 * body is scrubbed and packed again. Returns NULL where decoder_new() does.
 */
struct encoded *encoded_new(struct span encoding, const struct replacer *replacer, bool may_rewrite);
void encoded_free(struct encoded *encoded);

/*
 * Both return as filter_run() does, with -EPERM for a match. A body that is not what its label claims passes as an
 * archive does: only its own bytes are scrubbed.
 */
int encoded_run(struct encoded *encoded, struct span *in, struct buf *out);
int encoded_finish(struct encoded *encoded, struct buf *out);
bool encoded_has_matched(const struct encoded *encoded);
