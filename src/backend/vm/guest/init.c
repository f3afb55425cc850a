/* The agent as the init of a VM: it boots, waits to be saved and restored, and becomes a sandbox. */
#include "agent/user.h"
#include "backend/agent_main.h"
#include "backend/vm/guest/mounts.h"
#include "base/fd.h"
#include "base/tree.h"

#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <time.h>

#define HOST_NAME "hushbox"
#define PORT_PATH "/dev/vport0p1"
#define PORT_MAX_TRIES 10000
#define MAX_DESCRIPTORS 65536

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

/* While their numbers are still free. */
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

/* Until this, every clone of a template would draw the same numbers. */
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
    if ((r = vm_build_tree(layout, error)) < 0)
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
    if (r < 0 || frame.type != FRAME_BOOT || !layout_get(&reader, &layout))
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
        /* The console is slow, and the kernel panics at our end. */
        tcdrain(STDERR_FILENO);
        return EXIT_FAILURE;
    }
    return agent_serve(place) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
