/* Git's config files. We read them ourselves: running git in a folder that a guest wrote could run the guest's code. */
#pragma once

#include "base/strv.h"

#define GIT_CONFIG_MAX_BYTES MIB

struct git_config_parser {
    struct span rest;
    struct buf section; /* "section" in lower case, or "section.subsection" */
    struct buf key;     /* of the current entry: "section.subsection.name" */
    struct buf value;
    bool has_value;                     /* a key without "=" means true */
    struct span written, written_value; /* the current item, and an entry's value, as they stand in the text */
    bool is_malformed;                  /* git would refuse the current item */
};

enum git_config_item {
    GIT_CONFIG_END,
    GIT_CONFIG_SECTION,
    GIT_CONFIG_ENTRY,
    GIT_CONFIG_COMMENT, /* or, if malformed, a line that is none of these */
};

enum git_config_item git_config_step(struct git_config_parser *parser);

/* Moves to the next entry, skipping malformed lines. False at the end. */
bool git_config_next(struct git_config_parser *parser);
void git_config_parser_free(struct git_config_parser *parser);
/* A value as it must be written in a config file. */
void git_config_add_quoted(struct buf *out, const char *value);

struct git_config {
    const char *home;
    const char *git_dir; /* for conditional includes; NULL follows them all */
    struct strv entries; /* KEY=VALUE in order, so the last counts */
    struct strv files;   /* all that git would read, whether they exist or not */
    int shortage;        /* see shortage.h */
};

/* Adds a file's entries, with its includes. A file that cannot be read adds no entries. */
void git_config_load(struct git_config *config, const char *path);
void git_config_free(struct git_config *config);
const char *git_config_get(const struct git_config *config, const char *key);
/* Resolves a value that is a path: "~/" is the home folder, and a relative path starts from `base`. */
bool git_config_path(const struct git_config *config, const char *value, const char *base, char *out);
