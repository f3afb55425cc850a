#include "credential/login/host_file.h"

#include "base/attributes.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/stamp.h"
#include "base/temp_file.h"
#include "base/text.h"
#include "base/tree.h"
#include "store/output.h"

#include <poll.h>
#include <stdio.h>
#include <sys/file.h>

/* Every file view hides names that start so: see workspace/paths/table.c. */
#define DRAFT_NAME ".hushbox-draft-login"
#define RETRY_MS 20
/* A tool that writes the file in place leaves it broken for a moment. */
#define TORN_MAX_MS 3000
#define FILE_MAX_BYTES MIB
/* For tokens of the greatest length, in UTF-16. */
#define SPARE_BYTES (LOGIN_TOKEN_MAX_BYTES * TOKEN_COUNT * 2)

/* The file, as it was at one moment. */
struct login_reading {
    int fd;
    struct stamp stamp;
    struct buf text;
    bool is_wide, is_big_endian;
    struct login_file file;
};

static void reading_free(struct login_reading *reading)
{
    fd_close(&reading->fd);
    buf_free(&reading->text);
    login_file_free(&reading->file);
}

/* A guest that shares the folder can change its mode after the token is spent, which must not log the host out. */
static void keep_folder_open(const struct login_lock *lock)
{
    struct stat status;

    if (lock->folder_mode && fstat(lock->folder_fd, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU)
        fchmod(lock->folder_fd, lock->folder_mode);
}

static int read_once(const struct login_lock *lock, struct login_reading *out)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r;

    reading_free(out);
    keep_folder_open(lock);
    if ((out->fd = tree_open(lock->folder_fd, path_base(lock->path), O_RDONLY | O_NONBLOCK | O_NOCTTY)) < 0)
        return out->fd;
    if ((r = stamp_take(out->fd, "", &out->stamp)) < 0 || !S_ISREG(out->stamp.mode))
        return r < 0 ? r : -EINVAL;
    if ((r = fd_read_all(out->fd, &bytes, FILE_MAX_BYTES)) < 0)
        return r;
    out->is_big_endian = span_starts(buf_span(&bytes), UTF16_MARK_BIG);
    out->is_wide = out->is_big_endian || span_starts(buf_span(&bytes), UTF16_MARK_LITTLE);
    if (!out->is_wide)
        buf_add(&out->text, buf_span(&bytes));
    else if (!text_decode_utf16(&out->text, buf_span(&bytes), out->is_big_endian))
        return -EINVAL;
    return out->text.failed ? -ENOMEM : login_file_parse(buf_span(&out->text), &out->file, NULL);
}

static int read_whole(const struct login_lock *lock, struct login_reading *out)
{
    uint64_t deadline_ms = clock_now_ms() + TORN_MAX_MS;
    int r;

    while ((r = read_once(lock, out)) < 0 && r != -ENOKEY && !clock_is_due(deadline_ms))
        poll(NULL, 0, RETRY_MS);
    return r;
}

/* The lock is on the folder, since each refresh puts another file at the name. */
static int await_lock(int folder_fd, int cancel_fd)
{
    uint64_t deadline_ms = clock_now_ms() + LOGIN_LOCK_WAIT_MS;

    while (flock(folder_fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return -errno;
        if (clock_is_due(deadline_ms))
            return -ETIMEDOUT;
        if (fd_await(-1, 0, cancel_fd, clock_now_ms() + RETRY_MS) == -ECANCELED)
            return -ECANCELED;
    }
    return 0;
}

static int make_draft(struct login_lock *lock, const struct login_reading *reading)
{
    struct stat folder;
    int r;

    if (!(reading->stamp.mode & 0222))
        return -EACCES;
    if (faccessat(lock->folder_fd, path_base(lock->path), W_OK, AT_EACCESS) < 0 || fstat(lock->folder_fd, &folder) < 0)
        return -errno;
    if ((lock->draft_fd = temp_file_claim(lock->folder_fd, DRAFT_NAME, -1)) < 0)
        return lock->draft_fd;
    lock->folder_mode = folder.st_mode & ALLPERMS;
    if ((r = attributes_keep(reading->fd, lock->draft_fd)) < 0)
        return r;
    return -posix_fallocate(lock->draft_fd, 0, (off_t)(reading->stamp.size + SPARE_BYTES));
}

int login_lock_take(struct login_lock *lock, const struct spec *spec, const char *path, int cancel_fd,
                    struct error *error)
{
    AUTO(reading_free) struct login_reading reading = { .fd = -1 };
    char folder[PATH_MAX];
    int r = output_resolve(spec, path, lock->path);

    if (r == -EXDEV)
        return error_refuse(error, "%s leads through a link, which a guest may have made; name the real file", path);
    if (r == 0)
        r = lock->folder_fd =
            path_parent(folder, lock->path) ? tree_open_real(folder, O_RDONLY | O_DIRECTORY) : -EISDIR;
    if (r < 0)
        return error_set(error, r, "open %s", path);
    if ((r = await_lock(lock->folder_fd, cancel_fd)) < 0)
        return error_set(error, r, "lock the folder of %s against other sandboxes; try again", path);
    if ((r = read_whole(lock, &reading)) < 0)
        return error_set(error, r, "read the login in %s; log in again on the host", path);
    if (reading.stamp.is_mount)
        return error_refuse(error, "%s is a mount, so it cannot be replaced; mount its folder instead", path);
    if ((r = make_draft(lock, &reading)) < 0)
        return error_set(error, r, "write %s; %s", path,
                         r == -ENOSPC || r == -EDQUOT ? "free some space there" : "make it and its folder writable");
    return 0;
}

static int write_draft(const struct login_lock *lock, const struct login_reading *reading,
                       const struct login_grant *grant)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf wide = { 0 };
    const struct buf *bytes = reading->is_wide ? &wide : &text;

    login_file_renew(&reading->file, grant, clock_wall_ms(), &text);
    if (reading->is_wide)
        text_encode_utf16(&wide, buf_span(&text), reading->is_big_endian);
    if (text.failed || wide.failed)
        return -ENOMEM;

    int r = lseek(lock->draft_fd, 0, SEEK_SET) < 0 ? -errno : fd_write_all(lock->draft_fd, buf_span(bytes));
    if (r == 0 &&
        (ftruncate(lock->draft_fd, (off_t)buf_len(bytes)) < 0 ||
         fchmod(lock->draft_fd, reading->stamp.mode & 0777) < 0 || (fsync(lock->draft_fd) < 0 && errno != EINVAL)))
        return -errno;
    return r;
}

/* Returns -EAGAIN if the host's tool, which takes no lock, has written the file since it was read, or if the
 * folder's mode has just been changed. */
static int save_once(struct login_lock *lock, const struct login_grant *grant, bool is_last_try)
{
    AUTO(reading_free) struct login_reading reading = { .fd = -1 };
    AUTO_BUF struct buf present = { 0 };
    const char *name = path_base(lock->path);
    struct stamp now;
    int r = read_whole(lock, &reading);

    if (r < 0)
        return r == -ENOENT || r == -ENOKEY ? 0 : r;
    login_file_get(&reading.file, TOKEN_REFRESH, &present);
    if (present.failed || !span_equal(buf_span(&present), grant->spent))
        return buf_status(&present);
    if ((r = write_draft(lock, &reading, grant)) < 0)
        return r;
    if (!is_last_try && stamp_take(lock->folder_fd, name, &now) == 0 && !stamp_equal(&now, &reading.stamp))
        return -EAGAIN;
    keep_folder_open(lock);
    if (renameat(lock->folder_fd, DRAFT_NAME, lock->folder_fd, name) < 0)
        return errno == EACCES ? -EAGAIN : -errno;
    fd_close(&lock->draft_fd);
    return flush_folder(lock->folder_fd);
}

int login_lock_save(struct login_lock *lock, const struct login_grant *grant, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + TORN_MAX_MS;
    int r;

    while ((r = save_once(lock, grant, clock_is_due(deadline_ms))) == -EAGAIN &&
           !clock_is_due(deadline_ms + TORN_MAX_MS))
        continue;
    return r < 0 ? error_set(error, r, "save the new tokens in %s; log in again on the host", lock->path) : 0;
}

void login_lock_release(struct login_lock *lock)
{
    if (lock->draft_fd >= 0)
        unlinkat(lock->folder_fd, DRAFT_NAME, 0);
    fd_close(&lock->draft_fd);
    fd_close(&lock->folder_fd);
}
