/* A VM's file system. The host has built and guarded the view already; nothing here is a defence. */
#include "backend/vm/guest/mounts.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/channel.h"

#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#define NO_PRIVILEGE (MS_NOSUID | MS_NODEV)
#define SHARE_OPTIONS "trans=virtio,version=9p2000.L,access=client,msize=512000,cache="
#define NEW_ROOT "/guest"
#define SCRATCH "scratch"

/* musl lacks the new mount calls, and linux/mount.h clashes with its sys/mount.h. */
#ifndef OPEN_TREE_CLONE
#define OPEN_TREE_CLONE 1
#define MOVE_MOUNT_F_EMPTY_PATH 4
#define MOVE_MOUNT_T_SYMLINKS 0x10
#endif

struct mount_sources {
    int cached_fd, shared_fd;
    int scratch_fd; /* one tmpfs, so that all memory-backed folders share its bound */
    uid_t uid;
    gid_t gid;
};

static void sources_close(struct mount_sources *sources)
{
    fd_close(&sources->cached_fd);
    fd_close(&sources->shared_fd);
    fd_close(&sources->scratch_fd);
}

/* A descriptor, or a negative errno. */
static int mount_source(const char *type, const char *tag, const char *options, unsigned long flags)
{
    int fd = mkdir(tag, 0755) < 0 || mount(tag, tag, type, flags, options) < 0 ? -1 : open(tag, O_PATH | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

/* In a tmpfs, there is nothing to mount on yet. What is made there is the guest's. */
static void make_place(const struct mount_sources *sources, const char *path, mode_t type)
{
    char parent[PATH_MAX];

    if (access(path, F_OK) == 0 || !path_parent(parent, path))
        return;
    make_place(sources, parent, S_IFDIR);
    if (type != S_IFLNK && (type == S_IFDIR ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) == 0 &&
        chown(path, sources->uid, sources->gid) < 0)
        rmdir(path);
}

static int bind_from(const struct mount_sources *sources, int folder_fd, const char *name, const char *path,
                     bool is_read_only)
{
    AUTO_CLOSE int source_fd = tree_open_in_root(folder_fd, name, O_PATH);
    struct stat status;

    if (source_fd < 0 || fstat(source_fd, &status) < 0)
        return source_fd < 0 ? source_fd : -errno;
    make_place(sources, path, status.st_mode & S_IFMT);

    AUTO_CLOSE int fd = (int)syscall(SYS_open_tree, source_fd, "", OPEN_TREE_CLONE | O_CLOEXEC | AT_EMPTY_PATH);
    if (fd < 0 ||
        syscall(SYS_move_mount, fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0 ||
        (is_read_only && mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | NO_PRIVILEGE, NULL) < 0))
        return -errno;
    return 0;
}

static int write_file(const char *name, struct span content)
{
    AUTO_CLOSE int fd = openat(AGENT_FILES_FD, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);

    return fd < 0 ? -errno : fd_write_all(fd, content);
}

static int bind_scratch(const struct mount_sources *sources, const char *path, const char *mode)
{
    static unsigned count;
    char name[16];

    snprintf(name, sizeof(name), "%u", count++);
    if (mkdirat(sources->scratch_fd, name, 0700) < 0 ||
        fchownat(sources->scratch_fd, name, sources->uid, sources->gid, 0) < 0 ||
        fchmodat(sources->scratch_fd, name, (mode_t)strtoul(mode, NULL, 8), 0) < 0)
        return -errno;
    return bind_from(sources, sources->scratch_fd, name, path, false);
}

static int take_step(const struct mount_sources *sources, enum layout_step_kind step, const char *path,
                     struct span detail)
{
    char text[PATH_MAX];

    if (step == STEP_FILE)
        return write_file(path, detail);
    if (!span_copy(detail, text, sizeof(text)))
        return -EPROTO;
    switch (step) {
    case STEP_SCRATCH:
        return bind_scratch(sources, path, text);
    case STEP_CACHED:
        return bind_from(sources, sources->cached_fd, path, path, false);
    case STEP_SHARED:
        return bind_from(sources, sources->shared_fd, path, path, text[0]);
    case STEP_LINK:
        make_place(sources, path, S_IFLNK);
        return symlink(text, path) < 0 && errno != EEXIST ? -errno : 0;
    case STEP_COVER:
        return bind_from(sources, AGENT_FILES_FD, text, path, true);
    default:
        return -EPROTO;
    }
}

static bool has_shared_step(struct reader steps)
{
    struct layout_step step;

    while (layout_get_step(&steps, &step))
        if (step.kind == STEP_SHARED)
            return true;
    return false;
}

/* QEMU makes no socket and no FIFO, and servers put theirs here. */
static int keep_run_in_memory(int scratch_fd)
{
    char options[128];

    snprintf(options, sizeof(options), "lowerdir=/run,upperdir=/proc/self/fd/%d/upper,workdir=/proc/self/fd/%d/work",
             scratch_fd, scratch_fd);
    if (mkdirat(scratch_fd, "upper", 0755) < 0 || mkdirat(scratch_fd, "work", 0700) < 0 ||
        mount("run", "/run", "overlay", NO_PRIVILEGE, options) < 0)
        return -errno;
    return 0;
}

/*
 * An image's links lead where they should only once the image is the root, so the kernel's folders are moved in after
 * that.
 */
static int enter(const struct mount_sources *sources, bool has_root)
{
    static const char *const kernels[] = { "/dev", "/proc", "/sys" };
    AUTO_CLOSE int old_root_fd = open("/", O_PATH | O_CLOEXEC);

    if (mkdir(NEW_ROOT, 0755) < 0 || mount(LAYOUT_TAG_CACHED, NEW_ROOT, NULL, MS_BIND, NULL) < 0 ||
        chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return -errno;
    for (size_t i = 0; i < COUNT(kernels); i++)
        if (syscall(SYS_move_mount, old_root_fd, kernels[i] + 1, AT_FDCWD, kernels[i], MOVE_MOUNT_T_SYMLINKS) < 0)
            return -errno;

    int r = has_root ? keep_run_in_memory(sources->scratch_fd) : 0;
    return r < 0 ? r : bind_from(sources, AGENT_FILES_FD, ".", GUEST_FILES_PATH, true);
}

int vm_build_tree(const struct boot_layout *layout, struct error *error)
{
    AUTO(sources_close) struct mount_sources sources = { -1, -1, -1, layout->uid, layout->gid };
    struct reader steps = reader_of(layout->steps);
    bool has_root = layout->has_root;
    struct layout_step step;
    int r;

    if ((r = sources.cached_fd = mount_source("9p", LAYOUT_TAG_CACHED, SHARE_OPTIONS "loose",
                                              has_root ? 0 : MS_RDONLY | NO_PRIVILEGE)) < 0 ||
        (has_shared_step(steps) &&
         (r = sources.shared_fd = mount_source("9p", LAYOUT_TAG_SHARED, SHARE_OPTIONS "mmap", NO_PRIVILEGE)) < 0) ||
        (r = sources.scratch_fd = mount_source("tmpfs", SCRATCH, "mode=700", NO_PRIVILEGE)) < 0 ||
        (r = enter(&sources, has_root)) < 0)
        return error_set(error, r, "mount the guest's files");
    while (steps.rest.len) {
        if (!layout_get_step(&steps, &step))
            return error_set(error, -EPROTO, "mount at a path");
        /* A path that is missing lies in a hidden folder. */
        if ((r = take_step(&sources, step.kind, step.path, step.detail)) < 0 && r != -ENOENT)
            return error_set(error, r, "mount at %s", step.path);
    }
    return 0;
}
