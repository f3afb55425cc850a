#include "workspace/paths/planting.h"

#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/config.h"
#include "workspace/git/vet.h"
#include "workspace/git/vet_index.h"
#include "workspace/paths/place.h"
#include "workspace/sync/transfer.h"

#define PLANTING_MAX_FOLDER_ENTRIES 100000

static int vet_planted(const struct path_rules *rules, const char *path, int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf admitted = { 0 };
    struct stat status;
    int r;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    /* It could be changed later under its other name. */
    if (!S_ISREG(status.st_mode) || status.st_nlink > 1)
        return -EPERM;
    if (vet_is_lock(path))
        return 0;
    if ((r = fd_read_all(fd, &text, GIT_CONFIG_MAX_BYTES)) < 0)
        return r;

    struct vet_change change = { path, SPAN(""), SPAN(""), buf_span(&text), .is_guests = true };
    if ((r = vet_admit(rules, &change, &admitted)) < 0)
        return r;
    return r && vet_is_same(path, buf_span(&admitted), buf_span(&text)) ? 0 : -EPERM;
}

static int vet_planted_index(const char *path, int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char dir[PATH_MAX];
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;

    int r = S_ISREG(status.st_mode) && status.st_nlink == 1 && path_parent(dir, path) ? vet_index_file(dir, fd) : 0;
    return r == 0 ? -EPERM : MIN(r, 0);
}

static int visit_planted(struct walk *walk, const struct walk_entry *entry)
{
    enum git_area area = *(const enum git_area *)entry->folder->context;
    struct entry_name name;

    /* No guest can make or rename a draft, and it is judged when it gets its name. */
    if (span_starts(span_of(entry->name), WORKSPACE_DRAFT_PREFIX))
        return 0;
    entry_name_set(&name, span_of(entry->name));
    switch (git_area_writing(area, name.given, name.folded, DTTOIF(entry->listed->type))) {
    case WRITING_THROUGH:
        if (entry->listed->type != DT_DIR && git_names_index(area, name.folded))
            return vet_planted_index(buf_string(&walk->path), entry->folder->fd, entry->name);
        area = git_area_step(area, name.given, name.folded);
        return entry->listed->type == DT_DIR ? walk_descend(entry, &area) : 0;
    case WRITING_VETTED:
        return vet_planted(walk->context, buf_string(&walk->path), entry->folder->fd, entry->name);
    default:
        return -EPERM;
    }
}

int planting_find(const struct path_rules *rules, const char *folder)
{
    AUTO_WALK struct walk walk = { .visit = visit_planted,
                                   .context = (void *)rules,
                                   .max_entries = PLANTING_MAX_FOLDER_ENTRIES };
    AUTO_CLOSE int fd = tree_open_real(folder, O_RDONLY | O_DIRECTORY | O_NONBLOCK);
    enum git_area area = AREA_REPOSITORY;

    buf_add_string(&walk.path, folder);

    int r = fd < 0 ? fd : walk_tree(&walk, fd, -1, &area);
    return errno_is_scarcity(-r) ? r : r < 0;
}
