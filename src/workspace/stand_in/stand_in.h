/* A stand-in is what a guest gets in place of a file that has credentials in it. No I/O. */
#pragma once

#include "workspace/stand_in/value_mask.h"

/* A larger credential file has an empty stand-in. */
#define STAND_IN_MAX_BYTES (4 * MIB)

enum stand_in_format {
    FORMAT_UNKNOWN, /* the stand-in is empty */
    FORMAT_ENV,     /* dotenv files, and shell scripts of exports such as .envrc */
    FORMAT_JSON,    /* with comments too */
    FORMAT_YAML,
    FORMAT_SETTINGS, /* KEY = VALUE, perhaps in sections: INI, TOML, tfvars, npmrc and Java's properties */
    FORMAT_GIT_CONFIG,
    FORMAT_URLS, /* one on each line, as in .git-credentials */
    FORMAT_NETRC,
    FORMAT_XML,
    FORMAT_PEM,
    /* Added to a format for a file of settings, where a value stays unless it looks like a credential. */
    FORMAT_MOSTLY_SETTINGS = 1 << 8,
};

/* A zeroed stand-in is empty. */
struct stand_in {
    struct buf content;
    struct value_swaps swaps;
    bool is_lossy; /* the original has more that `content` lacks than `swaps` could put back */
};

#define AUTO_STAND_IN AUTO(stand_in_free)

void stand_in_free(struct stand_in *stand_in);

/*
 * Returns 0 if `original` has nothing to keep from a guest, or else 1 and fills a zeroed `out`. A brokered value gets
 * its secret's placeholder. Any other placeholder follows from `seed` and the entry's place, and never from its value.
 */
int stand_in_make(enum stand_in_format format, struct span original, const struct value_mask *values, struct span seed,
                  struct stand_in *out);
/* Appends `edited`, a guest's version of a stand-in, with the bytes of `original` for each placeholder of `swaps`. */
int stand_in_restore(struct span edited, const struct value_swaps *swaps, struct span original, struct buf *out);
/* The content as it is, but for brokered values. Returns whether it had any, or a negative errno. */
int stand_in_mask(struct span content, const struct value_mask *values, struct stand_in *out);
