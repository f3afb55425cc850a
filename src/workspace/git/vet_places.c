#include "workspace/git/vet_places.h"

#include "base/path.h"
#include "workspace/git/folders.h"

static bool is_shared(const struct path_rules *rules, const char *path, bool must_be_writable)
{
    const struct path_share *inner = NULL;

    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (path_within(path, share->path) && (!inner || strlen(share->path) > strlen(inner->path)))
            inner = share;
    for (size_t i = 0; i < rules->hidden.count; i++)
        if (path_within(path, rules->hidden.items[i]))
            return false;
    return inner && (inner->is_writable || inner->is_layered || !must_be_writable);
}

static int refuse_links(void *context, const char *component, const struct stat *status)
{
    (void)context;
    (void)component;
    return S_ISLNK(status->st_mode) ? -ELOOP : 0;
}

bool vet_resolve(const struct path_rules *rules, const char *folder, struct span path, char *out)
{
    char base[PATH_MAX], joined[PATH_MAX];

    if (!path.len || !span_fits_in_header(path) || !span_copy(span_of(folder), base, sizeof(base)))
        return false;
    while (span_eat(&path, "../") || (span_is(path, "..") && span_eat(&path, ".."))) {
        if (!path_up(base) || span_starts(path, "/"))
            return false;
    }
    if (!path_join(joined, base, path) || path_has_dot_dot(joined) || !is_shared(rules, joined, false))
        return false;

    int r = path_walk(joined, out, refuse_links, NULL);
    return r == 0 || r == -ENOENT;
}

static bool has_entry(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return path_join(path, folder, span_of(name)) && lstat(path, &status) == 0;
}

/* A ".git" counts by its name, as git's own files may not have been copied into it yet. */
static bool is_repository(const char *folder)
{
    return strcmp(path_base(folder), ".git") == 0 ||
           (has_entry(folder, "HEAD") && (has_entry(folder, "objects") || has_entry(folder, "commondir")));
}

/* Finds the nearest repository above `folder`, and returns the way from it to `folder`; or an empty span. */
static struct span find_owner(const struct path_rules *rules, const char *folder, char *owner)
{
    for (bool has_more = path_parent(owner, folder); has_more && is_shared(rules, owner, false);
         has_more = path_up(owner))
        if (is_repository(owner))
            return span_of(path_below(folder, owner));
    return SPAN("");
}

bool vet_is_module(const struct path_rules *rules, const char *folder)
{
    char owner[PATH_MAX];

    return span_starts(find_owner(rules, folder, owner), "modules/");
}

/* Whether `folder` is the record of a linked work tree of `owner`. */
static bool is_record(const struct path_rules *rules, const char *folder, char *owner)
{
    struct span way = find_owner(rules, folder, owner);

    return span_is(span_next(&way, '/'), "worktrees") && way.len && !span_has(way, '/');
}

bool vet_stays_in_sight(const struct path_rules *rules, const char *git_dir, struct span path, const char *resolved)
{
    struct git_folders folders;
    char top[PATH_MAX];

    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (path_within(resolved, share->path) && git_folders_open(rules, share->path, &folders) == 0 &&
            path_within(git_dir, folders.dir))
            return true;
    if (span_starts(path, "/") || !span_copy(span_of(git_dir), top, sizeof(top)))
        return false;
    while (span_eat(&path, "../"))
        path_up(top);
    return path_join(top, top, SPAN(".git")) && path_within(git_dir, top);
}

bool vet_is_work_tree(const struct path_rules *rules, const char *git_dir, const char *path)
{
    char owner[PATH_MAX];

    /* Git would check a guest's files out among a repository's own. */
    return is_shared(rules, path, true) && !path_within(git_dir, path) && !is_repository(path) &&
           !find_owner(rules, path, owner).len && !span_contains_nocase(span_of(path), "/.git/");
}

bool vet_leads_nowhere(const struct path_rules *rules, const char *folder, struct span path)
{
    char target[PATH_MAX];
    struct stat status;

    return vet_resolve(rules, folder, path, target) && lstat(target, &status) < 0 && errno == ENOENT;
}

struct span vet_pointer_path(const char *file, struct span text)
{
    if (strcmp(path_base(file), ".git") == 0 && !(span_starts(text, "gitdir: ") && span_eat(&text, "gitdir: ")))
        return SPAN("");
    while (span_ends(text, "\n") || span_ends(text, "\r"))
        text.len--;
    return span_equal(text, span_trim(text)) ? text : SPAN("");
}

bool vet_pointer_is_harmless(const struct path_rules *rules, const char *file, struct span path)
{
    char folder[PATH_MAX], target[PATH_MAX], owner[PATH_MAX];
    const char *name = path_base(file);

    if (!path_parent(folder, file) || !vet_resolve(rules, folder, path, target))
        return false;
    if (strcmp(name, ".git") == 0)
        return (vet_is_module(rules, target) || is_record(rules, target, owner)) &&
               vet_is_work_tree(rules, target, folder);
    if (!is_record(rules, folder, owner))
        return false;
    if (strcmp(name, "commondir") == 0)
        return strcmp(target, owner) == 0;
    return strcmp(path_base(target), ".git") == 0 && path_up(target) && vet_is_work_tree(rules, owner, target);
}
