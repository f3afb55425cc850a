#include "backend/jail/mounts.h"

#include "base/fd.h"
#include "base/tree.h"
#include "proto/channel.h"
#include "proto/view_messages.h"
#include "store/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#define NO_PRIVILEGE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define EMPTY_FILE "empty"
#define EMPTY_FOLDER "empty.d"
/* Mount points in the sandbox's folder. The mounts on them are only in the tree that the guest leaves behind. */
#define STAGE_DISK "disk"
#define STAGE_LOWER "lower"
#define STAGE_MERGED "merged"

/* In this file, functions that open or make something return a descriptor, or a negative errno. */

static int open_below(int folder_fd, const char *path)
{
    int fd = path[0] ? tree_open(folder_fd, path, O_PATH) : fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);

    return fd < 0 && !path[0] ? -errno : fd;
}

static int clone_tree(int folder_fd, const char *path, uint64_t attributes)
{
    struct mount_attr settings = { .attr_set = attributes, .propagation = MS_PRIVATE };
    AUTO_CLOSE int fd = open_tree(folder_fd, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);

    if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &settings, sizeof(settings)) < 0)
        return -errno;
    return fd_take(&fd);
}

static int clone_below(int folder_fd, const char *path, uint64_t attributes)
{
    AUTO_CLOSE int fd = open_below(folder_fd, path);

    return fd < 0 ? fd : clone_tree(fd, "", attributes);
}

static int finish_file_system(int context, const char *option, const char *value, unsigned attributes)
{
    if ((option && fsconfig(context, FSCONFIG_SET_STRING, option, value, 0) < 0) ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    int fd = fsmount(context, FSMOUNT_CLOEXEC, attributes);
    return fd < 0 ? -errno : fd;
}

static int new_file_system(const char *type, const char *option, const char *value, unsigned attributes)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);

    return context < 0 ? -errno : finish_file_system(context, option, value, attributes);
}

/* Opens `path`, after making it and its parents where they are missing. */
static int open_made(bool in_image, int root_fd, const char *path, mode_t type)
{
    char parent[PATH_MAX];
    /* An image's own links, such as /lib and /var/run, are followed, but not into what is mounted on the image. */
    int fd = in_image ? tree_open_in_root(root_fd, path, O_PATH) : open_below(root_fd, path);

    if (fd != -ENOENT || !path_parent(parent, path))
        return fd;
    AUTO_CLOSE int parent_fd = open_made(in_image, root_fd, parent, S_IFDIR);
    if (parent_fd < 0)
        return parent_fd;
    const char *name = path_base(path);
    if ((type == S_IFDIR ? mkdirat(parent_fd, name, 0755) : mknodat(parent_fd, name, S_IFREG | 0644, 0)) < 0 &&
        errno != EEXIST)
        return -errno;
    return open_below(parent_fd, name);
}

/*
 * What a guest may keep in memory-backed folders. Their pages belong to no process, so killing one frees none of them,
 * and all of a guest's folders have to share one bound: half of the host's memory, and an inode, which takes about 1
 * KiB, for each 8 KiB of that memory.
 */
struct memory_bound {
    uint64_t bytes, inodes;
};

/* A --disk in memory gets at most seven eighths of the bound, and scratch folders the rest. `disk_bytes` may be 0. */
static struct memory_bound memory_bound_of(uint64_t disk_bytes, bool is_scratch)
{
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    struct memory_bound whole = { host_bytes / 2, host_bytes / (8 * KIB) };
    struct memory_bound disk = { MIN(disk_bytes, whole.bytes / 8 * 7), disk_bytes ? whole.inodes / 8 * 7 : 0 };

    return is_scratch ? (struct memory_bound){ whole.bytes - disk.bytes, whole.inodes - disk.inodes } : disk;
}

static bool is_mount_root(int fd)
{
    struct statx status;

    return statx(fd, "", AT_EMPTY_PATH, 0, &status) < 0 || (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Whether the plan puts a guest path on the image itself, and not in another entry. */
static bool is_in_image(const struct layout *layout, const char *path)
{
    char parent[PATH_MAX];

    if (!layout->has_root || !path_parent(parent, path))
        return false;

    const struct layout_entry *around = layout_entry_at(layout, parent);
    return !around || around->kind == ENTRY_LINK;
}

/* Either descriptor may be the negative errno of a failure to open it. */
static int attach(int mount_fd, int target_fd)
{
    if (mount_fd < 0 || target_fd < 0)
        return mount_fd < 0 ? mount_fd : target_fd;
    return move_mount(mount_fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0 ? -errno : 0;
}

static int attach_at(bool in_image, int mount_fd, int root_fd, const char *path)
{
    AUTO_CLOSE int target_fd =
        mount_fd < 0 ? -1 : open_made(in_image, root_fd, path, S_ISDIR(fd_type(mount_fd)) ? S_IFDIR : S_IFREG);

    /* Refuse a link to the root: a mount there would not cover the image's files, and be reached through "/..". */
    if (in_image && target_fd >= 0 && is_mount_root(target_fd))
        return -ELOOP;
    return attach(mount_fd, target_fd);
}

int mounts_open_sources(struct layout *layout, struct error *error)
{
    AUTO_CLOSE int host_fd = open("/", O_PATH | O_CLOEXEC);

    FOR_EACH (struct layout_entry, entry, layout->entries, layout->entry_count) {
        uint64_t attributes = (entry->kind == ENTRY_DEVICE ? MOUNT_ATTR_NOSUID : NO_PRIVILEGE) |
                              (entry->writable ? 0 : MOUNT_ATTR_RDONLY);

        if ((!layout_entry_is_host(entry) && entry->kind != ENTRY_DEVICE) || entry->served || entry->is_covered)
            continue;
        /* The plan holds real paths, so a link that is in one now is the work of another sandbox's guest. */
        entry->fd = clone_below(host_fd, entry->source, attributes);
        if (entry->fd < 0)
            return error_set(error, entry->fd, "share %s%s", entry->source,
                             entry->fd == -EPERM ? " (in a container, run hushbox as an ordinary user, or start the "
                                                   "container with --cap-add SYS_ADMIN)"
                                                 : "");
    }
    return 0;
}

int mounts_open_served(struct layout *layout, const struct view_mount *view, struct guest_tree *tree,
                       struct error *error)
{
    /* Only an attached mount can be bound again. The guest leaves this tree behind, and with it the view's top. */
    AUTO_CLOSE int place_fd = open("/dev", O_PATH | O_CLOEXEC);
    int r = attach(view->fd, place_fd < 0 ? -errno : place_fd);
    char path[PATH_MAX];

    if (r < 0)
        return error_set(error, r, "attach the file view");
    FOR_EACH (struct layout_entry, entry, layout->entries, layout->entry_count) {
        if (!entry->served)
            continue;
        entry->fd = view_mount_locate(view, entry->source, entry->is_file, path)
                        ? clone_below(view->fd, path, entry->writable && !entry->layered ? 0 : MOUNT_ATTR_RDONLY)
                        : -ENAMETOOLONG;
        if (entry->fd < 0)
            return error_set(error, entry->fd, "share %s", entry->source);
    }
    if (layout_serves_grant(layout) && (tree->git_fd = clone_below(view->fd, VIEW_GIT_FOLDER, MOUNT_ATTR_RDONLY)) < 0)
        return error_set(error, tree->git_fd, "share the file view's settings for git");
    return 0;
}

int mounts_open_agent(const char *path, struct guest_tree *tree, struct error *error)
{
    tree->agent_fd = clone_tree(AT_FDCWD, path, NO_PRIVILEGE | MOUNT_ATTR_RDONLY);
    return tree->agent_fd < 0 ? error_set(error, tree->agent_fd, "protect %s", path) : 0;
}

int mounts_map_owners(const struct layout *layout, const struct ids *ids, pid_t guest_pid, struct error *error)
{
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count) {
        struct stat owner;

        if (entry->kind != ENTRY_GRANT || entry->served || spec_is_system_folder(entry->source) ||
            fstat(entry->fd, &owner) < 0)
            continue;
        AUTO_CLOSE int mapping_fd = entry->is_volume && ids->has_users && ids->user_uid == ids->outer_uid
                                        ? ids_open_mapping(ids, guest_pid, 0, 0, true)
                                        : ids_open_mapping(ids, guest_pid, owner.st_uid, owner.st_gid, false);
        if (mapping_fd < 0)
            return error_set(error, mapping_fd, "map the owner of %s", entry->source);

        /* A mount inside the grant may refuse a mapping. Then only the top mount is mapped, so the guest owns less. */
        struct mount_attr settings = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping_fd };
        if (mount_setattr(entry->fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &settings, sizeof(settings)) < 0 &&
            mount_setattr(entry->fd, "", AT_EMPTY_PATH, &settings, sizeof(settings)) < 0 && entry->writable)
            return error_refuse(error,
                                "%s is on a file system without id-mapped mounts, so a guest that is not root "
                                "could not write there; run hushbox as an ordinary user, or share it with :ro",
                                entry->source);
    }
    return 0;
}

static bool is_link_to(int folder_fd, const char *name, const char *target)
{
    char present[PATH_MAX];
    ssize_t len = readlinkat(folder_fd, name, present, sizeof(present));

    return len > 0 && span_is(span_make(present, (size_t)len), target);
}

static int make_link(const struct layout *layout, int root_fd, const struct layout_entry *entry)
{
    const char *name = path_base(entry->path);
    char parent[PATH_MAX];

    path_parent(parent, entry->path);
    AUTO_CLOSE int parent_fd = open_made(is_in_image(layout, entry->path), root_fd, parent, S_IFDIR);
    if (parent_fd < 0 || symlinkat(entry->source, parent_fd, name) == 0)
        return MIN(parent_fd, 0);
    if (errno != EEXIST)
        return -errno;
    if (!layout->has_root || is_link_to(parent_fd, name, entry->source))
        return 0;
    return unlinkat(parent_fd, name, 0) < 0 || symlinkat(entry->source, parent_fd, name) < 0 ? -errno : 0;
}

static int explain_placing(int r, const char *path, struct error *error)
{
    if (r == -ELOOP || r == -EXDEV || r == -EINVAL || r == -ENOTDIR)
        return error_refuse(error,
                            "cannot mount at %s in the guest, as a link or a file of another type is in the "
                            "way; remove that, or choose another path",
                            path);
    return r < 0 ? error_set(error, r, "mount at %s in the guest", path) : 0;
}

/* The tmpfs that all scratch entries share. */
static int new_scratch_pool(const struct layout *layout)
{
    struct memory_bound bound = memory_bound_of(layout->memory_disk_bytes, true);
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    char bytes[24], inodes[24];

    snprintf(bytes, sizeof(bytes), "%" PRIu64, bound.bytes);
    snprintf(inodes, sizeof(inodes), "%" PRIu64, bound.inodes);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "size", bytes, 0) < 0)
        return -errno;
    return finish_file_system(context, "nr_inodes", inodes, NO_PRIVILEGE);
}

/*
 * Each scratch entry is a folder of one tmpfs, so that they share its bound. Only an attached mount can be bound again,
 * so the tmpfs is attached under the first entry.
 */
static int place_scratch(const struct layout *layout, int root_fd, struct layout_entry *entry, int *pool_fd)
{
    bool in_image = is_in_image(layout, entry->path), is_first = *pool_fd < 0;
    char name[24];
    int r = is_first ? attach_at(in_image, *pool_fd = new_scratch_pool(layout), root_fd, entry->path) : 0;

    if (r < 0)
        return r;
    snprintf(name, sizeof(name), "%td", entry - layout->entries);
    if (mkdirat(*pool_fd, name, 0700) < 0 || fchmodat(*pool_fd, name, (mode_t)strtoul(entry->source, NULL, 8), 0) < 0)
        return -errno;
    entry->fd = clone_tree(*pool_fd, name, 0);
    return is_first ? attach(entry->fd, *pool_fd) : attach_at(in_image, entry->fd, root_fd, entry->path);
}

static int place_entry(const struct layout *layout, int root_fd, struct layout_entry *entry, int *pool_fd,
                       struct error *error)
{
    int fresh_fd = entry->fd, r;

    if (entry->is_covered) {
        entry->fd = open_made(false, root_fd, entry->path, entry->is_file ? S_IFREG : S_IFDIR);
        return explain_placing(MIN(entry->fd, 0), entry->path, error);
    }
    switch (entry->fd >= 0 ? ENTRY_GRANT : entry->kind) {
    case ENTRY_LINK:
        r = make_link(layout, root_fd, entry);
        /* A guest that blocked the link's path in its image harms only itself, so the start goes on. */
        return r < 0 && !layout->has_root ? error_set(error, r, "make the link %s in the guest", entry->path) : 0;
    case ENTRY_SCRATCH:
        return explain_placing(place_scratch(layout, root_fd, entry, pool_fd), entry->path, error);
    case ENTRY_FRAME:
        fresh_fd = new_file_system("tmpfs", "mode", entry->source, NO_PRIVILEGE);
        break;
    case ENTRY_DEVPTS:
        fresh_fd = new_file_system("devpts", "ptmxmode", "0666", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
        break;
    case ENTRY_PROC:
        fresh_fd = new_file_system("proc", NULL, NULL, NO_PRIVILEGE | MOUNT_ATTR_NOEXEC);
        if (fresh_fd == -EPERM)
            return error_refuse(error, "the kernel refuses the guest a /proc of its own, as parts of this one are "
                                       "masked; start the container with --security-opt systempaths=unconfined "
                                       "(Docker), --security-opt unmask=ALL (Podman) or procMount: Unmasked");
        break;
    case ENTRY_SYSFS:
        fresh_fd = new_file_system("sysfs", NULL, NULL, NO_PRIVILEGE | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY);
        if (fresh_fd < 0) /* go on without /sys: the guest then sees less, not more */
            return 0;
        break;
    default:
        break;
    }
    r = attach_at(is_in_image(layout, entry->path), entry->fd = fresh_fd, root_fd, entry->path);
    return explain_placing(r, entry->path, error);
}

static int write_files(int files_fd, const struct layout *layout)
{
    if (mkdirat(files_fd, EMPTY_FOLDER, 0555) < 0 || mkdirat(files_fd, GUEST_FOLDER_SECRETS, 0755) < 0 ||
        mknodat(files_fd, EMPTY_FILE, S_IFREG | 0444, 0) < 0)
        return -errno;
    for (size_t i = 0; i < layout->file_count; i++) {
        AUTO_CLOSE int fd = openat(files_fd, layout->files[i].name, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
        int r = fd < 0 ? -errno : fd_write_all(fd, buf_span(&layout->files[i].content));

        if (r < 0)
            return r;
    }
    return 0;
}

static int make_cover(int files_fd, const char *file, int target_fd)
{
    const char *empty = S_ISDIR(fd_type(target_fd)) ? EMPTY_FOLDER : EMPTY_FILE;

    return clone_tree(files_fd, file ? file : empty, MOUNT_ATTR_RDONLY);
}

/*
 * A name that is a mount point anywhere in the namespace cannot be renamed or removed. So pins go on a second copy of
 * the grant, which nothing can reach: mounts on the guest's own copy would make renames across them fail.
 */
static int pin_entry(const struct layout *layout, size_t index, int backstage_fd, int files_fd, struct error *error)
{
    const struct layout_entry *entry = &layout->entries[index];
    AUTO_CLOSE int copy_fd = -1;
    char name[32];
    int r;

    /* Backwards, so that a folder is covered after what is in it. */
    for (size_t i = layout->guard_count; i--;) {
        const struct layout_guard *guard = &layout->guards[i];

        if (guard->kind != GUARD_PIN || layout_entry_at(layout, guard->path) != entry)
            continue;
        if (copy_fd < 0) {
            snprintf(name, sizeof(name), "/%zu", index);
            copy_fd = clone_tree(entry->fd, "", 0);
            if ((r = attach_at(false, copy_fd, backstage_fd, name)) < 0)
                return error_set(error, r, "protect paths in %s", entry->path);
        }
        AUTO_CLOSE int target_fd = open_below(copy_fd, path_below(guard->path, entry->path));
        AUTO_CLOSE int cover_fd = make_cover(files_fd, NULL, target_fd);
        if (target_fd != -ENOENT && (r = attach(cover_fd, target_fd)) < 0)
            return error_set(error, r, "protect %s", guard->path);
    }
    return 0;
}

/* Opens a guard's path from its entry's mount, since a guest can rename the folders that lead to the entry. */
static int open_guarded(const struct layout_entry *entry, const struct layout_guard *guard)
{
    return entry && entry->fd >= 0 ? open_below(entry->fd, path_below(guard->path, entry->path)) : -ENOENT;
}

bool mounts_guard_is_off(const struct layout *layout, const struct layout_guard *guard)
{
    AUTO_CLOSE int fd = guard->kind == GUARD_PIN ? -1 : open_guarded(layout_entry_at(layout, guard->path), guard);

    return fd >= 0 && !is_mount_root(fd);
}

int mounts_apply_guard(struct layout *layout, int covers_fd, const struct layout_guard *guard, struct error *error)
{
    struct layout_entry *entry = (struct layout_entry *)layout_entry_at(layout, guard->path);
    AUTO_CLOSE int target_fd = open_guarded(entry, guard);

    /* The path is gone, is in a hidden folder, or is in a folder that is closed to the guest for good. */
    if (target_fd == -ENOENT || target_fd == -EACCES)
        return 0;

    AUTO_CLOSE int source_fd = target_fd < 0                    ? target_fd
                               : guard->kind == GUARD_READ_ONLY ? clone_tree(target_fd, "", MOUNT_ATTR_RDONLY)
                                                                : make_cover(covers_fd, guard->file, target_fd);
    int r = attach(source_fd, target_fd);
    if (r < 0)
        return error_set(error, r, "%s %s", guard->kind == GUARD_READ_ONLY ? "protect" : "hide", guard->path);
    /* A guard on a whole entry becomes the entry's mount, so that deeper guards land on what the guest sees. */
    if (strcmp(guard->path, entry->path) == 0) {
        fd_close(&entry->fd);
        entry->fd = fd_take(&source_fd);
    }
    return 0;
}

/* A tmpfs at GUEST_FILES_PATH holds the pins and a folder of files. That folder, read-only, then covers the tmpfs. */
static int place_backstage(const struct layout *layout, struct guest_tree *tree, struct error *error)
{
    AUTO_CLOSE int backstage_fd = new_file_system("tmpfs", "mode", "755", NO_PRIVILEGE);
    int r = attach_at(layout->has_root, backstage_fd, tree->root_fd, GUEST_FILES_PATH);

    if (r < 0)
        return explain_placing(r, GUEST_FILES_PATH, error);
    /* The agent's mount is attached only because letting go of a detached mount makes the kernel wait. */
    if (tree->agent_fd >= 0 && (r = attach_at(false, tree->agent_fd, backstage_fd, "/hushbox-agent")) < 0)
        return error_set(error, r, "protect hushbox-agent");
    if ((r = tree->files_fd = open_made(false, backstage_fd, "/files", S_IFDIR)) < 0 ||
        (r = write_files(tree->files_fd, layout)) < 0)
        return error_set(error, r, "make the guest's " GUEST_FILES_PATH);
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout->entries[i].writable && (r = pin_entry(layout, i, backstage_fd, tree->files_fd, error)) < 0)
            return r;
    if (tree->git_fd >= 0 && mkdirat(tree->files_fd, VIEW_GIT_FOLDER, 0555) < 0)
        return error_set(error, -errno, "make the guest's " GUEST_FILES_PATH);
    r = attach(tree->covers_fd = make_cover(tree->files_fd, ".", backstage_fd), backstage_fd);
    if (r == 0 && tree->git_fd >= 0)
        r = attach_at(false, tree->git_fd, tree->covers_fd, "/" VIEW_GIT_FOLDER);
    return r < 0 ? error_set(error, r, "cover " GUEST_FILES_PATH) : 0;
}

static int make_read_only(int fd)
{
    struct mount_attr settings = { .attr_set = MOUNT_ATTR_RDONLY };

    return mount_setattr(fd, "", AT_EMPTY_PATH, &settings, sizeof(settings)) < 0 ? -errno : 0;
}

int mounts_seal(const struct layout *layout, const struct guest_tree *tree, struct error *error)
{
    int r = layout->has_root ? 0 : make_read_only(tree->root_fd);

    for (size_t i = 0; i < layout->entry_count && r == 0; i++)
        if (layout->entries[i].kind == ENTRY_FRAME)
            r = make_read_only(layout->entries[i].fd);
    return r < 0 ? error_set(error, r, "seal the guest's root") : 0;
}

int mounts_enter(const struct guest_tree *tree, struct error *error)
{
    /* The old root lands on top of the new one, and is taken off from there. */
    int r = fchdir(tree->root_fd);

    if (r == 0)
        r = (int)syscall(SYS_pivot_root, ".", ".");
    if (r == 0)
        r = umount2(".", MNT_DETACH);
    return r < 0 ? error_set(error, -errno, "enter the guest's root") : 0;
}

static int place_entries(struct layout *layout, int root_fd, bool in_sys, struct error *error)
{
    AUTO_CLOSE int pool_fd = -1;
    int r = 0;

    for (size_t i = 0; i < layout->entry_count && r == 0; i++)
        if (path_within(layout->entries[i].path, "/sys") == in_sys)
            r = place_entry(layout, root_fd, &layout->entries[i], &pool_fd, error);
    return r;
}

int mounts_begin(struct layout *layout, struct guest_tree *tree, const struct guest_tree *outer, struct error *error)
{
    AUTO_CLOSE int place_fd =
        outer ? open_made(false, outer->root_fd, HYPERVISOR_GUEST_PATH, S_IFDIR) : open("/", O_PATH | O_CLOEXEC);

    if (!layout->has_root)
        tree->root_fd = new_file_system("tmpfs", "mode", "755", NO_PRIVILEGE);

    int r = attach(tree->root_fd, place_fd);
    if (r < 0)
        return error_set(error, r, "make the guest's root");
    if (layout->has_root && mkdirat(tree->root_fd, "tmp", 0700) == 0 && fchmodat(tree->root_fd, "tmp", 01777, 0) < 0)
        return error_set(error, -errno, "make the guest's /tmp");
    return place_entries(layout, tree->root_fd, false, error);
}

int mounts_finish(struct layout *layout, struct guest_tree *tree, struct error *error)
{
    int r = place_entries(layout, tree->root_fd, true, error);

    if (r < 0)
        return r;
    /* As in a container, a guest may listen on any port of its own. */
    file_write(layout_entry_at(layout, "/proc")->fd, "sys/net/ipv4/ip_unprivileged_port_start", SPAN("0"));
    r = place_backstage(layout, tree, error);
    for (size_t i = 0; i < layout->guard_count && r == 0; i++)
        if (layout->guards[i].kind != GUARD_PIN)
            r = mounts_apply_guard(layout, tree->covers_fd, &layout->guards[i], error);
    return r;
}

/*
 * From here on: the mounts through which a guest writes to the store. Their paths are relative to the store's folder of
 * folders, which keeps many layers within one page of options, and needs no right to the folders above.
 */
struct layer_stage {
    const struct spec *spec;
    char data[32]; /* where the upper folders are */
};

struct stage_folder {
    char path[NAME_MAX];
    int failure; /* of mkdir() */
};

/* Names a folder in `folder`, and makes it if need be. A failure shows when the folder is used. */
static struct stage_folder stage_folder(const char *folder, const char *name, mode_t mode)
{
    struct stage_folder out = { 0 };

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

static int stage_disk(struct layer_stage *stage, const struct guest *guest)
{
    const char *own = stage->spec->storage.folder;
    struct memory_bound bound = memory_bound_of(stage->spec->limits.disk_bytes, false);
    char options[96];

    snprintf(stage->data, sizeof(stage->data), "%s%s", own, stage->spec->limits.disk_bytes ? "/" STAGE_DISK : "");
    if (!stage->spec->limits.disk_bytes)
        return 0;
    stage_folder(own, STAGE_DISK, 0700);
    snprintf(options, sizeof(options), "mode=700,size=%" PRIu64 ",nr_inodes=%" PRIu64, bound.bytes, bound.inodes);
    return (guest->has_disk ? move_mount(guest->data_fd, "", AT_FDCWD, stage->data, MOVE_MOUNT_F_EMPTY_PATH)
                            : mount("hushbox", stage->data, "tmpfs", MS_NOSUID | MS_NODEV, options)) < 0
               ? -errno
               : 0;
}

static int mount_overlay(const struct layer_stage *stage, const char *lower, const char *upper, mode_t mode)
{
    struct stage_folder merged = stage_folder(stage->spec->storage.folder, STAGE_MERGED, 0700);
    AUTO_BUF struct buf options = { 0 };
    struct statvfs status;
    char work_name[32];

    snprintf(work_name, sizeof(work_name), "%s.work", upper);

    struct stage_folder changes = stage_folder(stage->data, upper, mode),
                        work = stage_folder(stage->data, work_name, 0700);
    if (merged.failure || changes.failure || work.failure)
        return MIN(merged.failure, MIN(changes.failure, work.failure));
    /* Without "volatile", unmounting waits for the whole disk to be written out. */
    buf_printf(&options, "userxattr,%slowerdir=%s,upperdir=%s,workdir=%s",
               stage->spec->storage.is_named ? "" : "volatile,", lower, changes.path, work.path);
    if (options.failed || mount("hushbox", merged.path, "overlay", MS_NOSUID | MS_NODEV, buf_string(&options)) < 0)
        return options.failed ? -ENOMEM : -errno;
    /* Where overlayfs cannot make its work folder, it mounts read-only, and tells only the kernel's log. */
    if (statvfs(merged.path, &status) < 0)
        return -errno;
    return status.f_flag & ST_RDONLY ? -ENOSPC : detach(merged.path);
}

static const char *cure_for(const struct layer_stage *stage, int code, const char *otherwise)
{
    if (code != -ENOSPC && code != -EDQUOT)
        return otherwise;
    return stage->spec->limits.disk_bytes ? "free some space in the store, or create it again with a larger --disk"
                                          : "free some space in the store";
}

static int mount_stack(const struct layer_stage *stage, mode_t mode, int *out, struct error *error)
{
    const struct spec_storage *storage = &stage->spec->storage;
    AUTO_BUF struct buf lower = { 0 };

    /* Overlayfs refuses a layer twice, and the upper of the two hides the other anyway. */
    for (size_t i = storage->layers.count; i--;)
        if (!span_contains(buf_span(&lower), span_of(storage->layers.items[i])))
            buf_printf(&lower, "%s%s/" FOLDER_FILES, buf_len(&lower) ? ":" : "", storage->layers.items[i]);

    struct stage_folder nothing =
        buf_len(&lower) ? (struct stage_folder){ 0 } : stage_folder(storage->folder, "nothing", 0755);
    buf_add_string(&lower, nothing.path);
    *out = lower.failed      ? -ENOMEM
           : nothing.failure ? nothing.failure
                             : mount_overlay(stage, buf_string(&lower), FOLDER_FILES, mode);
    if (*out < 0)
        return error_set(
            error, *out, "mount the sandbox's layers; %s",
            cure_for(stage, *out,
                     "set HUSHBOX_HOME to a folder on ext4, XFS, Btrfs or tmpfs, with Linux 5.11 or later"));
    return 0;
}

static int mount_changes(const struct layer_stage *stage, struct layout_entry *entry, struct error *error)
{
    struct stage_folder lower = stage_folder(stage->spec->storage.folder, STAGE_LOWER, 0700);
    AUTO_CLOSE int source_fd = fd_take(&entry->fd);
    struct stat status;

    entry->fd =
        lower.failure ? lower.failure
        : fstat(source_fd, &status) < 0 || move_mount(source_fd, "", AT_FDCWD, lower.path, MOVE_MOUNT_F_EMPTY_PATH) < 0
            ? -errno
            : mount_overlay(stage, lower.path, FOLDER_CHANGES, status.st_mode & ACCESSPERMS);
    if (entry->fd < 0)
        return error_set(error, entry->fd, "keep the changes to %s apart; %s", entry->source,
                         cure_for(stage, entry->fd, "set HUSHBOX_HOME to a folder on ext4, XFS, Btrfs or tmpfs"));
    return 0;
}

static int mount_scratch(const struct layer_stage *stage, struct layout_entry *entry, struct error *error)
{
    bool is_home = strcmp(entry->source, "700") == 0;
    const char *name = is_home ? "home" : strcmp(entry->path, "/tmp") == 0 ? "tmp" : "var-tmp";

    /* /dev/shm and the like stay in memory. */
    if (!is_home && !span_among(span_of(entry->path), "/tmp /var/tmp"))
        return 0;
    entry->fd = detach(stage_folder(stage->data, name, is_home ? 0700 : 01777).path);
    return entry->fd < 0 ? error_set(error, entry->fd, "put %s on the sandbox's disk", entry->path) : 0;
}

int mounts_open_layers(const struct guest *guest, struct layout *layout, int *root_fd, struct error *error)
{
    struct layer_stage stage = { .spec = guest->spec };
    int r = stage_disk(&stage, guest);

    if (r < 0)
        return error_set(error, r, "mount the sandbox's disk");
    layout->memory_disk_bytes = guest->has_disk ? 0 : guest->spec->limits.disk_bytes;
    if (layout->has_root)
        r = mount_stack(&stage, 0755, root_fd, error);
    for (struct layout_entry *entry = layout->entries; entry < layout->entries + layout->entry_count && r == 0;
         entry++) {
        if (entry->layered)
            r = entry->kind == ENTRY_GRANT ? mount_changes(&stage, entry, error)
                                           : mount_stack(&stage, 0700, &entry->fd, error);
        else if (entry->kind == ENTRY_SCRATCH && guest->spec->limits.disk_bytes)
            r = mount_scratch(&stage, entry, error);
    }
    return r;
}
