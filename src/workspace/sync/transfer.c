#include "workspace/sync/transfer.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/tree_stream.h"

#include <stdio.h>
#include <sys/sendfile.h>

/* Past this size the drafts are put in place, as the old files take room until then. */
#define INBOX_MAX_DRAFT_BYTES (64 * MIB)

struct tree_stream sync_tree_stream(struct frame_io *io)
{
    return (struct tree_stream){ io, SYNC_FRAME_TREE, .survives_file_errors = true, .mode_mask = 0777 };
}

int sync_send_folder(struct frame_io *io, uint32_t mode)
{
    AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(io);

    sync_status_put(io, 0, &(struct stamp){ .mode = mode });

    int r = tree_send_head(&stream, TREE_FOLDER, "", &(struct stat){ .st_mode = mode });
    return r < 0 ? r : tree_send_end(&stream);
}

static int send_at(struct frame_io *io, int root_fd, const char *path, bool is_link, struct flush *flush)
{
    AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(io);
    AUTO_CLOSE int fd = is_link ? -ELOOP : tree_open(root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stamp stamp = { 0 };
    struct stat status;

    is_link = fd == -ELOOP;
    if (is_link)
        fd = tree_open(root_fd, path, O_PATH);

    /* A stamp's time serves only to be compared, and may have wrapped around, so the time to send is fstat()'s. */
    int r = -(fd < 0 ? fd : fstat(fd, &status) < 0 ? -errno : stamp_take(fd, "", &stamp));
    if (r == 0 && (stamp.mode & S_IFMT) != (is_link ? S_IFLNK : S_IFREG))
        r = ESTALE;
    sync_status_put(io, r, r ? NULL : &stamp);
    if (r)
        return r;

    /* If the file grows past this size meanwhile, its next stamp shows that it has changed. */
    status.st_mode = stamp.mode;
    status.st_size = (off_t)stamp.size;
    if ((r = tree_send_opened(&stream, "", &status, fd)) == 0 && !is_link)
        flush_add(flush, fd);
    return r;
}

int sync_send_file(struct frame_io *io, int root_fd, const char *path, struct flush *flush)
{
    return send_at(io, root_fd, path, false, flush);
}

int sync_send_link(struct frame_io *io, int root_fd, const char *path)
{
    return send_at(io, root_fd, path, true, NULL);
}

static int open_parent(int root_fd, const char *path)
{
    return !path[0] || span_among(span_of(path_base(path)), ". ..") ? -EINVAL : tree_open_parent(root_fd, path);
}

struct draft_name {
    char text[sizeof(SYNC_INBOX_DRAFT_PREFIX) + 20];
};

static struct draft_name draft_of(const struct sync_inbox *inbox, const struct sync_inbox_item *item)
{
    struct draft_name name;

    snprintf(name.text, sizeof(name.text), SYNC_INBOX_DRAFT_PREFIX "%zu", (size_t)(item - inbox->items));
    return name;
}

/* Copies the draft over the file. False if that is to be replaced after all. */
static bool rewrite(int dir_fd, const char *draft, const char *name)
{
    AUTO_CLOSE int from_fd = tree_open(dir_fd, draft, O_RDONLY);
    AUTO_CLOSE int to_fd = from_fd < 0 ? -1 : tree_open(dir_fd, name, O_WRONLY | O_NONBLOCK | O_TRUNC);
    struct stat status;
    ssize_t n;

    if (!S_ISREG(fd_type(to_fd)) || fstat(from_fd, &status) < 0)
        return false;
    while ((n = sendfile(to_fd, from_fd, NULL, INBOX_MAX_DRAFT_BYTES)) > 0)
        continue;
    return n == 0 && fchmod(to_fd, status.st_mode & 0777) == 0 &&
           futimens(to_fd, (struct timespec[]){ status.st_atim, status.st_mtim }) == 0 &&
           unlinkat(dir_fd, draft, 0) == 0;
}

static int put_draft(const struct sync_inbox *inbox, int dir_fd, const char *draft, const char *name)
{
    if (inbox->rewrites && rewrite(dir_fd, draft, name))
        return 0;

    int r = renameat(dir_fd, draft, dir_fd, name) < 0 ? -errno : 0;

    if (r == -EISDIR && (r = tree_remove(dir_fd, name)) == 0 && renameat(dir_fd, draft, dir_fd, name) < 0)
        return -errno;
    return r;
}

static void note_changed_folder(struct sync_inbox *inbox, int dir_fd)
{
    if (!inbox->is_scratch)
        flush_add_folder(&inbox->flush, dir_fd);
}

static int stamp_written(struct sync_inbox_item *item, int dir_fd)
{
    int r = stamp_take(dir_fd, path_base(item->path), &item->written);

    return r == 0 && !item->written.mode ? -ENOENT : r;
}

/* Puts the item's draft in place or, after a `failure`, removes it. */
static void end_draft(struct sync_inbox *inbox, struct sync_inbox_item *item, int failure)
{
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, item->path);
    struct draft_name draft = draft_of(inbox, item);
    const char *name = path_base(item->path);
    int r = failure < 0 ? failure : dir_fd < 0 ? dir_fd : put_draft(inbox, dir_fd, draft.text, name);

    if (r == 0)
        note_changed_folder(inbox, dir_fd);
    else if (dir_fd >= 0)
        unlinkat(dir_fd, draft.text, 0);
    item->code = -(r < 0 ? r : stamp_written(item, dir_fd));
    item->is_draft = false;
}

void sync_inbox_place(struct sync_inbox *inbox)
{
    int r = flush_wait(&inbox->flush);

    for (size_t i = inbox->placed_count; i < inbox->count; i++)
        if (inbox->items[i].is_draft)
            end_draft(inbox, &inbox->items[i], r);
    r = flush_wait(&inbox->flush);
    for (; inbox->placed_count < inbox->count; inbox->placed_count++)
        if (inbox->items[inbox->placed_count].code == 0)
            inbox->items[inbox->placed_count].code = -r;
    inbox->draft_bytes = 0;
}

void sync_inbox_clear(struct sync_inbox *inbox)
{
    for (size_t i = 0; i < inbox->count; i++) {
        if (inbox->items[i].is_draft)
            end_draft(inbox, &inbox->items[i], -ECANCELED);
        free(inbox->items[i].path);
    }
    free(TAKE(inbox->items));
    flush_free(&inbox->flush);
    inbox->count = inbox->placed_count = inbox->draft_bytes = 0;
}

static struct sync_inbox_item *add_item(struct sync_inbox *inbox, const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    struct sync_inbox_item *item = copy ? APPEND(inbox->items, inbox->count) : NULL;

    if (item)
        item->path = TAKE(copy);
    return item;
}

int sync_inbox_remove(struct sync_inbox *inbox, const char *path)
{
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, path);
    struct sync_inbox_item *item = add_item(inbox, path);

    if (!item)
        return -ENOMEM;
    if ((item->code = -(dir_fd < 0 ? dir_fd : tree_remove(dir_fd, path_base(path)))) == 0)
        note_changed_folder(inbox, dir_fd);
    return 0;
}

/* The context of the tree stream while one item arrives. */
struct sync_arrival {
    struct sync_inbox *inbox;
    struct sync_inbox_item *item;
    uint64_t max_bytes;
};

/* The write_ functions return as sync_receive_file() does. A negative `dir_fd` is the errno of opening the parent. */
static int write_folder(struct tree_stream *stream, const struct tree_arrival *folder)
{
    const struct sync_arrival *arrival = stream->context;
    int dir_fd = folder->dir_fd;

    /* What is in the folder comes in requests of its own. */
    stream->kinds = 0;

    int r = tree_receive_entries(stream, folder, -1);
    if (r < 0 || dir_fd < 0)
        return r < 0 ? r : -dir_fd;
    note_changed_folder(arrival->inbox, dir_fd);
    if (unlinkat(dir_fd, folder->name, 0) < 0 && errno != ENOENT && errno != EISDIR)
        return errno;

    AUTO_CLOSE int fd =
        mkdirat(dir_fd, folder->name, 0700) < 0 && errno != EEXIST ? -errno : tree_open_folder(dir_fd, folder->name);
    return fd < 0 ? -fd : fchmod(fd, folder->head.mode | S_IRWXU) < 0 ? errno : -stamp_written(arrival->item, dir_fd);
}

/* The file's data is read even after a `failure`, so that the conversation stays in step. */
static int write_file(struct tree_stream *stream, const struct tree_arrival *file, const char *draft, int failure)
{
    const struct sync_arrival *arrival = stream->context;
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, file->head.modified };
    AUTO_CLOSE int fd = -1;

    if (!failure && (fd = openat(file->dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        failure = errno;

    int r = tree_receive_data(stream, fd, arrival->max_bytes);
    if (r || failure)
        return r ? r : failure;
    if (!times[1].tv_sec && !times[1].tv_nsec)
        times[1].tv_nsec = UTIME_OMIT;
    if (fchmod(fd, file->head.mode | S_IRUSR) < 0 || futimens(fd, times) < 0)
        return errno;
    if (!arrival->inbox->is_scratch)
        flush_add(&arrival->inbox->flush, fd);
    return 0;
}

static int write_entry(struct tree_stream *stream, const struct tree_arrival *entry)
{
    const struct sync_arrival *arrival = stream->context;
    struct draft_name draft = draft_of(arrival->inbox, arrival->item);

    if (entry->head.kind == TREE_FOLDER)
        return write_folder(stream, entry);

    int r = -(entry->dir_fd < 0 ? entry->dir_fd : tree_remove(entry->dir_fd, draft.text));
    if (entry->head.kind == TREE_FILE)
        r = write_file(stream, entry, draft.text, r);
    else if (r == 0 && symlinkat(entry->target, entry->dir_fd, draft.text) < 0)
        r = errno;
    arrival->item->is_draft = r == 0;
    if (r && entry->dir_fd >= 0)
        unlinkat(entry->dir_fd, draft.text, 0);
    return r;
}

static int receive_item(struct frame_io *io, struct sync_inbox *inbox, struct sync_inbox_item *item,
                        const struct stamp *sent)
{
    struct sync_arrival arrival = { inbox, item, sent->size };
    AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(io);
    AUTO_CLOSE int dir_fd = open_parent(inbox->root_fd, item->path);
    struct tree_record head;
    int r = stamp_is_copyable(sent) ? tree_record_get(&stream, &head) : -EPROTO;

    stream.write = write_entry;
    stream.context = &arrival;
    /* Callers go by the stamp, so the entry must be of the type that the stamp says. */
    stream.kinds = TREE_KIND_BIT(S_ISDIR(sent->mode) ? TREE_FOLDER : S_ISLNK(sent->mode) ? TREE_LINK : TREE_FILE);
    return r < 0 ? r : tree_receive_as(&stream, &head, dir_fd, path_base(item->path));
}

int sync_receive_file(struct frame_io *io, struct sync_inbox *inbox, const char *path, struct stamp *sent)
{
    int code, r = sync_status_get(io, &code, sent);
    struct sync_inbox_item *item = r < 0 ? NULL : add_item(inbox, path);

    if (!item)
        return r < 0 ? r : -ENOMEM;
    r = code ? code : receive_item(io, inbox, item, sent);
    item->code = abs(r);
    if (r == 0 && (inbox->draft_bytes += sent->size) >= INBOX_MAX_DRAFT_BYTES)
        sync_inbox_place(inbox);
    return r;
}
