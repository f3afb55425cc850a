/*
 * Below a repository's folder, only what is listed here may be written. Elsewhere, no folder may become a repository
 * unless it is named ".git": it could hold a config from an earlier apply, when it was an ordinary folder.
 */
#include "workspace/review/write_guard.h"

#include "base/path.h"
#include "base/text.h"
#include "workspace/git/git.h"
#include "workspace/shortage.h"

#include <search.h>
#include <stdio.h>
#include <unistd.h>

#define GIT_FILES \
    "HEAD ORIG_HEAD FETCH_HEAD MERGE_HEAD REBASE_HEAD REVERT_HEAD CHERRY_PICK_HEAD AUTO_MERGE MERGE_MODE MERGE_MSG " \
    "MERGE_RR SQUASH_MSG COMMIT_EDITMSG TAG_EDITMSG description index packed-refs shallow"
#define INFO_FILES "exclude refs sparse-checkout"
/* These files give a repository the objects of any other repository that the caller can read. */
#define ALTERNATES "alternates http-alternates"
#define OBEYED_NAMES "head config config.worktree hooks commondir gitdir info modules worktrees"

static const struct {
    const char *names;
    enum git_role role;
} git_folders[] = {
    { "objects lfs", ROLE_OBJECTS }, { "refs logs reftable rr-cache", ROLE_REFS },
    { "info", ROLE_INFO },           { "modules worktrees", ROLE_NEST },
    { "branches", ROLE_EMPTY },
};

static bool is_ignorable(uint32_t c)
{
    return c == 0xad || (c >= 0x200b && c <= 0x200f) || (c >= 0x202a && c <= 0x202e) || (c >= 0x2060 && c <= 0x206f) ||
           (c >= 0xfe00 && c <= 0xfe0f) || c == 0xfeff;
}

/* Folds all spellings that some file system takes for one ASCII path into one form. `out` holds PATH_MAX bytes. */
static struct span fold(const char *path, char *out)
{
    size_t len = 0;

    for (struct span rest = span_head(span_of(path), PATH_MAX - 1); rest.len;) {
        uint32_t c = 0;
        size_t taken = utf8_decode(rest, &c);

        if (c == 0x17f || c == 0x212a) {
            out[len++] = c == 0x17f ? 's' : 'k';
        } else if (!is_ignorable(c)) {
            out[len++] = ascii_lower(rest.data[0]);
            taken = 1;
        }
        rest = span_skip(rest, taken);
        while ((rest.len == 0 || rest.data[0] == '/') && len && ascii_in(out[len - 1], ". "))
            len--;
    }
    out[len] = '\0';
    return span_make(out, len);
}

static bool is_among(const char *name, const char *folded_words)
{
    char folded[PATH_MAX];

    return span_among(fold(name, folded), folded_words);
}

static bool names_git(const char *name)
{
    return is_among(name, ".git git~1");
}

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* Adds `text` to a set, and returns whether it was not in the set before. */
static bool remember(struct write_guard *guard, void **set, const char *text)
{
    if (tfind(text, set, compare))
        return false;

    char *copy = strdup(text);
    if (copy && tsearch(copy, set, compare))
        return true;
    free(copy);
    guard->shortage = -ENOMEM;
    return false;
}

static void add_real_control(struct write_guard *guard, const char *real)
{
    char folded[PATH_MAX];

    if (!path_within(real, guard->workspace))
        return;
    fold(path_below(real, guard->workspace), folded);
    remember(guard, &guard->controls, folded);
    for (char *slash; (slash = strrchr(folded, '/'));) {
        *slash = '\0';
        remember(guard, &guard->ways, folded);
    }
}

static int visit_way(void *context, const char *component, const struct stat *status)
{
    if (!S_ISDIR(status->st_mode))
        add_real_control(context, component);
    return 0;
}

static void add_control(struct write_guard *guard, const char *path)
{
    char real[PATH_MAX] = "";

    /* After a failure, `real` is as far as the path leads. */
    int r = path_walk(path, real, visit_way, guard);
    shortage_note(&guard->shortage, r);
    guard->controls_all |= r == 0 && strcmp(real, guard->workspace) == 0;
    add_real_control(guard, real);
}

static void add_repository(struct write_guard *guard, const char *entry)
{
    AUTO(git_controls_free) struct git_controls controls = { 0 };
    const struct strv *lists[] = { &controls.configs, &controls.hook_folders, &controls.others };

    if (!remember(guard, &guard->known, entry))
        return;
    git_list_controls(&guard->spec, entry, &controls);
    shortage_note(&guard->shortage, controls.shortage);
    for (size_t l = 0; l < COUNT(lists); l++)
        for (size_t i = 0; i < lists[l]->count; i++)
            add_control(guard, lists[l]->items[i]);
}

/* The caller's config counts in repositories that are yet to be made, too. */
static void add_callers_config(struct write_guard *guard)
{
    AUTO(git_config_free) struct git_config config = { 0 };
    char path[PATH_MAX];

    git_load_callers_config(&guard->spec, &config);
    shortage_note(&guard->shortage, config.shortage);
    for (size_t i = 0; i < config.files.count; i++)
        add_control(guard, config.files.items[i]);
    for (size_t i = 0; i < config.entries.count; i++) {
        struct span setting = span_of(config.entries.items[i]);

        if (!span_eat(&setting, "core.hookspath=") || !git_config_path(&config, setting.data, "/", path))
            continue;
        if (ascii_in(setting.data[0], "/~"))
            add_control(guard, path);
        else
            shortage_note(&guard->shortage, strv_add(&guard->hooks_paths, setting));
    }
}

int write_guard_open(struct write_guard *guard, int workspace_fd, struct error *error)
{
    AUTO_GUARD_SEARCH struct guard_search search = { 0 };
    struct repository above;
    char path[PATH_MAX];

    if (readlink(fd_path(workspace_fd).text, guard->workspace, sizeof(guard->workspace) - 1) < 0)
        return error_set(error, -errno, "find the workspace through %s", fd_path(workspace_fd).text);
    shortage_note(&guard->shortage, guard_search_folder(&search, guard->workspace));
    add_callers_config(guard);
    for (size_t i = 0; i < search.git_entries.count; i++)
        add_repository(guard, search.git_entries.items[i]);
    if (git_find(guard->workspace, &above) && path_join(path, above.tree, SPAN(".git")))
        add_repository(guard, path);
    shortage_note(&guard->shortage, above.shortage);
    return shortage_refuse(guard->shortage, error);
}

void write_guard_free(struct write_guard *guard)
{
    strv_free(&guard->hooks_paths);
    tdestroy(TAKE(guard->known), free);
    tdestroy(TAKE(guard->controls), free);
    tdestroy(TAKE(guard->ways), free);
}

enum {
    SIGN_HEAD = 1,
    SIGN_OBJECTS = 2,
    SIGN_REFS = 4,
    SIGN_COMMONDIR = 8,
    SIGN_DOT_GIT = 16,
};

static unsigned find_signs(const struct listing *listing)
{
    char folded[PATH_MAX];
    unsigned signs = 0;

    for (size_t i = 0; i < listing->count; i++) {
        struct span name = fold(listing->items[i].name, folded);

        if (listing->items[i].stamp.is_whiteout)
            continue;
        if (span_is(name, "head") && !S_ISDIR(listing->items[i].stamp.mode))
            signs |= SIGN_HEAD;
        else if (span_is(name, "objects"))
            signs |= SIGN_OBJECTS;
        else if (span_is(name, "refs"))
            signs |= SIGN_REFS;
        else if (span_is(name, "commondir"))
            signs |= SIGN_COMMONDIR;
        else if (span_is(name, ".git"))
            signs |= SIGN_DOT_GIT;
    }
    return signs;
}

static bool make_repository(unsigned signs)
{
    return (signs & SIGN_HEAD) && ((signs & SIGN_COMMONDIR) || ((signs & SIGN_OBJECTS) && (signs & SIGN_REFS)));
}

/* ROLE_PLAIN for a name that git_folders lacks. */
static enum git_role role_in_git(const char *name)
{
    for (size_t i = 0; i < COUNT(git_folders); i++)
        if (span_among(span_of(name), git_folders[i].names))
            return git_folders[i].role;
    return ROLE_PLAIN;
}

int write_guard_enter(struct write_guard *guard, const struct git_place *parent, const char *path,
                      const struct listing *layer, const struct listing *host, struct git_place *out)
{
    unsigned on_host = find_signs(host), signs = on_host | find_signs(layer);
    char folder[PATH_MAX], entry[PATH_MAX];
    const char *name = path_base(path[0] ? path : guard->workspace);

    *out = (struct git_place){ .role = parent->role, .git_len = parent->git_len, .has_head = on_host & SIGN_HEAD };
    if (names_git(name) || make_repository(on_host) || (parent->role == ROLE_NEST && (signs & SIGN_HEAD))) {
        out->role = ROLE_GIT;
        out->git_len = strlen(path);
    } else if (parent->role == ROLE_GIT) {
        out->role = role_in_git(name);
    }
    out->would_be_git = out->role != ROLE_GIT && make_repository(signs);

    if (!path_join(folder, guard->workspace, span_of(path)))
        return 0;
    /* The guard search passes over some folders, so a repository here may be new to the guard. */
    if ((on_host & SIGN_DOT_GIT) && path_join(entry, folder, SPAN(".git")))
        add_repository(guard, entry);
    if (make_repository(on_host) && !names_git(name))
        add_repository(guard, folder);
    for (size_t i = 0; i < guard->hooks_paths.count && out->role == ROLE_PLAIN; i++)
        if (path_join(entry, folder, span_of(guard->hooks_paths.items[i])))
            add_control(guard, entry);
    return guard->shortage;
}

static bool role_allows(enum git_role role, const char *name, uint32_t mode)
{
    struct span word = span_of(name);
    bool is_file = S_ISREG(mode) || !mode, is_folder = S_ISDIR(mode) || !mode;

    if (names_git(name))
        return role == ROLE_PLAIN && is_folder;
    switch (role) {
    case ROLE_PLAIN:
        return true;
    case ROLE_GIT:
        return (is_folder && role_in_git(name) != ROLE_PLAIN) ||
               (is_file && (span_among(word, GIT_FILES) || span_starts(word, "sharedindex.")));
    case ROLE_INFO:
        return is_file && span_among(word, INFO_FILES);
    case ROLE_NEST:
        return is_folder;
    case ROLE_OBJECTS:
        return (is_file || is_folder) && !is_among(name, ALTERNATES);
    case ROLE_REFS:
        return is_file || is_folder;
    default:
        return false;
    }
}

bool write_guard_forbids(const struct write_guard *guard, const struct git_place *place, const char *path,
                         uint32_t mode)
{
    const char *name = path_base(path);
    char folded[PATH_MAX];

    fold(path, folded);
    if (guard->controls_all || tfind(folded, &guard->controls, compare) ||
        (S_ISLNK(mode) && tfind(folded, &guard->ways, compare)))
        return true;
    if (place->would_be_git && (is_among(name, OBEYED_NAMES) || (place->has_head && is_among(name, "objects refs"))))
        return true;
    return !role_allows(place->role, name, mode);
}

bool write_guard_hides(struct write_guard *guard, const char *path)
{
    char whole[PATH_MAX];

    if (!guard_search_names_credentials(path_base(path)))
        return false;

    int r = path_join(whole, guard->workspace, span_of(path)) ? git_tracks(&guard->spec, whole, false) : 0;
    shortage_note(&guard->shortage, r);
    return r <= 0;
}
