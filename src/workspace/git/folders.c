#include "workspace/git/folders.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/git/config.h"
#include "workspace/git/hash.h"

int git_folders_open_file(const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (!path_join(path, folder, span_of(name)))
        return -ENAMETOOLONG;

    AUTO_CLOSE int fd = tree_open_real(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return fd < 0 || S_ISREG(fd_type(fd)) ? fd_take(&fd) : -EINVAL;
}

int git_folders_read_file(const char *folder, const char *name, struct buf *out, size_t max)
{
    AUTO_CLOSE int fd = git_folders_open_file(folder, name);

    return fd < 0 ? fd : fd_read_all(fd, out, max);
}

int git_folders_find_tree(const char *path, char *tree)
{
    char entry[PATH_MAX];
    struct stat status;

    if (!span_copy(span_of(path), tree, PATH_MAX))
        return -ENAMETOOLONG;
    while (path_up(tree)) {
        if (!path_join(entry, tree, SPAN(".git")))
            continue;
        if (lstat(entry, &status) == 0)
            return 0;
        if (errno_is_scarcity(errno))
            return -errno;
    }
    return -ENOENT;
}

/* Gives `out` the real path that the file `name` has on its line, after `prefix`. */
static int follow_pointer(const char *folder, const char *name, const char *prefix, char *out)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];
    int r = git_folders_read_file(folder, name, &text, PATH_MAX);
    struct span line = buf_span(&text);

    if (r < 0)
        return r;
    if (!span_eat(&line, prefix) || !path_join(path, folder, span_trim(line)))
        return -EBADMSG;
    return realpath(path, out) ? 0 : -errno;
}

static bool is_shared(const struct path_rules *rules, const char *path)
{
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count)
        if (path_within(path, share->path))
            return true;
    return false;
}

static bool meets_hidden(const struct path_rules *rules, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (!path_join(path, folder, span_of(name)))
        return true;
    for (size_t i = 0; i < rules->hidden.count; i++)
        if (path_within(path, rules->hidden.items[i]) || path_within(rules->hidden.items[i], path))
            return true;
    return false;
}

int git_folders_open(const struct path_rules *rules, const char *tree, struct git_folders *out)
{
    char entry[PATH_MAX];

    if (!span_copy(span_of(tree), out->tree, sizeof(out->tree)) || !path_join(entry, tree, SPAN(".git")))
        return -ENAMETOOLONG;

    int r = S_ISDIR(path_type(entry)) ? (realpath(entry, out->dir) ? 0 : -errno)
                                      : follow_pointer(tree, ".git", "gitdir:", out->dir);
    if (r < 0)
        return r;
    if ((r = follow_pointer(out->dir, "commondir", "", out->common)) == -ENOENT)
        span_copy(span_of(out->dir), out->common, sizeof(out->common));
    else if (r < 0)
        return r;

    /* A guest may have written any pointer that lies in a share. */
    if ((is_shared(rules, entry) && !is_shared(rules, out->dir)) ||
        (is_shared(rules, out->dir) && !is_shared(rules, out->common)))
        return -EXDEV;
    return meets_hidden(rules, out->dir, "index") || meets_hidden(rules, out->common, "objects") ? -EXDEV : 0;
}

/* Gives `out` the last value of `key`. Git takes the keys of a repository's layout from no included file. */
static int find_setting(struct span config, const char *key, struct buf *out)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { 0 };

    parser.rest = config;
    while (git_config_next(&parser)) {
        if (span_is(buf_span(&parser.key), key)) {
            buf_clear(out);
            buf_add(out, buf_span(&parser.value));
        }
    }
    return parser.section.failed || parser.key.failed || parser.value.failed ? -ENOMEM : buf_status(out);
}

static int read_setting(const char *folder, const char *key, struct buf *out)
{
    AUTO_BUF struct buf text = { 0 };
    int r = git_folders_read_file(folder, "config", &text, GIT_CONFIG_MAX_BYTES);

    return errno_is_scarcity(-r) ? r : find_setting(buf_span(&text), key, out);
}

int git_folders_hash_len_by(struct span config)
{
    AUTO_BUF struct buf format = { 0 };
    AUTO_BUF struct buf version = { 0 };
    int r;

    if ((r = find_setting(config, "extensions.objectformat", &format)) < 0 ||
        (r = find_setting(config, "core.repositoryformatversion", &version)) < 0)
        return r;
    return span_is(buf_span(&format), "sha256") && span_is(buf_span(&version), "1") ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
}

int git_folders_hash_len_of(const char *common)
{
    AUTO_BUF struct buf text = { 0 };
    int r = git_folders_read_file(common, "config", &text, GIT_CONFIG_MAX_BYTES);

    return errno_is_scarcity(-r) ? r : git_folders_hash_len_by(buf_span(&text));
}

int git_folders_hash_len_in(const char *dir)
{
    char common[PATH_MAX];
    int r = follow_pointer(dir, "commondir", "", common);

    if (errno_is_scarcity(-r))
        return r;
    if (r < 0 && !span_copy(span_of(dir), common, sizeof(common)))
        return -ENAMETOOLONG;
    return path_exists_in(common, "config") ? git_folders_hash_len_of(common) : -ENOENT;
}

int git_folders_tree_of(const char *dir, char *tree)
{
    AUTO_BUF struct buf named = { 0 };
    char path[PATH_MAX];

    if (strcmp(path_base(dir), ".git") == 0)
        return path_parent(tree, dir) ? 0 : -ENOENT;

    /* A linked work tree. */
    int r = follow_pointer(dir, "gitdir", "", tree);
    if (r != -ENOENT)
        return r < 0 || path_up(tree) ? r : -ENOENT;
    /* A submodule. */
    if ((r = read_setting(dir, "core.worktree", &named)) < 0)
        return r;
    if (!buf_len(&named) || !path_join(path, dir, buf_span(&named)))
        return -ENOENT;
    return realpath(path, tree) ? 0 : -errno;
}
