/* Looks paths up in the table (workspace/paths/table.h), one name at a time. No I/O. */
#pragma once

#include "workspace/paths/table.h"

#include <limits.h>

/* How many different folders the table's patterns may name before their last component. */
#define MATCH_MAX_WAYS 128

/* What the table says of one path. A zeroed match is that of a folder which means nothing. */
struct path_match {
    unsigned kinds; /* its own, and those of the folders above it */
    enum stand_in_format format;
    unsigned kinds_below;               /* of the patterns that go on below this folder */
    uint64_t ways[MATCH_MAX_WAYS / 64]; /* a bit for each such beginning of a pattern */
    const char *marker;                 /* with this file in it, the folder is KIND_REBUILT */
};

struct folded_name {
    char text[NAME_MAX + 1];
    size_t len;
};

/* Folds all spellings that some file system takes for one ASCII name into one. Cuts a name past NAME_MAX. */
struct span name_fold(struct span name, struct folded_name *out);
/* Whether `name` matches `pattern`, in which "*" stands for any bytes. Ignores case. */
bool name_matches(struct span name, struct span pattern);
/* Whether it matches one of the space-separated `patterns`. */
bool name_matches_any(struct span name, const char *patterns);
/* For audit.jsonl: audit.jsonl.1, audit.jsonl-20270101.gz, audit.1, audit-2027-01-01.jsonl and their kind. */
bool name_is_rotated(struct span name, const char *original);

struct path_matcher;

/* Indexes the table. Give the result to free(). NULL without memory. */
struct path_matcher *path_matcher_make(void);
/* The match of the entry `name`, which is folded, in a folder. */
struct path_match path_match_step(const struct path_matcher *matcher, const struct path_match *folder, struct span name,
                                  bool is_folder);
/* Makes patterns that start with `name` apply in a folder, whatever it is called. */
void path_match_assume(const struct path_matcher *matcher, struct path_match *folder, const char *name);
/* Adds what `other` guards. Returns whether that is news. */
bool path_match_merge(struct path_match *match, const struct path_match *other);
