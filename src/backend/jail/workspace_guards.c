#include "backend/jail/workspace_guards.h"

#include "base/clock.h"
#include "workspace/git/git.h"
#include "workspace/guard_search.h"
#include "workspace/shortage.h"

#include <unistd.h>

#define NOTICE_MAX_PATHS 8
/* Bounds the review: a guest chooses how much there is to read, and --timeout no longer applies after its end. */
#define REVIEW_MAX_MS 10000

/* Searches the whole workspace. In other shared folders, only a repository at the top is looked at. */
static void take_guard_search(const struct plan *plan, struct guard_search *search)
{
    char entry[PATH_MAX];
    int *shortage = &search->shortage;

    if (plan->workspace[0])
        guard_search_folder(search, plan->workspace);
    for (size_t i = 0; i < plan->layout.entry_count; i++) {
        const char *source = plan->layout.entries[i].source;

        if (plan->layout.entries[i].kind != ENTRY_GRANT || plan->layout.entries[i].direct ||
            path_within(source, plan->workspace))
            continue;
        if (shortage_exists_in(shortage, source, "HEAD") && shortage_exists_in(shortage, source, "objects"))
            guard_search_folder(search, source);
        else if (shortage_exists_in(shortage, source, ".git") && path_join(entry, source, SPAN(".git")))
            strv_add_once(&search->git_entries, entry);
    }
    for (size_t i = 0; i < search->git_entries.count && !guard_search_is_overdue(search); i++)
        git_search_index(search->git_entries.items[i], search);
    shortage_note_failed(shortage, search->git_entries.failed);
}

static void list_controls(const struct plan *plan, struct guard_search *search, struct git_controls *controls)
{
    struct repository above = { .shortage = 0 };
    char entry[PATH_MAX];

    for (size_t i = 0; i < search->git_entries.count && !guard_search_is_overdue(search); i++)
        git_list_controls(plan->spec, search->git_entries.items[i], controls);
    /* A repository around the workspace may keep its hooks inside the workspace. */
    if (plan->workspace[0] && git_find(plan->workspace, &above) && path_join(entry, above.tree, SPAN(".git")))
        git_list_controls(plan->spec, entry, controls);
    shortage_note(&search->shortage, above.shortage);
    shortage_note(&search->shortage, controls->shortage);
}

/* Lists the controls that exist in a place that the guest can write. */
static void list_exposed(const struct plan *plan, const struct git_controls *controls, struct strv *out, int *shortage)
{
    const struct strv *lists[] = { &controls->configs, &controls->hook_folders, &controls->others };
    char real[PATH_MAX];

    for (size_t l = 0; l < COUNT(lists); l++)
        for (size_t i = 0; i < lists[l]->count; i++)
            if (shortage_note_call(shortage, realpath(lists[l]->items[i], real)) && layout_writes(&plan->layout, real))
                strv_add_once(out, real);
    shortage_note_failed(shortage, out->failed);
}

/* Creates a missing hooks folder: only what exists can be protected, and a guest would add hooks first. */
static void make_hook_folder(const struct plan *plan, const char *path)
{
    char real[PATH_MAX], parent[PATH_MAX];
    struct stat owner;

    if (path_walk(path, real, NULL, NULL) != -ENOENT || !layout_writes(&plan->layout, real))
        return;
    if (path_parent(parent, real) && stat(parent, &owner) == 0 && mkdir(real, 0777) == 0 && geteuid() == 0 &&
        lchown(real, owner.st_uid, owner.st_gid) < 0)
        rmdir(real);
}

static void guard_git(struct plan *plan, struct guard_search *search)
{
    AUTO(git_controls_free) struct git_controls controls = { 0 };
    int *shortage = &search->shortage;

    list_controls(plan, search, &controls);
    for (size_t i = 0; i < controls.configs.count; i++) {
        const char *path = controls.configs.items[i];

        if (!path_within(path, "/etc") && shortage_note_call(shortage, plan_redact(plan, path)))
            strv_add_once(&plan->redacted, path);
        shortage_note_call(shortage, layout_protect(&plan->layout, path));
    }
    for (size_t i = 0; i < controls.hook_folders.count; i++) {
        if (plan->for_real && plan->spec->workspace_mode != WORKSPACE_COW)
            make_hook_folder(plan, controls.hook_folders.items[i]);
        shortage_note_call(shortage, layout_protect(&plan->layout, controls.hook_folders.items[i]));
    }
    for (size_t i = 0; i < controls.others.count; i++)
        shortage_note_call(shortage, layout_protect(&plan->layout, controls.others.items[i]));
    list_exposed(plan, &controls, &plan->git_controls, shortage);
    /* An entry in git's index is a control too: a tracked credential file is not hidden. */
    for (size_t i = 0; i < search->tracked_credentials.count; i++)
        strv_add(&plan->git_controls, span_of(search->tracked_credentials.items[i]));
}

/* A file's name says how to blank it. A link from another name may be a guest's, made to have the wrong rules used. */
static bool redact_login_file(struct plan *plan, const char *path, const char *real)
{
    if ((strcmp(path_base(path), ".netrc") == 0) != (strcmp(path_base(real), ".netrc") == 0))
        return layout_replace(&plan->layout, path, NULL, false);
    return plan_redact(plan, path);
}

static int guard_untracked(struct plan *plan, const char *path, bool is_login, int *shortage, struct error *error)
{
    char real[PATH_MAX];
    struct stat status;

    if (!shortage_note_call(shortage, realpath(path, real) && stat(real, &status) == 0) ||
        !(S_ISREG(status.st_mode) || (S_ISFIFO(status.st_mode) && !is_login)))
        return 0;

    /* Password managers serve an env file through a named pipe, which git cannot track. */
    int r = S_ISFIFO(status.st_mode) ? 0 : git_tracks(plan->spec, real, plan->for_real);
    if (!shortage_note(shortage, r) && !*shortage)
        return error_set(error, r, "record that %s is hidden; make room in hushbox's state folder, or set HUSHBOX_HOME",
                         real);
    if (r == 0 && shortage_note_call(shortage, is_login ? redact_login_file(plan, path, real)
                                                        : layout_replace(&plan->layout, path, NULL, false)))
        strv_add_once(is_login ? &plan->redacted : &plan->hidden, real);
    return 0;
}

static int guard_credentials(struct plan *plan, struct guard_search *search, struct error *error)
{
    int *shortage = &search->shortage, r = 0;

    for (size_t i = 0; i < search->env_files.count && r == 0; i++)
        r = guard_untracked(plan, search->env_files.items[i], false, shortage, error);
    for (size_t i = 0; i < search->login_files.count && r == 0; i++)
        r = guard_untracked(plan, search->login_files.items[i], true, shortage, error);
    for (size_t i = 0; i < search->sockets.count; i++)
        shortage_note_call(shortage, layout_replace(&plan->layout, search->sockets.items[i], NULL, false));
    /* Hide unreadable folders whole: a guest could have closed one to evade the search, and open it again later. */
    for (size_t i = 0; i < search->closed.count; i++)
        if (shortage_note_call(shortage, layout_replace(&plan->layout, search->closed.items[i], NULL, false)))
            strv_add_once(&plan->hidden, search->closed.items[i]);
    return r;
}

static void exclude_from_git(struct plan *plan, const char *path, int *shortage)
{
    struct buf *out = &plan->guest->git_excludes;
    struct repository repository;

    if (!path_within(path, plan->workspace) || strchr(path, '\n'))
        return;
    bool inside = git_find(path, &repository) && path_within(repository.tree, plan->workspace);
    shortage_note(shortage, repository.shortage);
    buf_add_char(out, '/');
    for (const char *c = path_below(path, inside ? repository.tree : plan->workspace); *c; c++)
        buf_printf(out, "%s%c", ascii_in(*c, "\\*?[ ") ? "\\" : "", *c);
    buf_add_char(out, '\n');
}

static void list_paths(const struct plan *plan, const struct strv *paths, struct buf *out)
{
    for (size_t i = 0; i < MIN(paths->count, NOTICE_MAX_PATHS); i++) {
        const char *path = paths->items[i];

        if (path_within(path, plan->workspace) && strcmp(path, plan->workspace) != 0)
            path = path_below(path, plan->workspace);
        buf_printf(out, "%s%s", i ? ", " : "", path);
    }
    if (paths->count > NOTICE_MAX_PATHS)
        buf_printf(out, " and %zu more", paths->count - NOTICE_MAX_PATHS);
}

int workspace_guards_plan(struct plan *plan, struct error *error)
{
    AUTO_GUARD_SEARCH struct guard_search search = { 0 };
    int r;

    /* The layout's functions also return false for a guard that is not needed, and then leave errno as it was. */
    errno = 0;
    take_guard_search(plan, &search);
    if (search.shortage)
        return shortage_refuse(search.shortage, error);
    /* No real project has so many such files, but a guest could make them to crowd the real ones out of the search. */
    if (MAX(search.env_files.count, search.login_files.count) >= GUARD_SEARCH_MAX_FINDS)
        return error_refuse(error,
                            "the workspace has %d or more files named like .env.* or .npmrc, too many to hide; remove "
                            "those that are not yours, or share less",
                            GUARD_SEARCH_MAX_FINDS);
    if (search.incomplete)
        strv_printf(&plan->guest->warnings, "the workspace is too large to search whole, so .env files and "
                                            "repositories deep in it are not guarded; share less, or add --hide PATH");
    if ((r = guard_credentials(plan, &search, error)) < 0)
        return r;
    guard_git(plan, &search);
    for (size_t i = 0; i < plan->layout.guard_count; i++)
        if (plan->layout.guards[i].kind == GUARD_REPLACE && plan->layout.guards[i].host_path)
            exclude_from_git(plan, plan->layout.guards[i].host_path, &search.shortage);
    shortage_note_failed(&search.shortage, plan->hidden.failed || plan->redacted.failed || plan->git_controls.failed ||
                                               plan->guest->git_excludes.failed || plan->guest->warnings.failed);
    return shortage_refuse(search.shortage, error);
}

void workspace_guards_announce(struct plan *plan)
{
    AUTO_BUF struct buf line = { 0 };

    list_paths(plan, &plan->hidden, &line);
    if (plan->redacted.count) {
        buf_printf(&line, "%sthe credentials in ", plan->hidden.count ? ", and " : "");
        list_paths(plan, &plan->redacted, &line);
    }
    if (buf_len(&line))
        strv_printf(&plan->guest->notices, "hidden from the guest: %s", buf_string(&line));
}

static bool has_newly_closed(const struct plan *plan, const struct guard_search *search)
{
    struct stat status;

    for (size_t i = 0; i < search->closed.count; i++) {
        const char *path = search->closed.items[i];

        if (!strv_has(&plan->hidden, path) && layout_writes(&plan->layout, path) && lstat(path, &status) == 0 &&
            status.st_uid == geteuid())
            return true;
    }
    return false;
}

/* Marks credential files that the guest made git track, so that they are still hidden once the caller fills them. */
static void distrust_newly_tracked(struct plan *plan, const struct guard_search *search)
{
    AUTO_STRV struct strv unmarked = { 0 };
    AUTO_BUF struct buf names = { 0 };
    int cause = 0, r;

    for (size_t i = 0; i < search->tracked_credentials.count; i++) {
        const char *path = search->tracked_credentials.items[i];

        if (!strv_has(&plan->git_controls, path) && (r = git_distrust(plan->spec, path)) < 0) {
            strv_add(&unmarked, span_of(path));
            cause = r;
        }
    }
    list_paths(plan, &unmarked, &names);
    if (cause)
        strv_printf(&plan->guest->warnings,
                    "WARNING: the guest made git track %s, which hushbox cannot record (%s) and so will not hide; "
                    "run 'git rm --cached' on it before you put a secret there",
                    buf_string(&names), strerror(-cause));
}

void workspace_guards_review(struct plan *plan)
{
    AUTO(git_controls_free) struct git_controls controls = { 0 };
    AUTO_GUARD_SEARCH struct guard_search search = { .deadline_ms = clock_now_ms() + REVIEW_MAX_MS };
    AUTO_STRV struct strv exposed = { 0 };
    AUTO_STRV struct strv added = { 0 };
    AUTO_BUF struct buf names = { 0 };

    if (plan->spec->workspace_is_direct)
        return;
    take_guard_search(plan, &search);
    list_controls(plan, &search, &controls);
    list_exposed(plan, &controls, &exposed, &search.shortage);
    for (size_t i = 0; i < exposed.count; i++)
        if (!strv_has(&plan->git_controls, exposed.items[i]))
            strv_add(&added, span_of(exposed.items[i]));
    distrust_newly_tracked(plan, &search);

    bool is_short = search.shortage || added.failed;
    if (is_short || (search.incomplete && plan->spec->workspace_mode == WORKSPACE_WRITABLE) ||
        has_newly_closed(plan, &search))
        strv_printf(&plan->guest->warnings,
                    "WARNING: %s, so it could not be searched whole for new git metadata; look at what changed before "
                    "you run git there",
                    is_short ? "the workspace was read with too little memory or too few descriptors"
                             : "the workspace is too large or has a closed folder");
    list_paths(plan, &added, &names);
    if (added.count)
        strv_printf(&plan->guest->warnings,
                    "WARNING: new git metadata, which can make your git run programs: %s; read or remove it "
                    "before you run git there",
                    buf_string(&names));
}
