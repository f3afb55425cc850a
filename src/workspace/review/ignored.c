#include "workspace/review/ignored.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/git/blob.h"
#include "workspace/sync/ignore.h"

struct ignored_search {
    struct review *review;
    struct git_indexes *indexes;
    size_t next; /* among the review's changes */
};

/* A file that cannot be read has no patterns, which only leaves more to be shown. */
static int read_patterns(int dir_fd, const char *name, struct buf *out)
{
    AUTO_CLOSE int fd = dir_fd < 0 ? dir_fd : tree_open(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    int r = S_ISREG(fd_type(fd)) ? fd_read_all(fd, out, IGNORE_MAX_BYTES) : MIN(fd, 0);

    if (r < 0)
        buf_clear(out);
    return errno_is_scarcity(-r) ? r : 0;
}

/* 1 if git may have the host's file in its index, else 0 or a negative errno. */
static int may_be_tracked(const struct ignored_search *search, const struct change *change)
{
    const struct write_guard *guard = &search->review->write_guard;
    struct git_blob blob;
    char path[PATH_MAX];

    if (!S_ISREG(change->host.mode))
        return S_ISLNK(change->host.mode) && change->action == ACTION_MODIFY;
    return path_join(path, guard->workspace, span_of(change->path))
               ? git_blob_find(search->indexes, &guard->rules, path, &blob)
               : 1;
}

/* Marks the changes below `folder`, which come next. `ignored_len` is the folder's own. */
static int mark_folder(struct ignored_search *search, const char *folder, const struct ignore *outer,
                       size_t ignored_len)
{
    struct review *review = search->review;
    size_t folder_len = folder[0] ? strlen(folder) + 1 : 0;
    AUTO_CLOSE int fd = ignored_len ? -1 : tree_open(review->workspace_fd, folder, O_PATH | O_DIRECTORY);
    bool is_top = fd >= 0 && faccessat(fd, ".git", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    struct ignore excluded = { is_top ? NULL : outer, folder_len }, own = { &excluded, folder_len };
    int r = is_top ? read_patterns(fd, ".git/info/exclude", &excluded.text) : 0;

    if (r == 0)
        r = read_patterns(fd, ".gitignore", &own.text);
    fd_close(&fd);
    while (r >= 0 && search->next < review->count &&
           (!folder[0] || path_within(review->changes[search->next].path, folder))) {
        struct change *change = &review->changes[search->next++];
        bool is_folder = S_ISDIR(change->guest.mode ? change->guest.mode : change->host.mode);
        size_t len = ignored_len                                     ? ignored_len
                     : ignore_matches(&own, change->path, is_folder) ? strlen(change->path)
                                                                     : 0;

        if (len && change_is_due(change) && (r = may_be_tracked(search, change)) == 0)
            change->ignored_len = len;
        if (r >= 0 && (is_folder || S_ISDIR(change->host.mode)))
            r = mark_folder(search, change->path, &own, len);
    }
    buf_free(&excluded.text);
    buf_free(&own.text);
    return MIN(r, 0);
}

int ignored_mark(struct review *review)
{
    struct ignored_search search = { review };
    int r = git_indexes_open(&search.indexes);

    if (r == 0)
        r = mark_folder(&search, "", NULL, 0);
    git_indexes_free(search.indexes);
    return r;
}
