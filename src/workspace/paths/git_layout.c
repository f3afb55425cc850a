/* What comes through is named in git's own letter case, and what is held in any. */
#include "workspace/paths/git_layout.h"

#include "workspace/paths/match.h"

/* Each may also end in ".lock". */
#define DATA_FILES \
    "HEAD index packed-refs packed-refs.new shallow description locked gc.pid gc.log AUTO_MERGE SQUASH_MSG " \
    "EDIT_DESCRIPTION REPLACE_EDITOBJ ADD_EDIT.patch addp-hunk-edit.diff rebased-patches gitk.cache"
#define DATA_PATTERNS \
    "*_HEAD *_EDITMSG MERGE_* BISECT_* NOTES_MERGE_* index.* next-index-* sharedindex.* sharedindex_* shallow_* " \
    "packed-refs_* fast_import_crash_* .tmp-*"
#define INFO_FILES "exclude refs sparse-checkout"
#define VETTED_FILES "config config.lock commondir gitdir"
/* Git obeys these, so they are no part of a submodule's name. */
#define OBEYED_NAMES \
    "config config.worktree commondir gitdir hooks info modules worktrees branches remotes rebase-merge rebase-apply " \
    "sequencer"
/* These files give a repository the objects of any other repository that the caller can read. */
#define ALTERNATES "alternates http-alternates"
#define HOOK_PATTERNS \
    "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg " \
    "post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive " \
    "post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate " \
    "fsmonitor-watchman post-index-change p4-pre-submit p4-changelist p4-*-changelist"

static const struct {
    const char *names;
    enum git_area area;
} subfolders[] = {
    { "objects", AREA_OBJECTS },
    { "refs", AREA_REFS },
    { "logs lfs reftable rr-cache lost-found subtree-cache NOTES_MERGE_WORKTREE", AREA_DATA },
    { "hooks", AREA_HOOKS },
    { "info", AREA_INFO },
    { "modules", AREA_MODULES },
    { "worktrees", AREA_WORKTREES },
    { "branches", AREA_EMPTY },
};

static bool is_dot_git(struct span folded)
{
    return span_equal(folded, SPAN(".git")) || span_equal(folded, SPAN("git~1"));
}

unsigned git_sign_of(struct span folded, bool is_folder)
{
    switch (folded.len ? folded.data[0] : '\0') {
    case 'h':
        return !is_folder && span_is(folded, "head") ? SIGN_HEAD : 0;
    case 'o':
        return span_is(folded, "objects") ? SIGN_OBJECTS : 0;
    case 'r':
        return span_is(folded, "refs") ? SIGN_REFS : 0;
    case 'c':
        return span_is(folded, "commondir") ? SIGN_COMMONDIR : 0;
    case 'w':
        return span_is(folded, "worktrees") ? SIGN_WORKTREES : 0;
    default:
        return is_dot_git(folded) ? SIGN_DOT_GIT : 0;
    }
}

bool git_signs_make_repository(unsigned signs)
{
    /* A linked work tree has a HEAD of its own, and obeys a common folder that has lost its HEAD. */
    if ((signs & SIGN_OBJECTS) && (signs & SIGN_REFS) && (signs & (SIGN_HEAD | SIGN_WORKTREES)))
        return true;
    return (signs & SIGN_HEAD) && (signs & SIGN_COMMONDIR);
}

enum git_area git_area_step(enum git_area parent, struct span name, struct span folded)
{
    if (is_dot_git(folded) && parent != AREA_KEPT)
        return parent == AREA_NONE ? AREA_REPOSITORY : AREA_HELD;
    switch (parent) {
    case AREA_REPOSITORY:
    case AREA_MODULE:
        for (size_t i = 0; i < COUNT(subfolders); i++)
            if (span_among(name, subfolders[i].names))
                return subfolders[i].area;
        return parent == AREA_MODULE && !span_among(folded, OBEYED_NAMES " objects refs") ? AREA_MODULE : AREA_HELD;
    case AREA_MODULES:
        return AREA_MODULE;
    case AREA_WORKTREES:
        return AREA_REPOSITORY;
    case AREA_REFS:
        return span_is(folded, "hushbox") ? AREA_KEPT : AREA_DATA;
    case AREA_HOOKS:
    case AREA_INFO:
    case AREA_EMPTY:
        return AREA_HELD;
    default:
        return parent;
    }
}

enum git_area git_area_settle(enum git_area area, unsigned signs)
{
    if (area == AREA_HELD || area == AREA_KEPT)
        return area;
    return git_signs_make_repository(signs) || (area == AREA_MODULE && (signs & SIGN_HEAD)) ? AREA_REPOSITORY : area;
}

/* `git init` makes a file and then a link of such a name, to see whether links work. */
static bool is_link_trial(struct span name)
{
    return name.len == strlen("tXXXXXX") && name.data[0] == 't' && span_is_word(name, "");
}

static enum path_writing file_writing(enum git_area parent, struct span name, struct span folded)
{
    struct span unlocked = span_without_suffix(name, ".lock");
    bool is_data = false;

    if (is_dot_git(folded))
        return parent == AREA_NONE && span_is(name, ".git") ? WRITING_VETTED : WRITING_HELD;
    switch (parent) {
    case AREA_REPOSITORY:
    case AREA_MODULE:
        if (span_among(name, VETTED_FILES))
            return WRITING_VETTED;
        is_data = span_among(unlocked, DATA_FILES) || name_matches_any(unlocked, DATA_PATTERNS) || is_link_trial(name);
        break;
    case AREA_HOOKS:
        is_data = span_ends(name, ".sample");
        break;
    case AREA_INFO:
        is_data = span_among(unlocked, INFO_FILES) || span_starts(name, "refs_");
        break;
    case AREA_OBJECTS:
        is_data = !span_among(folded, ALTERNATES);
        break;
    default:
        is_data = parent == AREA_NONE || git_area_is_data(parent);
    }
    return is_data ? WRITING_THROUGH : WRITING_HELD;
}

enum path_writing git_area_writing(enum git_area parent, struct span name, struct span folded, mode_t mode)
{
    if (parent == AREA_NONE && !is_dot_git(folded))
        return WRITING_THROUGH;

    enum git_area area = git_area_step(parent, name, folded);
    if (area == AREA_KEPT)
        return WRITING_REFUSED;
    if (S_ISDIR(mode))
        return area == AREA_HELD ? WRITING_HELD : WRITING_THROUGH;
    if (S_ISLNK(mode) && (parent == AREA_REPOSITORY || parent == AREA_MODULE) && is_link_trial(name))
        return WRITING_THROUGH;
    if ((mode & S_IFMT) && !S_ISREG(mode))
        return WRITING_HELD;

    enum path_writing writing = file_writing(parent, name, folded);
    bool may_be_folder = !(mode & S_IFMT) && area != AREA_HELD && !git_area_is_data(parent);
    return writing == WRITING_HELD && may_be_folder ? WRITING_THROUGH : writing;
}

bool git_names_hook(struct span folded)
{
    return name_matches_any(folded, HOOK_PATTERNS);
}

bool git_names_index(enum git_area parent, struct span folded)
{
    return (parent == AREA_REPOSITORY || parent == AREA_MODULE) &&
           (span_is(folded, "index") || span_starts(folded, "sharedindex."));
}
