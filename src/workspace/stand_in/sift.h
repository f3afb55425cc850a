/* Decides what a stand-in hides of the values, comments and other text that a format's scanner finds. */
#pragma once

#include "workspace/stand_in/draft.h"

struct sift_entry {
    struct span name;
    struct span value; /* as written, without its quotes */
    bool is_strict;    /* it is hidden unless it is clearly harmless, and not only if it looks like a credential */
    bool needs_quotes; /* a placeholder would not be valid here without them, as in the place of a JSON number */
};

void sift_value(struct stand_in_draft *draft, struct sift_entry entry);

/* Each level hides what the one before does. */
enum sift_level {
    SIFT_NAMED,  /* keys of a known shape, the logins and queries of URLs, and values that follow a credential's name */
    SIFT_RANDOM, /* long random words */
    SIFT_COMMENT, /* whatever could be a commented-out entry or a password */
};

/* Hides the credentials in text that has no syntax of its own to go by. */
void sift_text(struct stand_in_draft *draft, struct span text, enum sift_level level);
/* A key or a section's name, which may have a URL or a token in it. */
void sift_name(struct stand_in_draft *draft, struct span name);
/* Text that does not parse. Where it is hidden whole, `comment` goes before the placeholder. */
void sift_unparsed(struct stand_in_draft *draft, struct span text, bool is_strict, const char *comment);

/* Finds the quote that ends a string, in what follows its opening `quote`. False if there is none. */
bool sift_take_quoted(struct span *rest, struct span quote, bool has_escapes, struct span *inside);
