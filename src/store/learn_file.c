#include "store/learn_file.h"

#include "base/fd.h"
#include "base/tree.h"
#include "spec/config.h"
#include "spec/config_edit.h"
#include "store/folder.h"
#include "store/guest_writable.h"
#include "store/output.h"
#include "store/trust.h"

#include <linux/limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#define COMMENT "Added by --learn. The command chose its hosts itself: read them."
#define ACL_ATTRIBUTE "system.posix_acl_access"
#define TEMP_PREFIX ".hushbox-learn-"

struct learn_file {
    char real[PATH_MAX];
    int folder_fd, fd;
    struct buf bytes;
};

#define LEARN_FILE_INIT ((struct learn_file){ .folder_fd = -1, .fd = -1 })

static void learn_file_free(struct learn_file *file)
{
    fd_close(&file->folder_fd);
    fd_close(&file->fd);
    buf_free(&file->bytes);
}

/* A stream, such as a pipe or /dev/stdout, has no name to replace, and is only written to. */
static bool is_stream(const char *path, int fd)
{
    struct stat status;

    return path_is_special(path) || (fstat(fd, &status) == 0 && !S_ISREG(status.st_mode));
}

static int check_way(const struct spec *spec, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    int r = guest_writable_open(spec, &shares, error);

    if (r == 0 && guest_writable_link(&shares, spec_get(spec, OPTION_LEARN)))
        return guest_writable_refuse(&shares, error, "name the real file", "--learn leads through a link");
    return r;
}

/* Opens the file by its name again, as the user may have saved it anew during the run, or removed it. */
static int load(const struct spec *spec, struct learn_file *file, struct error *error)
{
    char folder[PATH_MAX];
    int r = path_walk(spec_get(spec, OPTION_LEARN), file->real, NULL, NULL);

    if (r < 0 && r != -ENOENT)
        return error_set(error, r, "find it");
    if ((r = check_way(spec, error)) < 0)
        return r;
    path_parent(folder, file->real);
    if ((r = file->folder_fd = tree_open_real(folder, O_RDONLY | O_DIRECTORY)) < 0 ||
        faccessat(file->folder_fd, ".", W_OK, 0) < 0)
        return error_set(error, r < 0 ? r : -errno, "write in %s", folder);
    r = file->fd = tree_open(file->folder_fd, path_base(file->real), O_RDONLY | O_CREAT | O_NONBLOCK | O_NOCTTY);
    if (r < 0 || (r = fd_read_all(file->fd, &file->bytes, CONFIG_MAX_BYTES)) < 0)
        return error_set(error, r, "read it");
    return 0;
}

static int merge(const struct spec *spec, struct span bytes, const struct strv *learned, const char *comment,
                 struct buf *out, struct error *error)
{
    struct strv additions[OPTION_COUNT] = { 0 };
    AUTO_STRV struct strv allowed = { 0 };

    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (option_is_learned(id) && (option_table[id].argument || spec_is_on(spec, id)))
            additions[id] = spec->options[id];
    if (strv_add_all(&allowed, &spec->options[OPTION_ALLOW]) < 0 || strv_add_all(&allowed, learned) < 0)
        return error_memory(error);
    additions[OPTION_ALLOW] = allowed;
    return config_edit_add(bytes, &spec->caller, additions, comment, out, error);
}

static int trust_new_file(const struct spec *spec, struct error *error)
{
    AUTO_TRUST struct trust trust = { 0 };
    int r = trust_judge(spec, spec_get(spec, OPTION_LEARN), SPAN(""), &trust, error);

    return r < 0 ? r : trust_record(spec, &trust, SPAN(""), TRUST_GRANTED, error);
}

int learn_file_open(const struct spec *spec, int *fd, struct error *error)
{
    const struct strv sample = { (char *[]){ "learned.invalid", NULL }, 1 };
    const char *path = spec_get(spec, OPTION_LEARN);
    AUTO(learn_file_free) struct learn_file file = LEARN_FILE_INIT;
    AUTO_BUF struct buf trial = { 0 };
    bool is_new = path && access(path, F_OK) < 0 && errno == ENOENT;
    int r;

    *fd = -1;
    if (!path)
        return 0;
    if ((r = check_way(spec, error)) < 0 || (r = output_open(spec, OPTION_LEARN, fd, error)) < 0 ||
        is_stream(path, *fd))
        return r;
    if ((r = load(spec, &file, error)) < 0 ||
        (r = merge(spec, buf_span(&file.bytes), &sample, COMMENT, &trial, error)) < 0) {
        fd_close(fd);
        return error_wrap(error, r, "--learn adds to its file, so mend %s or name another", path);
    }
    /* A failure does no harm: the new file then merely counts as unseen. */
    if (is_new)
        trust_new_file(spec, NULL);
    return 0;
}

static int copy_rights(int from_fd, int to_fd)
{
    char acl[XATTR_SIZE_MAX];
    struct stat status;

    if (fstat(from_fd, &status) < 0)
        return -errno;
    /* Only root can give a file away, but its group may be one of ours. */
    if (fchown(to_fd, status.st_uid, status.st_gid) < 0 && fchown(to_fd, (uid_t)-1, status.st_gid) < 0 &&
        errno_is_scarcity(errno))
        return -errno;

    ssize_t len = fgetxattr(from_fd, ACL_ATTRIBUTE, acl, sizeof(acl));
    if (fchmod(to_fd, status.st_mode & 0777) < 0 ||
        (len > 0 && fsetxattr(to_fd, ACL_ATTRIBUTE, acl, (size_t)len, 0) < 0))
        return -errno;
    return 0;
}

static int replace(const struct learn_file *file, struct span bytes)
{
    char temp_name[sizeof(TEMP_PREFIX) + FOLDER_NAME_BYTES] = TEMP_PREFIX;
    int r = folder_choose_name(temp_name + strlen(TEMP_PREFIX));

    if (r < 0)
        return r;

    AUTO_CLOSE int fd = openat(file->folder_fd, temp_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    if ((r = fd_write_all(fd, bytes)) == 0 && (r = copy_rights(file->fd, fd)) == 0 && fsync(fd) < 0)
        r = -errno;
    return file_end_draft(file->folder_fd, temp_name, path_base(file->real), r);
}

int learn_file_write(const struct spec *spec, int fd, const struct strv *learned, struct span heading,
                     struct error *error)
{
    const char *path = spec_get(spec, OPTION_LEARN);
    AUTO(learn_file_free) struct learn_file file = LEARN_FILE_INIT;
    AUTO_TRUST struct trust trust = { 0 };
    AUTO_BUF struct buf merged = { 0 };
    int r = is_stream(path, fd) ? 0 : load(spec, &file, error);
    struct span before = buf_span(&file.bytes);

    if (r < 0 ||
        (r = merge(spec, before.len ? before : heading, learned, before.len ? COMMENT : NULL, &merged, error)) < 0)
        return r;
    if (file.fd < 0)
        return (r = fd_write_all(fd, buf_span(&merged))) < 0 ? error_set(error, r, "write to it") : 0;
    if (span_equal(buf_span(&merged), before))
        return 0;
    if ((r = trust_judge(spec, path, before, &trust, error)) < 0)
        return r;
    if ((r = replace(&file, buf_span(&merged))) < 0)
        return error_set(error, r, "replace it");
    /* A kill between the replacing and this record leaves a file that counts as changed, which is the safe side. */
    if (trust.level == TRUST_SEEN || trust.level == TRUST_GRANTED)
        return trust_record(spec, &trust, buf_span(&merged), trust.level, error);
    return 0;
}
