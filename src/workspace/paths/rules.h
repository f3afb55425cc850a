/* What one sandbox adds to the table of paths. The keeper works these out from the spec, and sends them to helpers. */
#pragma once

#include "base/wire.h"
#include "spec/spec.h"

/* A host folder or file that a guest is given. Shares may lie in one another. */
struct path_share {
    char *path; /* real */
    bool is_writable;
    bool is_layered; /* :cow: the guest writes to a layer of its own, and never to `path` */
    bool is_tools;   /* a folder of the caller's PATH */
};

/* Zeroed rules are empty. Each path is real, need not exist, and stands for all below it too. */
struct path_rules {
    struct strv caller; /* as in the spec */
    struct path_share *shares;
    size_t share_count;

    struct strv hidden;      /* read as empty, and cannot be changed: --hide, the state folder, output files */
    struct strv audit_files; /* hidden, and so are their rotated copies */
    struct strv read_only;   /* hushbox's own programs */
    struct strv controls;    /* hushbox's config files, and their like */
    struct strv shown;       /* --show */
    /* The files that secrets come from. One with no `content` gets a stand-in by its format. */
    struct spec_stand_in *sources;
    size_t source_count;

    uint8_t salt[16]; /* makes the placeholders in stand-ins the same at each reading */
};

#define AUTO_PATH_RULES AUTO(path_rules_free)

void path_rules_free(struct path_rules *rules);
int path_rules_add_share(struct path_rules *rules, const struct path_share *share);
int path_rules_add_source(struct path_rules *rules, const char *path, struct span content);
void path_rules_put(struct buf *out, const struct path_rules *rules);
/* Fills zeroed rules. A failure sets `reader->failed`. */
void path_rules_get(struct reader *reader, struct path_rules *out);
