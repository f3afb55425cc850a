#include "workspace/cp/inward.h"

#include "base/fd.h"
#include "base/tree.h"
#include "workspace/sync/served_file.h"

struct cp_inward {
    struct cp_host_end *end;
    struct path_list stand_ins, refused;
    bool is_all_refused;
};

/* An entry that is about to be sent. It is on the heap, as one is live for each level of folders. */
struct cp_parcel {
    char path[PATH_MAX];
    char name[PATH_MAX]; /* masked */
    struct path_verdict verdict;
};

static void inward_free(struct cp_inward *inward)
{
    path_list_free(&inward->stand_ins);
    path_list_free(&inward->refused);
}

static int send_file(struct cp_inward *inward, struct tree_stream *stream, const struct cp_parcel *parcel, int fd)
{
    const struct cp_host_end *end = inward->end;
    AUTO_SERVED_FILE struct served_file file = { end->judge, end->values, parcel->path, fd };
    int r = served_file_open(&file, parcel->verdict);

    if (r == 0)
        r = served_file_send(&file, stream, parcel->name);
    return r == 0 && file.is_stand_in ? cp_host_end_mention(end, &inward->stand_ins, parcel->path) : r;
}

/* Not inlined, or each level of folders would hold room for a link's target on the stack. */
static __attribute__((noinline)) int send_link(const struct cp_host_end *end, struct tree_stream *stream,
                                               const char *name, const struct stat *status, int fd)
{
    char target[PATH_MAX], masked[PATH_MAX];
    AUTO_BUF struct buf bytes = { 0 };
    ssize_t len = readlinkat(fd, "", target, sizeof(target));
    int r = len < 0 ? -errno : cp_host_end_mask(end, span_make(target, (size_t)len), masked);

    if (r < 0)
        return r;
    buf_add(&bytes, span_make(name, strlen(name) + 1));
    buf_add_string(&bytes, masked);
    return bytes.failed ? -ENOMEM
                        : tree_record_put(stream, &(struct tree_record){ TREE_LINK, status->st_mode, status->st_mtim,
                                                                         buf_span(&bytes) });
}

static int send_folder(struct cp_inward *inward, struct tree_stream *stream, const struct walk_entry *entry,
                       const struct cp_parcel *parcel, const struct stat *status, int fd)
{
    int r = tree_send_head(stream, TREE_FOLDER, parcel->name, status);

    if (r == 0)
        r = parcel->verdict.reading == READING_HIDDEN
                ? cp_host_end_mention(inward->end, &inward->stand_ins, parcel->path)
                : walk_into(entry, fd, -1, NULL);
    return r < 0 ? r : tree_send_end(stream);
}

/* What is judged is what was opened, as another guest may be changing the folder. */
static int send_judged(void *context, struct tree_stream *stream, const struct walk_entry *entry,
                       const struct stat *listed)
{
    struct cp_inward *inward = context;
    const struct cp_host_end *end = inward->end;
    int flags = S_ISLNK(listed->st_mode) ? O_PATH : S_ISDIR(listed->st_mode) ? O_DIRECTORY : O_NONBLOCK | O_NOCTTY;
    AUTO_FREE struct cp_parcel *parcel = malloc(sizeof(*parcel));
    AUTO_CLOSE int fd = openat(entry->folder->fd, entry->name, flags | O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    int r;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!parcel || (status.st_mode & S_IFMT) != (listed->st_mode & S_IFMT))
        return parcel ? -ESTALE : -ENOMEM;
    if ((r = cp_host_end_locate(end, buf_string(&entry->folder->walk->path), parcel->path)) < 0 ||
        (r = cp_host_end_mask(end, span_of(entry->name), parcel->name)) < 0 ||
        (r = judge_path(end->judge, parcel->path, status.st_mode, &status, &parcel->verdict)) < 0)
        return r;
    if (S_ISLNK(status.st_mode))
        return send_link(end, stream, parcel->name, &status, fd);
    if (S_ISDIR(status.st_mode))
        return send_folder(inward, stream, entry, parcel, &status, fd);
    if (parcel->verdict.reading != READING_REFUSED)
        return send_file(inward, stream, parcel, fd);
    inward->is_all_refused = !entry->listed;
    return inward->is_all_refused ? -EACCES : cp_host_end_mention(end, &inward->refused, parcel->path);
}

int cp_inward(struct cp_host_end *end, struct error *error)
{
    AUTO(inward_free) struct cp_inward inward = { end };
    const char *path = end->task.path;
    char folder[PATH_MAX];

    if (!span_copy(span_of(path), folder, sizeof(folder)))
        return error_set(error, -ENAMETOOLONG, "read %s", path);

    const char *name = path_up(folder) ? path_base(path) : ".";
    AUTO_CLOSE int folder_fd = tree_open_real(folder, O_PATH | O_DIRECTORY);
    if (folder_fd < 0)
        return error_set(error, folder_fd, "read %s", path);

    int r = cp_send(&end->io, folder_fd, name, &(struct cp_filter){ send_judged, &inward }, error);
    if (inward.is_all_refused)
        return error_refuse(error,
                            "%s has credentials, and a tool would act wrongly on a stand-in; to copy it, make the "
                            "sandbox with --show for it",
                            path);
    if (inward.stand_ins.count)
        strv_printf(&end->result.notices, "copied without their credentials: %s; see --show",
                    path_list_end(&inward.stand_ins));
    if (inward.refused.count)
        strv_printf(&end->result.warnings,
                    "left out %s, as a tool would act wrongly on a stand-in for its credentials; see --show",
                    path_list_end(&inward.refused));
    return r;
}
