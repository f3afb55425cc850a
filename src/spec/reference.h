/* An image's name, read as Docker reads it. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define REFERENCE_MAX_BYTES 511
#define REFERENCE_DEFAULT_REGISTRY "docker.io"
/* "sha256:" and 64 digits. */
#define DIGEST_BYTES 71

struct reference {
    char registry[256]; /* HOST[:PORT] */
    char repository[256];
    char tag[129];                      /* empty if there is a digest */
    char digest[DIGEST_BYTES + 1];      /* or empty */
    char text[REFERENCE_MAX_BYTES + 1]; /* the one shortest form, under which it is stored and shown */
};

int reference_parse(struct span text, struct reference *out, struct error *error);
bool digest_is_valid(struct span text);
/* Whether a reference's `text` fits `pattern`. The registry is matched apart, so a '*' in a name spans no host. */
bool reference_matches(const char *pattern, const char *text);
