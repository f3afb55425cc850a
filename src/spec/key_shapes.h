/* What a credential looks like: the part of a value that is the key, and the shapes of well-known keys. */
#pragma once

#include "base/span.h"

/* A shorter key turns up in other text by chance, so it could not be taken out of replies without damaging them. */
#define KEY_SHAPES_MIN_BYTES 12
/* A placeholder has this after its prefix, if there is room. */
#define KEY_SHAPES_PLACEHOLDER_MARK "hushbox"

/* The value without surrounding blanks, and without a scheme such as "Bearer ". */
struct span key_shapes_bare(struct span value);
/* The start that all keys of a well-known kind share, such as "ghp_"; empty for none. */
struct span key_shapes_prefix(struct span value);
/* Whether text reads as words, numbers and the signs between them, and not as something random. */
bool key_shapes_is_words(struct span text);
/* A guess that a value stands where a name should, for deciding what not to echo. */
bool key_shapes_like_value(struct span text);

/* Finds a key of a well-known shape: one with a known prefix, a JWT, a bearer token or a private key in PEM. */
bool key_shapes_find_key(struct span text, struct span *key);
