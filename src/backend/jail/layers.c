/* Paths here are relative: that keeps many layers within one page of options, and needs no right to the folders above.
 */
#include "backend/jail/layers.h"

#include "backend/jail/memory_bound.h"
#include "base/fd.h"
#include "store/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

/* In the sandbox's folder: what is mounted on, in the guest's old tree alone. */
#define STAGE_DISK "disk"
#define STAGE_LOWER "lower"
#define STAGE_MERGED "merged"

struct layers {
    const struct spec *spec;
    char data[32]; /* where the upper folders are */
};

struct place {
    char path[NAME_MAX];
    int failure; /* to make it */
};

/* A folder in another, made if need be. A failure shows when it is used. */
static struct place place(const char *folder, const char *name, mode_t mode)
{
    struct place out = { 0 };

    snprintf(out.path, sizeof(out.path), "%s/%.200s", folder, name);
    if (mkdir(out.path, 0700) == 0)
        chmod(out.path, mode);
    else if (errno != EEXIST)
        out.failure = -errno;
    return out;
}

static int detach(const char *path)
{
    int fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW);

    return fd < 0 ? -errno : fd;
}

static int stage_disk(struct layers *layers, const struct guest *guest)
{
    const char *own = layers->spec->storage.folder;
    struct memory_bound bound = memory_bound_of_disk(layers->spec->limits.disk_bytes);
    char options[96];

    snprintf(layers->data, sizeof(layers->data), "%s%s", own, layers->spec->limits.disk_bytes ? "/" STAGE_DISK : "");
    if (!layers->spec->limits.disk_bytes)
        return 0;
    place(own, STAGE_DISK, 0700);
    snprintf(options, sizeof(options), "mode=700,size=%" PRIu64 ",nr_inodes=%" PRIu64, bound.bytes, bound.inodes);
    return (guest->has_disk ? move_mount(guest->data_fd, "", AT_FDCWD, layers->data, MOVE_MOUNT_F_EMPTY_PATH)
                            : mount("hushbox", layers->data, "tmpfs", MS_NOSUID | MS_NODEV, options)) < 0
               ? -errno
               : 0;
}

static int mount_overlay(const struct layers *layers, const char *lower, const char *upper, mode_t mode)
{
    struct place merged = place(layers->spec->storage.folder, STAGE_MERGED, 0700);
    AUTO_BUF struct buf options = { 0 };
    struct statvfs status;
    char work_name[32];

    snprintf(work_name, sizeof(work_name), "%s.work", upper);

    struct place changes = place(layers->data, upper, mode), work = place(layers->data, work_name, 0700);
    if (merged.failure || changes.failure || work.failure)
        return MIN(merged.failure, MIN(changes.failure, work.failure));
    /* Unmounting would otherwise wait for the whole disk to be written out. */
    buf_printf(&options, "userxattr,%slowerdir=%s,upperdir=%s,workdir=%s",
               layers->spec->storage.is_named ? "" : "volatile,", lower, changes.path, work.path);
    if (options.failed || mount("hushbox", merged.path, "overlay", MS_NOSUID | MS_NODEV, buf_string(&options)) < 0)
        return options.failed ? -ENOMEM : -errno;
    /* Where overlayfs cannot make its work folder, it mounts read-only, and tells only the kernel's log. */
    if (statvfs(merged.path, &status) < 0)
        return -errno;
    return status.f_flag & ST_RDONLY ? -ENOSPC : detach(merged.path);
}

static bool is_for_want_of_room(int code)
{
    return code == -ENOSPC || code == -EDQUOT;
}

static const char *cure_for_room(const struct layers *layers)
{
    return layers->spec->limits.disk_bytes ? "free some space in the store, or create it again with a larger --disk"
                                           : "free some space in the store";
}

static int mount_stack(const struct layers *layers, mode_t mode, int *out, struct error *error)
{
    const struct spec_storage *storage = &layers->spec->storage;
    AUTO_BUF struct buf lower = { 0 };

    /* Overlayfs refuses a layer twice, and the upper of the two hides the other anyway. */
    for (size_t i = storage->layers.count; i--;)
        if (!span_contains(buf_span(&lower), span_of(storage->layers.items[i])))
            buf_printf(&lower, "%s%s/" FOLDER_FILES, buf_len(&lower) ? ":" : "", storage->layers.items[i]);

    struct place nothing = buf_len(&lower) ? (struct place){ 0 } : place(storage->folder, "nothing", 0755);
    buf_add_string(&lower, nothing.path);
    *out = lower.failed      ? -ENOMEM
           : nothing.failure ? nothing.failure
                             : mount_overlay(layers, buf_string(&lower), FOLDER_FILES, mode);
    if (*out < 0)
        return error_set(error, *out, "mount the sandbox's layers; %s",
                         is_for_want_of_room(*out)
                             ? cure_for_room(layers)
                             : "set HUSHBOX_HOME to a folder on ext4, XFS, Btrfs or tmpfs, with Linux 5.11 or "
                               "later");
    return 0;
}

static int mount_changes(const struct layers *layers, struct view_entry *entry, struct error *error)
{
    struct place lower = place(layers->spec->storage.folder, STAGE_LOWER, 0700);
    AUTO_CLOSE int source_fd = fd_take(&entry->fd);
    struct stat status;

    entry->fd =
        lower.failure ? lower.failure
        : fstat(source_fd, &status) < 0 || move_mount(source_fd, "", AT_FDCWD, lower.path, MOVE_MOUNT_F_EMPTY_PATH) < 0
            ? -errno
            : mount_overlay(layers, lower.path, FOLDER_CHANGES, status.st_mode & ACCESSPERMS);
    if (entry->fd < 0)
        return error_set(error, entry->fd, "keep the changes to %s apart; %s", entry->source,
                         is_for_want_of_room(entry->fd)
                             ? cure_for_room(layers)
                             : "choose a folder that has neither hushbox's state nor a mount point in it");
    return 0;
}

static int mount_scratch(const struct layers *layers, struct view_entry *entry, struct error *error)
{
    bool is_home = strcmp(entry->source, "700") == 0;
    const char *name = is_home ? "home" : strcmp(entry->path, "/tmp") == 0 ? "tmp" : "var-tmp";

    /* /dev/shm and the like stay in memory. */
    if (!is_home && !span_among(span_of(entry->path), "/tmp /var/tmp"))
        return 0;
    entry->fd = detach(place(layers->data, name, is_home ? 0700 : 01777).path);
    return entry->fd < 0 ? error_set(error, entry->fd, "put %s on the sandbox's disk", entry->path) : 0;
}

int layers_mount(const struct guest *guest, struct view *view, int *root_fd, struct error *error)
{
    struct layers layers = { .spec = guest->spec };
    int r = stage_disk(&layers, guest);

    if (r < 0)
        return error_set(error, r, "mount the sandbox's disk");
    view->memory_disk_bytes = guest->has_disk ? 0 : guest->spec->limits.disk_bytes;
    if (view->has_root)
        r = mount_stack(&layers, 0755, root_fd, error);
    for (struct view_entry *entry = view->entries; entry < view->entries + view->entry_count && r == 0; entry++) {
        if (entry->layered)
            r = entry->kind == ENTRY_GRANT ? mount_changes(&layers, entry, error)
                                           : mount_stack(&layers, 0700, &entry->fd, error);
        else if (entry->kind == ENTRY_SCRATCH && guest->spec->limits.disk_bytes)
            r = mount_scratch(&layers, entry, error);
    }
    return r;
}
