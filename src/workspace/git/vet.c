#include "workspace/git/vet.h"

#include "base/path.h"
#include "workspace/git/config_text.h"
#include "workspace/git/folders.h"
#include "workspace/git/vet_config.h"
#include "workspace/git/vet_index.h"
#include "workspace/git/vet_places.h"

#include <unistd.h>

#define CONFIGS "config config.worktree"
#define POINTERS ".git commondir gitdir"

static bool is_named(const char *path, const char *names)
{
    return span_among(span_of(path_base(path)), names);
}

static bool is_harmless_pointer(const struct path_rules *rules, const char *path, struct span text)
{
    return is_named(path, POINTERS) && vet_pointer_is_harmless(rules, path, vet_pointer_path(path, text));
}

/* `git mv` of a submodule changes only how far up its ".git" file leads. */
static bool follows_move(const struct vet_change *change)
{
    struct span before = vet_pointer_path(change->path, change->host);
    struct span after = vet_pointer_path(change->path, change->after);
    char folder[PATH_MAX], former[PATH_MAX];

    if (!is_named(change->path, ".git") || !path_parent(folder, change->path) || !path_join(former, folder, before) ||
        access(former, F_OK) == 0 || errno != ENOENT)
        return false;
    while (span_eat(&before, "../") || span_eat(&after, "../"))
        continue;
    return span_equal(before, after);
}

static bool is_at_shares_top(const struct path_rules *rules, const char *path)
{
    char folder[PATH_MAX];

    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (path_parent(folder, path) && strcmp(folder, share->path) == 0)
            return true;
    return false;
}

static bool may_remove(const struct path_rules *rules, const struct vet_change *change)
{
    /* Later runs find the workspace's repository, and so its submodules, only by this file. */
    if (is_named(change->path, ".git") && is_at_shares_top(rules, change->path))
        return false;
    return change->is_guests || is_harmless_pointer(rules, change->path, change->host);
}

/* A full path would name another repository once this one is moved. */
static bool is_plain_commondir(const struct vet_change *change)
{
    return !is_named(change->path, "commondir") || span_is(vet_pointer_path(change->path, change->after), "../..");
}

static int keep_hosts(const struct vet_change *change, struct buf *out)
{
    buf_clear(out);
    buf_add(out, change->host);
    return out->failed ? -ENOMEM : change->host_exists;
}

static int admit_text(const struct path_rules *rules, const struct vet_change *change, struct buf *out)
{
    const char *path = change->path;

    if (change->is_removal) {
        if (!change->host_exists || may_remove(rules, change))
            return 0;
    } else if (is_named(path, CONFIGS)) {
        return vet_config(rules, change, out);
    } else if (is_harmless_pointer(rules, path, change->after) && is_plain_commondir(change) &&
               /* A work tree of the user's may move, but not be given another repository. */
               (change->is_guests || follows_move(change) ||
                (is_named(path, "gitdir") && is_harmless_pointer(rules, path, change->host)))) {
        buf_printf(out, "%s%.*s\n", is_named(path, ".git") ? "gitdir: " : "",
                   SPAN_ARG(vet_pointer_path(path, change->after)));
        return out->failed ? -ENOMEM : 1;
    }
    return keep_hosts(change, out);
}

/* The length of the hashes that `dir` uses if its config or its `commondir` is `text`, which is empty for none. */
static int hash_len_with(const char *path, const char *dir, struct span text)
{
    char common[PATH_MAX];

    if (is_named(path, "config"))
        return git_folders_hash_len_by(text);
    if (!text.len)
        return git_folders_hash_len_of(dir);
    return path_parent(common, dir) && path_up(common) ? git_folders_hash_len_of(common) : -EINVAL;
}

bool vet_decides_hash(const char *path)
{
    return is_named(path, "config commondir");
}

bool vet_spoils_index(const char *path, struct span host, struct span text)
{
    char dir[PATH_MAX];

    if (!vet_decides_hash(path) || !path_parent(dir, path))
        return false;

    int before = hash_len_with(path, dir, host), after = hash_len_with(path, dir, text);
    return before < 0 || after < 0 || (before != after && !vet_index_allows_hash(dir, (size_t)after));
}

int vet_admit(const struct path_rules *rules, const struct vet_change *change, struct buf *out)
{
    int r = admit_text(rules, change, out);

    return r >= 0 && vet_spoils_index(change->path, change->host, r ? buf_span(out) : SPAN(""))
               ? keep_hosts(change, out)
               : r;
}

static bool is_same_pointer(const char *path, struct span a, struct span b)
{
    a = vet_pointer_path(path, a);
    return a.len && span_equal(a, vet_pointer_path(path, b));
}

bool vet_is_same(const char *path, struct span a, struct span b)
{
    AUTO_CONFIG_TEXT struct config_text first = { 0 };
    AUTO_CONFIG_TEXT struct config_text second = { 0 };

    if (span_equal(a, b))
        return true;
    if (!is_named(path, CONFIGS))
        return is_named(path, POINTERS) && is_same_pointer(path, a, b);
    config_text_read(&first, a);
    config_text_read(&second, b);
    return !first.is_malformed && !second.is_malformed && config_text_compare(&first, &second, NULL, NULL) == 0;
}

bool vet_is_lock(const char *path)
{
    struct span name = span_of(path_base(path)), locked = span_without_suffix(name, ".lock");

    return locked.len < name.len && span_among(locked, CONFIGS " " POINTERS);
}
