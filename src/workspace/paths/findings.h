/* What the judge has found out, beyond names: the paths that rules, links and git's configs lead to, and the marks. */
#pragma once

#include "workspace/paths/git_names.h"
#include "workspace/paths/marks.h"
#include "workspace/paths/place.h"
#include "workspace/paths/rechecks.h"

/* The owner of the rechecks on the caller's own git config. */
#define OWNER_CALLER ""

struct findings {
    const struct path_rules *rules;
    struct path_matcher *matcher;
    char home[PATH_MAX]; /* real, or empty */
    uint64_t start_ns;
    uint64_t generation; /* changes whenever a place may have changed */

    struct named_paths named;
    struct marks marks;
    struct rechecks rechecks;
    struct strv stale_folders; /* their meaning has grown, so they are to be looked into anew */

    struct git_names callers;   /* what the caller's git config names */
    struct strv relative_names; /* what any repository's config names in each of its work trees */
    struct config_copies copies;
    struct strv *readable; /* only until the process is confined */
};

/* Fills zeroed findings, which must be freed even after a failure. */
int findings_open(struct findings *findings, const struct path_rules *rules);
void findings_free(struct findings *findings);
/* Adds what `findings->rules` name. */
int findings_add_rules(struct findings *findings);

bool findings_is_shared(const struct findings *findings, const char *path);

/* Gives a real path a meaning, for the rest of the run. */
int findings_name(struct findings *findings, const char *path, const struct path_meaning *meaning, unsigned way_flags);
/* Marks the file at `path` as what its place makes it, so that this follows it. */
int findings_mark(struct findings *findings, const char *path, const struct path_place *place, bool is_control);
/* Gives a link's meaning to what the link `name` in `folder` leads to. */
int findings_follow_link(struct findings *findings, const char *folder, const char *name,
                         const struct path_meaning *meaning);
/* Follows the links among the home folder's guarded files, which often lead into a repository of dotfiles. */
int findings_follow_home(struct findings *findings);

int findings_read_callers_config(struct findings *findings);
/*
 * Reads the config of the repository whose folder, or whose ".git", is in `folder`. Adds a shared one that lies
 * elsewhere to `to_survey`.
 */
int findings_read_repository(struct findings *findings, const char *folder, bool is_work_tree, struct strv *to_survey);
/* Keeps links off the way to the work tree that the config in `git_dir` names, or git would write where they lead. */
int findings_guard_work_tree(struct findings *findings, const char *git_dir);
/* Guards in `tree` what would be obeyed if it became a work tree. */
int findings_expect_work_tree(struct findings *findings, const char *tree);
