#include "agent/builtin.h"

#include "agent/tasks.h"
#include "base/attributes.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/path.h"
#include "base/temp_file.h"
#include "base/tree.h"
#include "proto/agent_frames.h"
#include "proto/cp.h"

#include <linux/magic.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/statfs.h>

#define COPY_TO_END UINT64_MAX

#define CHUNK_BYTES (64 * KIB)
#define NEW_MODE 0644
#define PERMISSIONS 0777

/* Limits the rounds of pausing, so a guest that forks without end is only partly paused. */
#define PAUSE_MAX_ROUNDS 10

static bool caches_writes;

/* Writing a file for a caller outside the guest. If the disk fills or the caller dies, the old file stays whole. */

/* Copies `len` bytes, or all with COPY_TO_END. -EPIPE if `from_fd` ends before `len` bytes. */
static int copy_bytes(int from_fd, int to_fd, uint64_t len)
{
    static char chunk[CHUNK_BYTES];
    int r = 0;

    for (uint64_t left = len; left && r == 0;) {
        ssize_t n = read(from_fd, chunk, (size_t)MIN(left, sizeof(chunk)));

        if (n <= 0)
            return n < 0 ? -errno : len == COPY_TO_END ? 0 : -EPIPE;
        r = fd_write_all(to_fd, span_make(chunk, (size_t)n));
        left -= (uint64_t)n;
    }
    return r;
}

/* A file of /proc, /sys or a cgroup needs no room, and would obey the zeros that reserve() writes. */
static bool is_kernels_own(int fd)
{
    struct statfs disk;

    return fstatfs(fd, &disk) == 0 && (disk.f_type == PROC_SUPER_MAGIC || disk.f_type == SYSFS_MAGIC ||
                                       disk.f_type == CGROUP_SUPER_MAGIC || disk.f_type == CGROUP2_SUPER_MAGIC);
}

/* Allocates disk space for `len` bytes, without changing the bytes that the file already has. */
static int reserve(int fd, off_t old_len, off_t len)
{
    static char zeros[CHUNK_BYTES]; /* not const, or it would take room in the agent's file */

    if (len == 0 || is_kernels_own(fd) || fallocate(fd, 0, 0, len) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return -errno;
    for (ssize_t n; old_len < len; old_len += n)
        if ((n = pwrite(fd, zeros, MIN((size_t)(len - old_len), sizeof(zeros)), old_len)) < 0)
            return -errno;
    return fsync(fd) < 0 && errno != EINVAL ? -errno : 0;
}

/* For a file that cannot be replaced by a rename. Nothing is overwritten until all the content is here and has room. */
static int write_in_place(const char *path, const struct stat *old, int in_fd, uint64_t len)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf bytes = { 0 };
    int r;

    if (fd < 0)
        return -errno;
    if (!S_ISREG(old->st_mode))
        return copy_bytes(in_fd, fd, len);
    while (buf_len(&bytes) < len) {
        ssize_t n = fd_read_some(in_fd, &bytes, (size_t)len - buf_len(&bytes));

        if (n <= 0)
            return n < 0 ? (int)n : -EPIPE;
    }
    if ((r = reserve(fd, old->st_size, (off_t)len)) < 0)
        return ftruncate(fd, old->st_size) < 0 ? -errno : r;
    if ((r = fd_write_all(fd, buf_span(&bytes))) < 0)
        return r;
    return ftruncate(fd, (off_t)len) < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;
}

/* Gives the draft at `fd` the old file's attributes and mode. Returns false if that fails or the owners differ. */
static bool copy_metadata(int old_fd, const struct stat *old, int fd)
{
    struct stat status;

    return attributes_keep(old_fd, fd) == 0 && fchmod(fd, old->st_mode & PERMISSIONS) == 0 && fstat(fd, &status) == 0 &&
           status.st_uid == old->st_uid && status.st_gid == old->st_gid;
}

/* A file can be mounted by itself, and then cannot be renamed over. */
static bool is_mounted(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_in_root(dir_fd, name, O_PATH);

    return fd == -EXDEV;
}

/* Writes the content to the draft at `fd`, then renames the draft to `name`, or removes it on failure. */
static int finish_draft(int dir_fd, const char *draft, int fd, const char *name, int in_fd, uint64_t len)
{
    int r = copy_bytes(in_fd, fd, len);

    if (r == 0 && fsync(fd) < 0 && errno != EINVAL)
        r = -errno;
    r = file_end_draft(dir_fd, draft, name, r);
    return r < 0 ? r : flush_folder(dir_fd);
}

static int create_file(int dir_fd, const char *name, int in_fd, uint64_t len)
{
    char draft[TEMP_FILE_NAME_BYTES];
    AUTO_CLOSE int fd = temp_file_open(dir_fd, name, draft);
    mode_t mask = umask(0);

    umask(mask);
    if (fd < 0)
        return fd;
    if (fchmod(fd, NEW_MODE & ~mask) < 0)
        return file_end_draft(dir_fd, draft, name, -errno);
    return finish_draft(dir_fd, draft, fd, name, in_fd, len);
}

static int replace_file(int dir_fd, const char *path, int in_fd, uint64_t len)
{
    AUTO_CLOSE int old_fd = open(path, O_PATH | O_CLOEXEC);
    const char *name = path_base(path);
    char draft[TEMP_FILE_NAME_BYTES];
    struct stat old;

    if (old_fd < 0 || fstat(old_fd, &old) < 0)
        return -errno;
    /* For a file that may not be written, write_in_place() fails with the right cause. */
    if (!S_ISREG(old.st_mode) || old.st_nlink > 1 || access(path, W_OK) < 0 || is_mounted(dir_fd, name))
        return write_in_place(path, &old, in_fd, len);

    AUTO_CLOSE int fd = temp_file_open(dir_fd, name, draft);
    if (fd < 0)
        return fd == -ENOSPC || fd == -EDQUOT ? fd : write_in_place(path, &old, in_fd, len);
    if (copy_metadata(old_fd, &old, fd))
        return finish_draft(dir_fd, draft, fd, name, in_fd, len);
    unlinkat(dir_fd, draft, 0);
    return write_in_place(path, &old, in_fd, len);
}

/* Takes exactly `len` bytes from `in_fd`. Follows links, and makes the folders on the way. 0 or a negative errno. */
static int write_file_whole(const char *path, int in_fd, uint64_t len)
{
    char whole[PATH_MAX], real[PATH_MAX], folder[PATH_MAX];
    struct stat status;

    if (!getcwd(folder, sizeof(folder)))
        return -errno;
    if (!path_join(whole, folder, span_of(path)))
        return -ENAMETOOLONG;
    if (span_ends(span_of(path), "/"))
        return -EISDIR;
    /* Devices and pipes are found before links are read, since a link such as /dev/stdout names no path. */
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_in_place(path, &status, in_fd, len);
    if (path_parent(folder, whole))
        path_make_folders(folder, 0755);

    int r = path_walk(whole, real, NULL, NULL);
    if (r < 0 && r != -ENOENT)
        return r;
    path_parent(folder, real);

    AUTO_CLOSE int dir_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return -errno;
    return r == 0 ? replace_file(dir_fd, real, in_fd, len) : create_file(dir_fd, path_base(real), in_fd, len);
}

/* The builtins. */

static int send_path(char **operands, struct error *error)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(-1, STDOUT_FILENO);

    return cp_send(&io, AT_FDCWD, operands[0], NULL, error);
}

static int receive_path(char **operands, struct error *error)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(STDIN_FILENO, -1);
    char current[PATH_MAX], path[PATH_MAX + 1];

    if (!getcwd(current, sizeof(current)) || !path_join(path, current, span_of(operands[0])))
        return error_set(error, -ENAMETOOLONG, "write %s", operands[0]);
    if (span_ends(span_of(operands[0]), "/"))
        memcpy(path + strlen(path), "/", sizeof("/"));
    return cp_receive(&io, path, false, operands[1], NULL, error);
}

static int read_file(char **operands, struct error *error)
{
    AUTO_CLOSE int fd = open(operands[0], O_RDONLY | O_NONBLOCK | O_NOCTTY);
    int r = fd < 0 ? -errno : copy_bytes(fd, STDOUT_FILENO, COPY_TO_END);

    return r < 0 ? error_set(error, r, "read %s", operands[0]) : 0;
}

static int write_file(char **operands, struct error *error)
{
    uint64_t len;
    int r = span_to_number(span_of(operands[1]), INT64_MAX, &len) ? write_file_whole(operands[0], STDIN_FILENO, len)
                                                                  : -EPROTO;

    return r < 0 ? error_set(error, r, "write %s", operands[0]) : 0;
}

static int write_out(const struct buf *bytes, struct error *error)
{
    int r = bytes->failed ? -ENOMEM : fd_write_all(STDOUT_FILENO, buf_span(bytes));

    return r < 0 ? error_set(error, r, "answer") : 0;
}

static int list_folder(char **operands, struct error *error)
{
    AUTO_CLOSE int fd = open(operands[0], O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct stat status;
    int r = fd < 0 ? -errno : tree_list(fd, &names);

    if (r < 0)
        return error_set(error, r, "list %s", operands[0]);
    for (size_t i = 0; i < names.count; i++) {
        if (fstatat(fd, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;

        struct builtin_entry entry = { status.st_mode, (uint64_t)status.st_size, (uint64_t)status.st_mtime };
        /* Some filesystems allow longer names than the listing's reader accepts. Such a name ends the listing. */
        if (!span_copy(span_of(names.items[i]), entry.name, sizeof(entry.name)))
            break;
        builtin_entry_put(&out, &entry);
    }
    return write_out(&out, error);
}

static int measure(char **operands, struct error *error)
{
    AUTO_FREE struct task *tasks = NULL;
    AUTO_BUF struct buf out = { 0 };
    uint64_t processes = 0, pages = 0, ticks = 0;

    (void)operands;
    for (size_t i = tasks_list(&tasks); i--;) {
        processes += tasks[i].pid != 1 && !tasks[i].is_reaper;
        pages += tasks[i].resident_pages;
        ticks += tasks[i].ticks;
    }
    builtin_usage_put(&out, &(struct builtin_usage){ processes, pages * (uint64_t)sysconf(_SC_PAGESIZE),
                                                     ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK) });
    return write_out(&out, error);
}

/* Parents stop before their children and resume after them, so that no shell sees a job stopped. */
static int pause_all(char **operands, struct error *error)
{
    AUTO_FREE pid_t *stopped = NULL;
    size_t stopped_count = 0, before = SIZE_MAX;
    pid_t *slot;
    char byte = 1;

    (void)operands, (void)error;
    for (int round = 0; round < PAUSE_MAX_ROUNDS && before != stopped_count; round++) {
        AUTO_FREE struct task *tasks = NULL;
        size_t count = tasks_list(&tasks);

        before = stopped_count;
        for (size_t i = 0; i < count; i++)
            if (tasks[i].pid != 1 && !ascii_in(tasks[i].state, "TtZ") && (slot = APPEND(stopped, stopped_count)))
                kill(*slot = tasks[i].pid, SIGSTOP);
        /* Gives the processes time to stop, or the next round would count them again. */
        poll(NULL, 0, before != stopped_count);
    }
    if (caches_writes)
        sync();
    if (write(STDOUT_FILENO, &byte, 1) == 1)
        fd_drain(STDIN_FILENO);
    while (stopped_count--)
        kill(stopped[stopped_count], SIGCONT);
    return 0;
}

int builtin_run(const struct strv *argv, bool has_own_kernel)
{
    static const struct {
        const char *name;
        size_t operand_count;
        int (*run)(char **operands, struct error *error);
    } builtins[] = {
        { BUILTIN_SEND, 1, send_path },   { BUILTIN_RECEIVE, 2, receive_path }, { BUILTIN_READ, 1, read_file },
        { BUILTIN_WRITE, 2, write_file }, { BUILTIN_LIST, 1, list_folder },     { BUILTIN_USAGE, 0, measure },
        { BUILTIN_PAUSE, 0, pause_all },
    };
    struct error error = { "the agent does not know this request" };
    int r = -ENOSYS;

    caches_writes = has_own_kernel;
    for (size_t i = 0; i < COUNT(builtins); i++)
        if (strcmp(argv->items[0], builtins[i].name) == 0 && argv->count == builtins[i].operand_count + 1)
            r = builtins[i].run(argv->items + 1, &error);
    if (r < 0)
        fd_write_all(STDERR_FILENO, span_of(error.message));
    return r < 0 ? MIN(-r, 125) : EXIT_SUCCESS;
}
