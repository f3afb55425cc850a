#include "workspace/review/conflicts.h"

#include "base/fd.h"
#include "base/tree.h"
#include "store/state.h"
#include "workspace/review/review.h"

#include <stdio.h>

#define CONFLICTS_NAME "conflicts"
/* If a path is longer, only its end goes into the kept file's name. */
#define NAME_MAX_PATH_BYTES 200

void conflicts_free(struct conflicts *conflicts)
{
    if (conflicts->fd >= 0)
        tree_remove(AT_FDCWD, conflicts->path);
    fd_close(&conflicts->fd);
    flush_free(&conflicts->flush);
}

static int open_folder(struct conflicts *conflicts, struct error *error)
{
    char name[FOLDER_NAME_BYTES + 1], relative[sizeof(CONFLICTS_NAME) + sizeof(name)];
    int r = folder_choose_name(name);

    if (r < 0)
        return error_set(error, r, "choose a name");
    snprintf(relative, sizeof(relative), CONFLICTS_NAME "/%s", name);
    if ((r = state_folder(conflicts->spec, relative, true, conflicts->path, error)) < 0)
        return r;
    conflicts->fd = open(conflicts->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return conflicts->fd < 0 ? error_set(error, -errno, "open %s", conflicts->path) : 0;
}

static int copy_content(int root_fd, const char *path, const struct stamp *stamp, int to_fd)
{
    AUTO_BUF struct buf target = { 0 };

    if (S_ISREG(stamp->mode))
        return content_copy(root_fd, path, stamp, to_fd, NULL);

    int r = content_read(root_fd, path, stamp, &target);
    return r < 0 ? r : fd_write_all(to_fd, buf_span(&target));
}

static int fail(const struct conflicts *conflicts, int code, const char *path, struct error *error)
{
    if (code == -ESTALE)
        return review_fail(error, code, "keep", path);
    return error_set(error, code, "keep the %s's side of %.200s in %s%s", conflicts->side, path, conflicts->path,
                     code == -ENOSPC || code == -EDQUOT ? "; free some space there, and try again" : "");
}

int conflicts_keep(struct conflicts *conflicts, int root_fd, const char *path, const struct stamp *stamp,
                   struct error *error)
{
    size_t len = strlen(path);
    char name[NAME_MAX + 1];
    int r;

    if (!mode_has_content(stamp->mode))
        return 0;
    if (conflicts->fd < 0 && (r = open_folder(conflicts, error)) < 0)
        return r;
    snprintf(name, sizeof(name), "%zu-%.*s.%s%s", ++conflicts->count, NAME_MAX_PATH_BYTES,
             path + len - MIN(len, NAME_MAX_PATH_BYTES), conflicts->side, S_ISLNK(stamp->mode) ? "-link" : "");
    for (char *slash; (slash = strchr(name, '/'));)
        *slash = '%';

    AUTO_CLOSE int fd = openat(conflicts->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if ((r = fd < 0 ? -errno : copy_content(root_fd, path, stamp, fd)) < 0)
        return fail(conflicts, r, path, error);
    flush_add(&conflicts->flush, fd);
    return 0;
}

int conflicts_complete(struct conflicts *conflicts, struct strv *lines, struct error *error)
{
    if (conflicts->count == 0)
        return 0;

    AUTO_CLOSE int parent_fd = openat(conflicts->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = parent_fd < 0 ? -errno : 0;

    flush_add_folder(&conflicts->flush, conflicts->fd);
    flush_add_folder(&conflicts->flush, parent_fd);
    if (r < 0 || (r = flush_wait(&conflicts->flush)) < 0)
        return fail(conflicts, r, "the conflicts", error);
    fd_close(&conflicts->fd);
    r = strv_printf(lines, "the %s's side of each conflict is in %s; merge it, then remove that folder",
                    conflicts->side, conflicts->path);
    return r < 0 ? error_memory(error) : 0;
}
