/* The agent as the init of a VM: it boots, waits to be saved and restored, and becomes a sandbox. */
#include "agent/user.h"
#include "backend/agent_main.h"
#include "backend/vm/boot_layout.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/channel.h"

#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <time.h>

#define NO_PRIVILEGE (MS_NOSUID | MS_NODEV)
#define SHARE_OPTIONS "trans=virtio,version=9p2000.L,access=client,msize=512000,cache="
#define NEW_ROOT "/guest"
#define SCRATCH "scratch"
#define VM_FILES "/files" /* in the initramfs: what becomes GUEST_FILES_PATH */

/* musl lacks the new mount calls, and linux/mount.h clashes with its sys/mount.h. */
#ifndef OPEN_TREE_CLONE
#define OPEN_TREE_CLONE 1
#define MOVE_MOUNT_F_EMPTY_PATH 4
#define MOVE_MOUNT_T_SYMLINKS 0x10
#endif

#define HOST_NAME "hushbox"
#define PORT_PATH "/dev/vport0p1"
#define PORT_MAX_TRIES 10000
#define MAX_DESCRIPTORS 65536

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

/* Mounts a file system on a new folder named `tag`. Returns a descriptor of the folder, or a negative errno. */
static int mount_source(const char *type, const char *tag, const char *options, unsigned long flags)
{
    int fd = mkdir(tag, 0755) < 0 || mount(tag, tag, type, flags, options) < 0 ? -1 : open(tag, O_PATH | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

/* Creates a missing mount point and its parents, owned by the guest, as a fresh tmpfs has nothing to mount on. */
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

static int take_step(const struct mount_sources *sources, const struct boot_layout_step *step)
{
    const char *path = step->path;
    char text[PATH_MAX];

    if (step->kind == STEP_FILE)
        return write_file(path, step->detail);
    if (!span_copy(step->detail, text, sizeof(text)))
        return -EPROTO;
    switch (step->kind) {
    case STEP_SCRATCH:
        return bind_scratch(sources, path, text);
    case STEP_CACHED:
        return bind_from(sources, sources->cached_fd, path, path, false);
    case STEP_SHARED:
        return bind_from(sources, sources->shared_fd, path, path, text[0]);
    case STEP_LINK:
        make_place(sources, path, S_IFLNK);
        return symlink(text, path) < 0 && errno != EEXIST ? -errno : 0;
    case STEP_FOLDER:
        return mkdirat(AGENT_FILES_FD, path, 0555) < 0 ? -errno : 0;
    case STEP_COVER:
        return bind_from(sources, AGENT_FILES_FD, text, path, true);
    default:
        return -EPROTO;
    }
}

static bool has_shared_step(struct reader steps)
{
    struct boot_layout_step step;

    while (boot_layout_get_step(&steps, &step))
        if (step.kind == STEP_SHARED)
            return true;
    return false;
}

/* Overlays /run with memory: servers put sockets and FIFOs there, and QEMU's 9p can make neither. */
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

/* Changes root before the kernel's folders are moved in, as only then do an image's links lead where they should. */
static int enter_root(const struct mount_sources *sources, bool has_root)
{
    static const char *const kernels[] = { "/dev", "/proc", "/sys" };
    AUTO_CLOSE int old_root_fd = open("/", O_PATH | O_CLOEXEC);

    if (mkdir(NEW_ROOT, 0755) < 0 || mount(LAYOUT_TAG_CACHED, NEW_ROOT, NULL, MS_BIND, NULL) < 0 ||
        chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0)
        return -errno;
    if (chroot(".") < 0)
        return -errno;
    for (size_t i = 0; i < COUNT(kernels); i++)
        if (syscall(SYS_move_mount, old_root_fd, kernels[i] + 1, AT_FDCWD, kernels[i], MOVE_MOUNT_T_SYMLINKS) < 0)
            return -errno;

    int r = has_root ? keep_run_in_memory(sources->scratch_fd) : 0;
    return r < 0 ? r : bind_from(sources, AGENT_FILES_FD, ".", GUEST_FILES_PATH, true);
}

/* Takes the layout's steps, and enters the tree. The host has guarded the layout already, so no step is a defence. */
static int build_tree(const struct boot_layout *layout, struct error *error)
{
    AUTO(sources_close) struct mount_sources sources = { -1, -1, -1, layout->uid, layout->gid };
    struct reader steps = reader_of(layout->steps);
    bool has_root = layout->has_root;
    struct boot_layout_step step;
    int r;

    if ((r = sources.cached_fd = mount_source("9p", LAYOUT_TAG_CACHED, SHARE_OPTIONS "loose",
                                              has_root ? 0 : MS_RDONLY | NO_PRIVILEGE)) < 0 ||
        (has_shared_step(steps) &&
         (r = sources.shared_fd = mount_source("9p", LAYOUT_TAG_SHARED, SHARE_OPTIONS "mmap", NO_PRIVILEGE)) < 0) ||
        (r = sources.scratch_fd = mount_source("tmpfs", SCRATCH, "mode=700", NO_PRIVILEGE)) < 0 ||
        (r = enter_root(&sources, has_root)) < 0)
        return error_set(error, r, "mount the guest's files");
    while (steps.rest.len) {
        if (!boot_layout_get_step(&steps, &step))
            return error_set(error, -EPROTO, "mount at a path");
        /* A path that is missing lies in a hidden folder. */
        if ((r = take_step(&sources, &step)) < 0 && r != -ENOENT)
            return error_set(error, r, "mount at %s", step.path);
    }
    return 0;
}

static int mount_kernels_folders(struct error *error)
{
    static const struct {
        const char *type, *path, *options;
    } mounts[] = {
        { "devtmpfs", "/dev", "" }, { "devpts", "/dev/pts", "ptmxmode=666" }, { "proc", "/proc", "" },
        { "sysfs", "/sys", "" },    { "cgroup2", "/sys/fs/cgroup", "" },      { "tmpfs", VM_FILES, "mode=755" },
    };
    static const char *const links[][2] = {
        { "/proc/self/fd", "/dev/fd" },
        { "/proc/self/fd/0", "/dev/stdin" },
        { "/proc/self/fd/1", "/dev/stdout" },
        { "/proc/self/fd/2", "/dev/stderr" },
    };

    for (size_t i = 0; i < COUNT(mounts); i++)
        if ((mkdir(mounts[i].path, 0755) < 0 && errno != EEXIST) ||
            mount(mounts[i].type, mounts[i].path, mounts[i].type, MS_NOSUID | MS_NOEXEC, mounts[i].options) < 0)
            return error_set(error, -errno, "mount %s", mounts[i].path);
    for (size_t i = 0; i < COUNT(links); i++)
        if (symlink(links[i][0], links[i][1]) < 0)
            return error_set(error, -errno, "make %s", links[i][1]);
    return mkdir(VM_FILES "/secrets", 0755) < 0 ? error_set(error, -errno, "make " VM_FILES) : 0;
}

/* The modules' names sort in the order in which they must be loaded. */
static int load_modules(struct error *error)
{
    AUTO_CLOSE int folder_fd = open("/modules", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_STRV struct strv names = { 0 };
    int r = tree_list(folder_fd, &names);

    for (size_t i = 0; i < names.count; i++) {
        AUTO_CLOSE int fd = openat(folder_fd, names.items[i], O_RDONLY | O_CLOEXEC);

        if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST)
            return error_set(error, -errno, "load the module %s", names.items[i]);
        unlinkat(folder_fd, names.items[i], 0);
    }
    return r < 0 ? error_set(error, r, "list the modules") : 0;
}

static int keep_as(int fd, int number)
{
    AUTO_CLOSE int spare = fd == number ? -1 : fd;

    return fd < 0 || dup2(fd, number) < 0 ? -errno : 0;
}

/* Called early, while AGENT_CHANNEL_FD and AGENT_FILES_FD are still free. */
static int open_own_descriptors(struct error *error)
{
    int fd = -1, r;

    for (int i = 0; i < PORT_MAX_TRIES && (fd = open(PORT_PATH, O_RDWR)) < 0; i++)
        poll(NULL, 0, 1);
    if ((r = keep_as(fd, AGENT_CHANNEL_FD)) < 0)
        return error_set(error, r, "open the virtio-serial port");
    r = keep_as(open(VM_FILES, O_RDONLY | O_DIRECTORY), AGENT_FILES_FD);
    return r < 0 ? error_set(error, r, "open " VM_FILES) : 0;
}

static void tune(void)
{
    static const char *const knobs[][2] = {
        { "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0" },
        /* A VM that is killed loses the writes that it has cached, so write them back soon. */
        { "/proc/sys/vm/dirty_expire_centisecs", "100" },
        { "/proc/sys/vm/dirty_writeback_centisecs", "100" },
    };

    for (size_t i = 0; i < COUNT(knobs); i++)
        file_write(AT_FDCWD, knobs[i][0], span_of(knobs[i][1]));
    sethostname(HOST_NAME, strlen(HOST_NAME));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_DESCRIPTORS, MAX_DESCRIPTORS });
}

static int boot(struct capture *capture, struct error *error)
{
    int r;

    if ((r = mount_kernels_folders(error)) < 0 || (r = load_modules(error)) < 0 ||
        (r = open_own_descriptors(error)) < 0 || (r = capture_set_up(capture, error)) < 0)
        return r;
    tune();
    if (capture->redirect_errno)
        return error_set(error, -capture->redirect_errno, "redirect connections; the kernel needs nftables");
    r = fd_write_all(AGENT_CHANNEL_FD, span_make(&(char){ LAYOUT_READY }, 1));
    return r < 0 ? error_set(error, r, "write to the port") : 0;
}

/* Without a seed of its own, every VM that is restored from one template would draw the same numbers. */
static int reseed(int random_fd, struct span seed)
{
    struct {
        int bits, bytes;
        char seed[LAYOUT_SEED_BYTES];
    } entropy = { LAYOUT_SEED_BYTES * 8, LAYOUT_SEED_BYTES };

    memcpy(entropy.seed, seed.data, LAYOUT_SEED_BYTES);
    return ioctl(random_fd, (int)RNDADDENTROPY, &entropy) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0 ? -errno : 0;
}

static int become_sandbox(int random_fd, const struct boot_layout *layout, struct error *error)
{
    struct timespec time = { (time_t)(layout->wall_ms / 1000), (long)(layout->wall_ms % 1000 * 1000000) };
    int r = reseed(random_fd, layout->seed);

    if (r < 0)
        return error_set(error, r, "seed the random generator");
    if (clock_settime(CLOCK_REALTIME, &time) < 0)
        return error_set(error, -errno, "set the clock");
    if ((r = build_tree(layout, error)) < 0)
        return r;
    umask(layout->umask);
    r = user_stand_for_caller(layout->uid, layout->gid, layout->has_root);
    return r < 0 ? error_set(error, r, "take the caller's ids") : 0;
}

static int start(struct agent_place *place, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct boot_layout layout;
    int r = boot(&place->guest_tunnel.capture, error);

    if (r < 0)
        return r;
    place->has_own_kernel = true;
    place->memory_counters = "/proc/vmstat";

    AUTO_CLOSE int random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);

    struct frame frame = { 0 };
    r = frame_read(AGENT_CHANNEL_FD, CHANNEL_BACKLOG_MAX_BYTES, &bytes, &frame);

    struct reader reader = reader_of(frame.body);
    if (r < 0 || frame.type != FRAME_BOOT || !boot_layout_get(&reader, &layout))
        return error_set(error, r < 0 ? r : -EPROTO, "read the layout");
    return become_sandbox(random_fd, &layout, error);
}

int vm_guest_main(struct agent_place *place, int argc, char **argv)
{
    struct error error;

    if (getpid() != 1 || argc < 2 || strcmp(argv[argc - 1], LAYOUT_BOOT_WORD) != 0)
        return GUEST_MAIN_DECLINES;
    if (start(place, &error) < 0) {
        dprintf(STDERR_FILENO, LAYOUT_COMPLAINT "%s\n", error.message);
        /* The console is slow, and the kernel panics when its init ends. */
        tcdrain(STDERR_FILENO);
        return EXIT_FAILURE;
    }
    return agent_serve(place) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
