/* Works out a verdict from the root down: each path's place follows from its folder's place and its name. No I/O. */
#pragma once

#include "workspace/paths/git_layout.h"
#include "workspace/paths/named_paths.h"

/* What only a look into a folder can tell. */
struct folder_facts {
    unsigned signs; /* of enum git_sign */
    bool has_marker;
    bool is_unseen_work_tree; /* it is git's record of a work tree that the guest does not see */
};

struct path_place {
    struct path_match match;
    const struct named_path *named; /* NULL if no named path is here or below */
    unsigned flags;                 /* of enum named_flag: its own, and those that it inherits */
    enum git_area area;
    unsigned signs;
    unsigned guarded_depth; /* how many folders down to this one have a guarded kind */
    bool is_shared;
    bool must_stay;
};

struct entry_name {
    struct span given, folded;
    struct folded_name storage;
};

void entry_name_set(struct entry_name *out, struct span name);

struct path_place place_step(const struct path_matcher *matcher, const struct path_place *folder,
                             const struct entry_name *name, bool is_folder);
void place_add_meaning(struct path_place *place, const struct path_meaning *meaning, bool is_folder);
/* Completes a folder's place, for the sake of its entries. */
void place_settle(const struct path_matcher *matcher, struct path_place *place, const struct folder_facts *facts);

/* The verdict on an entry, whose own place is `own`, if --show names it or not. */
struct path_verdict place_verdict(const struct path_matcher *matcher, const struct path_place *folder,
                                  const struct path_place *own, const struct entry_name *name, mode_t mode,
                                  bool is_shown);
