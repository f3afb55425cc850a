#include "store/output.h"

#include "base/fd.h"
#include "base/json_writer.h"
#include "base/tree.h"
#include "store/guest_writable.h"
#include "store/state.h"

#include <poll.h>
#include <sys/file.h>

/* A pipe that nobody reads must not keep hushbox from ending. */
#define PIPE_STALL_MAX_MS 2000
/* The record of audit files, in the state folder: their paths, each ended by a NUL, the oldest first. */
#define PLACES_FOLDER "audits"
#define PLACES_FILE "paths"
#define MAX_PLACES 256

static bool within_real(const char *path, const char *folder)
{
    char real[PATH_MAX];

    return folder[0] == '/' && realpath(folder, real) && path_within(path, real);
}

bool output_guest_writes(const struct spec *spec, const char *path)
{
    for (size_t i = 0; i < spec->mount_count; i++)
        if (!spec->mounts[i].read_only && within_real(path, spec->mounts[i].source))
            return true;
    return within_real(path, spec->workspace);
}

struct output_way {
    const struct spec *spec;
    bool is_exposed; /* a guest can change where the path leads */
};

static int refuse_planted_link(void *context, const char *component, const struct stat *status)
{
    struct output_way *way = context;

    if (!output_guest_writes(way->spec, component))
        return 0;
    way->is_exposed = true;
    return S_ISLNK(status->st_mode) ? -EXDEV : 0;
}

static int refuse_earlier_link(void *shares, const char *component, const struct stat *status)
{
    char folder[PATH_MAX];

    return S_ISLNK(status->st_mode) && path_parent(folder, component) && guest_writable_path(shares, folder) ? -EXDEV
                                                                                                             : 0;
}

/*
 * Resolves `path`, and refuses a link in this run's shares, or in a folder that another sandbox or an earlier run could
 * write. Without a state folder, only this run's folders are known.
 */
static int walk_among_all_shares(struct output_way *way, const char *path, char *out)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    int r = 0;

    /* After a failure, every link counts as a guest's. */
    shares.failure = guest_writable_open(way->spec, &shares, NULL);
    if ((shares.record_fd >= 0 || shares.failure) && !path_is_special(path) && guest_writable_path(&shares, path)) {
        way->is_exposed = true;
        r = path_walk(path, out, refuse_earlier_link, &shares);
    }
    return r < 0 && r != -ENOENT ? r : path_walk(path, out, refuse_planted_link, way);
}

int output_resolve(const struct spec *spec, const char *path, char *out)
{
    return walk_among_all_shares(&(struct output_way){ spec }, path, out);
}

int output_open_resolved(const struct spec *spec, const char *path, int flags)
{
    char real[PATH_MAX];
    int r = path_walk(path, real, refuse_planted_link, &(struct output_way){ spec });

    return r < 0 ? r : tree_open_real(real, flags);
}

int output_open(const struct spec *spec, enum option_id id, int *fd, struct error *error)
{
    const char *path = spec_get(spec, id), *option = option_table[id].name;
    /* O_NONBLOCK, since a guest may have left a FIFO at the path. */
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    struct output_way way = { spec };
    char real[PATH_MAX];

    *fd = -1;
    if (!path)
        return 0;

    int r = walk_among_all_shares(&way, path, real);
    if (r == -EXDEV)
        return error_refuse(error,
                            "--%s leads through the link %s, which a guest may have made; remove the link, or "
                            "name the real file",
                            option, real);
    /* Only the kernel can follow the likes of /dev/stdout. */
    if (!way.is_exposed && (r = open(path, flags, 0666)) < 0)
        r = -errno;
    if (way.is_exposed && (r == 0 || r == -ENOENT))
        r = tree_open_real(real, flags);

    AUTO_CLOSE int opened_fd = r;
    if (r < 0 || fcntl(opened_fd, F_SETFL, O_APPEND) < 0)
        return error_set(error, r < 0 ? r : -errno, "write --%s %s; name a file in a folder that you can write", option,
                         path);
    *fd = fd_take(&opened_fd);
    return 0;
}

static bool await_room(int fd)
{
    int ready;

    while ((ready = fd_poll(fd, POLLOUT, PIPE_STALL_MAX_MS)) < 0 && errno == EINTR)
        continue;
    return ready != 0;
}

int output_replace(int fd, struct span content)
{
    struct stat status;
    int r = 0;

    if (fstat(fd, &status) < 0 || (S_ISREG(status.st_mode) && ftruncate(fd, 0) < 0))
        return -errno;
    if (S_ISREG(status.st_mode))
        return fd_write_all(fd, content);
    /* A pipe that polls as writable has room for PIPE_BUF bytes. */
    for (; content.len && r == 0; content = span_skip(content, PIPE_BUF))
        r = await_room(fd) ? fd_write_all(fd, span_head(content, PIPE_BUF)) : -ETIMEDOUT;
    return r;
}

const char *output_reason_name(enum hushbox_reason reason)
{
    static const char *const names[] = {
        [HUSHBOX_REASON_EXITED] = "exited", [HUSHBOX_REASON_SIGNAL] = "signal",   [HUSHBOX_REASON_TIMEOUT] = "timeout",
        [HUSHBOX_REASON_MEMORY] = "memory", [HUSHBOX_REASON_REFUSED] = "refused",
    };

    return (size_t)reason < COUNT(names) ? names[reason] : "unknown";
}

int output_write_status(int fd, int exit_code, enum hushbox_reason reason)
{
    AUTO_BUF struct buf text = { 0 };
    struct json_writer json = { &text };

    json_begin_object(&json, NULL);
    json_add_int(&json, "exit_code", exit_code);
    json_add_string(&json, "reason", output_reason_name(reason));
    json_end(&json);
    return text.failed ? -ENOMEM : output_replace(fd, buf_span(&text));
}

int output_list_audit_files(const struct spec *spec, struct strv *out)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];

    if (state_folder(spec, PLACES_FOLDER "/" PLACES_FILE, false, path, NULL) < 0)
        return 0;

    int r = file_read(AT_FDCWD, path, &text, (size_t)MAX_PLACES * PATH_MAX);
    FOR_EACH_PART (place, buf_span(&text), '\0')
        if (span_starts(place, "/"))
            strv_add(out, place);
    return out->failed ? -ENOMEM : errno_is_scarcity(-r) || r == -EIO ? r : 0;
}

static bool has_folder(const char *path)
{
    char folder[PATH_MAX];

    return path_parent(folder, path) && (access(folder, F_OK) == 0 || errno != ENOENT);
}

int output_record_audit_file(const struct spec *spec, const char *path)
{
    AUTO_STRV struct strv places = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char folder[PATH_MAX];
    int r = state_folder(spec, PLACES_FOLDER, true, folder, NULL);

    if (r < 0)
        return r;

    AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 || flock(folder_fd, LOCK_EX) < 0)
        return -errno;
    if ((r = output_list_audit_files(spec, &places)) < 0 || strv_has(&places, path))
        return r;
    for (size_t i = places.count - MIN(places.count, MAX_PLACES - 1); i < places.count; i++)
        if (has_folder(places.items[i]))
            buf_add(&text, span_make(places.items[i], strlen(places.items[i]) + 1));
    buf_add(&text, span_make(path, strlen(path) + 1));
    return text.failed ? -ENOMEM : file_replace(folder_fd, PLACES_FILE, buf_span(&text), 0600);
}
