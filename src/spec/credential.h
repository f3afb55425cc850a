/* What a credential looks like: the part of a value that is the key. */
#pragma once

#include "base/span.h"

/* A shorter key turns up in other text by chance, so it could not be taken out of replies without damaging them. */
#define CREDENTIAL_MIN_BYTES 12

/* The value without surrounding blanks, and without a scheme such as "Bearer ". */
struct span credential_bare(struct span value);
