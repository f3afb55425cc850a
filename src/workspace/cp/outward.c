#include "workspace/cp/outward.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/git/index.h"
#include "workspace/git/vet.h"
#include "workspace/git/vet_index.h"
#include "workspace/sync/served_file.h"

struct cp_outward {
    struct cp_host_end *end;
    bool is_named; /* the top of the copy is itself what would be held, so all of it is written */
    struct path_list held;

    /* The entry at hand. Nothing here is needed once a folder has been entered. */
    char path[PATH_MAX];
    struct stat host; /* zeroed if there is none */
    struct path_verdict verdict;
};

static void outward_free(struct cp_outward *outward)
{
    path_list_free(&outward->held);
}

/* `dir_fd` is negative below a folder that was not made. */
static int judge_entry(struct cp_outward *outward, const char *below, int dir_fd, const char *name, mode_t mode)
{
    struct stat *host = &outward->host;
    int r = cp_host_end_locate(outward->end, below, outward->path);

    *host = (struct stat){ 0 };
    outward->verdict = (struct path_verdict){ .writing = WRITING_HELD };
    if (r < 0 || dir_fd < 0)
        return r;
    if (fstatat(dir_fd, name, host, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -errno;
    return judge_path(outward->end->judge, outward->path, mode, host->st_mode ? host : NULL, &outward->verdict);
}

static bool is_plain(const struct path_verdict *verdict)
{
    return verdict->writing == WRITING_THROUGH && verdict->reading != READING_HIDDEN;
}

/* Returns 1 if the host's file has something that the guest is not given, and so cannot give back. */
static int read_hosts(const struct cp_outward *outward, const struct tree_arrival *arrival, struct served_file *out)
{
    const struct cp_host_end *end = outward->end;
    AUTO_CLOSE int fd = openat(arrival->dir_fd, arrival->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct path_verdict verdict;

    if (fd < 0)
        return errno == EACCES ? 1 : -errno;

    /* The entry's own verdict is on what arrives, which may be a link. */
    int r = judge_path(end->judge, outward->path, outward->host.st_mode, &outward->host, &verdict);
    if (r < 0 || verdict.reading == READING_REFUSED)
        return r < 0 ? r : 1;
    *out = (struct served_file){ end->judge, end->values, outward->path, fd };
    if ((r = served_file_open(out, verdict)) < 0 || (r = served_file_search(out)) < 0)
        return r;

    bool is_kept = out->is_stand_in || end->task.lacks_values;
    return (is_kept || !is_plain(&outward->verdict)) && (r = served_file_load(out)) < 0 ? r : is_kept;
}

/* Takes a file's data off the stream. Of a file past `max`, `out` has a little more than that. */
static int take_data(struct tree_stream *stream, size_t max, struct buf *out)
{
    struct tree_record record;
    int r;

    while ((r = tree_record_get(stream, &record)) == 0 && record.kind == TREE_DATA)
        if (buf_len(out) <= max)
            buf_add(out, record.bytes);
    return r < 0 ? r : record.kind != TREE_END || record.bytes.len ? -EPROTO : buf_status(out);
}

/* Gives a new repository what is harmless in its config, so that git can use it. Returns 1 if that is all of it. */
static int write_vetted(struct cp_outward *outward, const struct tree_arrival *arrival, struct span content)
{
    const struct vet_change change = { outward->path, SPAN(""), SPAN(""), content, .is_guests = true };
    AUTO_BUF struct buf admitted = { 0 };
    int r = vet_admit(&outward->end->rules, &change, &admitted);

    if (r <= 0 || (r = file_replace(arrival->dir_fd, arrival->name, buf_span(&admitted), arrival->head.mode)) < 0)
        return r;
    judge_note_change(outward->end->judge, outward->path);
    return vet_is_same(outward->path, buf_span(&admitted), content);
}

/* A file that comes back as the guest was given it is not worth a word. */
static int hold_file(struct cp_outward *outward, struct tree_stream *stream, const struct tree_arrival *arrival,
                     const struct served_file *hosts)
{
    AUTO_BUF struct buf content = { 0 };
    int r = take_data(stream, STAND_IN_MAX_BYTES, &content);

    if (r == 0 && hosts->is_in_memory)
        r = span_equal(buf_span(&content), buf_span(&hosts->stand_in.content));
    else if (r == 0 && !outward->host.st_mode && outward->verdict.writing == WRITING_VETTED &&
             !vet_is_lock(outward->path) && buf_len(&content) <= STAND_IN_MAX_BYTES)
        r = write_vetted(outward, arrival, buf_span(&content));
    return r ? MIN(r, 0) : cp_host_end_mention(outward->end, &outward->held, outward->path);
}

static int write_index(struct cp_outward *outward, struct tree_stream *stream, const struct tree_arrival *arrival)
{
    AUTO_BUF struct buf content = { 0 };
    char dir[PATH_MAX];
    int r = take_data(stream, GIT_INDEX_MAX_BYTES, &content);

    if (r < 0)
        return r;
    if (buf_len(&content) > GIT_INDEX_MAX_BYTES || !path_parent(dir, outward->path) ||
        !vet_index_is_harmless(dir, buf_span(&content)))
        return cp_host_end_mention(outward->end, &outward->held, outward->path);
    if ((r = file_replace(arrival->dir_fd, arrival->name, buf_span(&content), arrival->head.mode)) < 0)
        return r;
    /* Git compares this time with those of its files. */
    utimensat(arrival->dir_fd, arrival->name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, arrival->head.modified },
              AT_SYMLINK_NOFOLLOW);
    return 0;
}

/* Not inlined, or each level of folders would hold a served file on the stack. */
static __attribute__((noinline)) int admit_file(struct cp_outward *outward, struct tree_stream *stream,
                                                const struct tree_arrival *arrival)
{
    AUTO_SERVED_FILE struct served_file hosts = { 0 };
    int r = S_ISREG(outward->host.st_mode) ? read_hosts(outward, arrival, &hosts) : 0;

    if (r < 0 || (r == 0 && is_plain(&outward->verdict)))
        return r < 0 ? r : outward->verdict.is_index ? write_index(outward, stream, arrival) : 1;
    if (arrival->head.kind == TREE_LINK)
        return cp_host_end_mention(outward->end, &outward->held, outward->path);
    return hold_file(outward, stream, arrival, &hosts);
}

static int admit(void *context, struct tree_stream *stream, const struct tree_arrival *arrival)
{
    struct cp_outward *outward = context;
    enum tree_kind kind = arrival->head.kind;
    mode_t type = kind == TREE_FOLDER ? S_IFDIR : kind == TREE_LINK ? S_IFLNK : S_IFREG;
    int r = outward->is_named ? 1
                              : judge_entry(outward, buf_string(&stream->path), arrival->dir_fd, arrival->name,
                                            type | arrival->head.mode);

    if (r)
        return r;
    if (arrival->depth == 0) {
        outward->is_named = kind != TREE_FOLDER || !is_plain(&outward->verdict);
        return 1;
    }
    if (kind != TREE_FOLDER)
        return admit_file(outward, stream, arrival);
    /* Entering a folder that is there changes nothing in itself. */
    if (is_plain(&outward->verdict) || S_ISDIR(outward->host.st_mode))
        return 1;

    size_t count = outward->held.count;
    if ((r = tree_receive_entries(stream, arrival, -1)) < 0 || outward->held.count > count ||
        (r = cp_host_end_locate(outward->end, buf_string(&stream->path), outward->path)) < 0)
        return r;
    return cp_host_end_mention(outward->end, &outward->held, outward->path);
}

/* Later entries may have made the file's folder a repository. */
static int confirm(void *context, const char *below, int dir_fd, const char *name)
{
    struct cp_outward *outward = context;
    int r = outward->is_named ? 0 : judge_entry(outward, below, dir_fd, name, S_IFREG);

    if (r < 0 || outward->is_named || is_plain(&outward->verdict))
        return r < 0 ? r : 1;
    return cp_host_end_mention(outward->end, &outward->held, outward->path);
}

static void note_written(void *context, const char *below)
{
    struct cp_outward *outward = context;

    if (cp_host_end_locate(outward->end, below, outward->path) == 0)
        judge_note_change(outward->end->judge, outward->path);
}

int cp_outward(struct cp_host_end *end, struct error *error)
{
    AUTO(outward_free) struct cp_outward outward = { end };
    const struct cp_gate gate = { admit, confirm, note_written, &outward };
    int r = cp_receive(&end->io, end->task.path, true, end->task.name, &gate, error);

    if (outward.held.count)
        strv_printf(&end->result.warnings, "not written, as the host would obey them or %s: %s; to copy one, name it%s",
                    end->task.lacks_values ? "they may have a secret's value" : "lose their credentials",
                    path_list_end(&outward.held), end->task.lacks_values ? ", or start the sandbox first" : "");
    return r;
}
