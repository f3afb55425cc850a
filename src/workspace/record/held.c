#include "workspace/record/held.h"

#include "base/tree.h"
#include "store/folder.h"
#include "store/held_folders.h"

#define NOTES_NAME "notes"
#define RULES_NAME "rules"
#define RULES_MAX_BYTES (64 * MIB)
#define RECENT_NOTES 64

struct held {
    int record_fd;
    char *folder;
    int fd, tree_fd, notes_fd; /* negative until they are needed */
    /* By the hash of a path, the hash of its last note, so that reading a stand-in again adds none. */
    uint64_t recent[RECENT_NOTES];
};

int held_open(int record_fd, const char *folder, struct held **out)
{
    AUTO_FREE char *copy = strdup(folder);

    if (!copy || !(*out = malloc(sizeof(**out))))
        return -ENOMEM;
    **out = (struct held){ record_fd, TAKE(copy), -1, -1, -1 };
    return 0;
}

void held_close(struct held *held)
{
    if (!held)
        return;
    fd_close(&held->notes_fd);
    fd_close(&held->tree_fd);
    fd_close(&held->fd);
    free(held->folder);
    free(held);
}

static int open_own_folder(struct held *held, bool makes)
{
    if (held->fd < 0)
        held->fd = held_folders_open(held->record_fd, held->folder, makes);
    return MIN(held->fd, 0);
}

int held_tree_fd(struct held *held, bool makes)
{
    int r = open_own_folder(held, makes);

    if (r < 0 || held->tree_fd >= 0)
        return r < 0 ? r : held->tree_fd;
    if (makes && mkdirat(held->fd, FOLDER_CHANGES, 0700) < 0 && errno != EEXIST)
        return -errno;
    return held->tree_fd = tree_open_folder(held->fd, FOLDER_CHANGES);
}

/* In one write, as `apply` may be adding notes too. */
static int append(struct held *held, const struct buf *line)
{
    struct stat status;
    int r = line->failed ? -ENOMEM : open_own_folder(held, true);

    if (r < 0)
        return r;
    if (held->notes_fd < 0)
        held->notes_fd = openat(held->fd, NOTES_NAME, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (held->notes_fd < 0 || fstat(held->notes_fd, &status) < 0)
        return -errno;
    if ((size_t)status.st_size + buf_len(line) > HELD_NOTES_MAX_BYTES)
        return -EDQUOT;

    ssize_t n = write(held->notes_fd, buf_string(line), buf_len(line));
    return n < 0 ? -errno : (size_t)n < buf_len(line) ? -ENOSPC : 0;
}

int held_add_note(struct held *held, const char *path, const struct held_note *note)
{
    AUTO_BUF struct buf line = { 0 };
    uint64_t *recent = &held->recent[span_hash(SPAN_HASH_START, span_of(path)) % RECENT_NOTES];

    held_notes_put(&line, path, note);

    uint64_t hash = span_hash(SPAN_HASH_START, buf_span(&line));
    int r = note->is_stand_in && *recent == hash ? 0 : append(held, &line);

    *recent = r == 0 ? hash : 0;
    return r;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static struct stamp stamp_from(const struct stat *status)
{
    if (!status)
        return (struct stamp){ 0 };
    return (struct stamp){
        .mode = status->st_mode & STAMP_MODE_BITS,
        .inode = status->st_ino,
        .size = (uint64_t)status->st_size,
        .modified_ns = nanoseconds(status->st_mtim),
        .changed_ns = nanoseconds(status->st_ctim),
        .is_linked = status->st_nlink > 1,
    };
}

int held_note_base(struct held *held, const char *path, const struct stat *host)
{
    return held_add_note(held, path, &(struct held_note){ stamp_from(host) });
}

int held_note_stand_in(struct held *held, const char *path, const struct stat *host, const struct value_swaps *swaps,
                       bool is_lossy)
{
    return held_add_note(held, path, &(struct held_note){ stamp_from(host), true, is_lossy, *swaps });
}

int held_note_move(struct held *held, const char *from, const char *to)
{
    AUTO_BUF struct buf line = { 0 };
    int r = open_own_folder(held, false);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    memset(held->recent, 0, sizeof(held->recent));
    held_notes_put_move(&line, from, to);
    return append(held, &line);
}

int held_read_notes(struct held *held, struct held_notes *out)
{
    AUTO_BUF struct buf text = { 0 };
    int r = open_own_folder(held, false);

    /* Two writers may each have seen room for one more. */
    if (r < 0 || (r = file_read(held->fd, NOTES_NAME, &text, 2 * HELD_NOTES_MAX_BYTES)) < 0)
        return r == -ENOENT ? 0 : r;
    return held_notes_parse(buf_span(&text), out);
}

int held_save_rules(int record_fd, const struct path_rules *rules)
{
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count) {
        if (!share->is_layered)
            continue;

        AUTO_CLOSE int fd = held_folders_open(record_fd, share->path, true);
        AUTO_BUF struct buf bytes = { 0 };
        AUTO_STRV struct strv sources = { 0 };

        FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count)
            strv_add(&sources, span_of(source->path));
        wire_put_strv(&bytes, &rules->hidden);
        wire_put_strv(&bytes, &rules->audit_files);
        wire_put_strv(&bytes, &rules->read_only);
        wire_put_strv(&bytes, &rules->controls);
        wire_put_strv(&bytes, &rules->shown);
        wire_put_strv(&bytes, &sources);
        if (fd < 0 || bytes.failed || sources.failed)
            return fd < 0 ? fd : -ENOMEM;
        return file_replace_unflushed(fd, RULES_NAME, buf_span(&bytes), 0600);
    }
    return 0;
}

int held_read_rules(struct held *held, struct path_rules *out)
{
    struct strv *const lists[] = { &out->hidden, &out->audit_files, &out->read_only, &out->controls, &out->shown };
    AUTO_BUF struct buf bytes = { 0 };
    AUTO_STRV struct strv sources = { 0 };
    int r = open_own_folder(held, false);

    if (r < 0 || (r = file_read(held->fd, RULES_NAME, &bytes, RULES_MAX_BYTES)) < 0)
        return r == -ENOENT ? 0 : r;

    struct reader reader = reader_of(buf_span(&bytes));
    for (size_t i = 0; i < COUNT(lists); i++) {
        wire_get_strv(&reader, lists[i]);
        if (lists[i]->failed)
            return -ENOMEM;
    }
    wire_get_strv(&reader, &sources);
    for (size_t i = 0; i < sources.count; i++) {
        struct spec_stand_in *source = APPEND(out->sources, out->source_count);

        if (!source || !(source->path = strdup(sources.items[i])))
            return -ENOMEM;
    }
    return sources.failed ? -ENOMEM : reader.failed ? -EBADMSG : 0;
}
