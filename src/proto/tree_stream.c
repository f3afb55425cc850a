#include "proto/tree_stream.h"

#include "base/fd.h"

#include <limits.h>

#define DATA_MAX_BYTES (64 * KIB)
#define MODE_BITS 07777
#define NS_PER_SECOND 1000000000ULL
/* In nanoseconds, 64 bits hold the times from 1901 to 2486. Those before 1970 are in two's complement. */
#define SECONDS_BEFORE_1970 (1LL << 31)
#define LAST_SECOND ((int64_t)(UINT64_MAX / NS_PER_SECOND) - SECONDS_BEFORE_1970 - 1)

void tree_stream_free(struct tree_stream *stream)
{
    buf_free(&stream->path);
    buf_free(&stream->body);
}

static uint64_t encode_time(const struct tree_stream *stream, struct timespec time)
{
    if (stream->counts_seconds)
        return (uint64_t)time.tv_sec;
    return (uint64_t)MIN(MAX(time.tv_sec, -SECONDS_BEFORE_1970), LAST_SECOND) * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static struct timespec decode_time(const struct tree_stream *stream, uint64_t field)
{
    uint64_t since_1901_ns = field + SECONDS_BEFORE_1970 * NS_PER_SECOND;

    if (stream->counts_seconds)
        return (struct timespec){ .tv_sec = (time_t)field };
    return (struct timespec){ (time_t)(since_1901_ns / NS_PER_SECOND) - SECONDS_BEFORE_1970,
                              (long)(since_1901_ns % NS_PER_SECOND) };
}

/* Starts a record in `stream->body`. The caller appends the record's bytes. */
static void put_header(struct tree_stream *stream, const struct tree_record *record)
{
    buf_clear(&stream->body);
    wire_put_u8(&stream->body, (uint8_t)record->kind);
    wire_put_u32(&stream->body, record->mode & MODE_BITS);
    wire_put_u64(&stream->body, encode_time(stream, record->modified));
}

int tree_record_put(struct tree_stream *stream, const struct tree_record *record)
{
    put_header(stream, record);
    buf_add(&stream->body, record->bytes);
    return frame_io_put(stream->io, stream->frame_type, &stream->body);
}

int tree_record_get(struct tree_stream *stream, struct tree_record *out)
{
    struct reader body = reader_of(SPAN(""));
    int type = stream->has_ended ? -EPROTO : frame_io_get(stream->io, &body);

    out->kind = wire_get_u8(&body);
    out->mode = wire_get_u32(&body) & stream->mode_mask;
    out->modified = decode_time(stream, wire_get_u64(&body));
    out->bytes = body.rest;
    stream->has_ended = type != stream->frame_type;
    return type < 0 ? type : stream->has_ended || body.failed || body.rest.len > DATA_MAX_BYTES ? -EPROTO : 0;
}

int tree_send_head(struct tree_stream *stream, enum tree_kind kind, const char *name, const struct stat *status)
{
    return tree_record_put(stream, &(struct tree_record){ kind, status->st_mode, status->st_mtim, span_of(name) });
}

int tree_send_end(struct tree_stream *stream)
{
    return tree_record_put(stream, &(struct tree_record){ TREE_END, .bytes = SPAN("") });
}

int tree_send_failure(struct tree_stream *stream, int code)
{
    if (!stream->survives_file_errors)
        return -code;
    put_header(stream, &(struct tree_record){ TREE_END });
    wire_put_u16(&stream->body, (uint16_t)code);

    int r = frame_io_put(stream->io, stream->frame_type, &stream->body);
    return r < 0 ? r : code;
}

static int get_failure(const struct tree_stream *stream, const struct tree_record *end)
{
    struct reader reader = reader_of(end->bytes);
    int code = wire_get_u16(&reader);

    return code && !stream->survives_file_errors ? -EPROTO : code;
}

static int send_link(struct tree_stream *stream, const char *name, const struct stat *status, int fd)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(fd, "", target, sizeof(target) - 1);

    if (len < 0)
        return tree_send_failure(stream, errno);
    put_header(stream, &(struct tree_record){ TREE_LINK, status->st_mode, status->st_mtim });
    buf_add(&stream->body, span_make(name, strlen(name) + 1));
    buf_add(&stream->body, span_make(target, (size_t)len));
    return frame_io_put(stream->io, stream->frame_type, &stream->body);
}

int tree_send_opened(struct tree_stream *stream, const char *name, const struct stat *status, int fd)
{
    if (S_ISLNK(status->st_mode))
        return send_link(stream, name, status, fd);

    uint64_t left = stream->reads_past_size ? UINT64_MAX : (uint64_t)status->st_size;
    int r = tree_send_head(stream, TREE_FILE, name, status);
    while (r == 0 && left) {
        put_header(stream, &(struct tree_record){ TREE_DATA });

        ssize_t n = fd_read_some(fd, &stream->body, (size_t)MIN(left, DATA_MAX_BYTES));
        if (n < 0)
            return tree_send_failure(stream, (int)-n);
        if (n == 0)
            break;
        left -= (uint64_t)n;
        r = frame_io_put(stream->io, stream->frame_type, &stream->body);
    }
    return r < 0 ? r : tree_send_end(stream);
}

int tree_send_entry(struct tree_stream *stream, const struct walk_entry *entry, const struct stat *status)
{
    int flags = S_ISLNK(status->st_mode) ? O_PATH : S_ISDIR(status->st_mode) ? O_DIRECTORY : O_NONBLOCK | O_NOCTTY;
    AUTO_CLOSE int fd = openat(entry->folder->fd, entry->name, flags | O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    int r;

    if (fd < 0)
        return -errno;
    if (!S_ISDIR(status->st_mode))
        return tree_send_opened(stream, entry->name, status, fd);
    if ((r = tree_send_head(stream, TREE_FOLDER, entry->name, status)) < 0 || (r = walk_into(entry, fd, -1, NULL)) < 0)
        return r;
    return tree_send_end(stream);
}

/* Not inlined into receive_entry(), or each level of folders would hold room for a link's target on the stack. */
static __attribute__((noinline)) int receive_link(struct tree_stream *stream, struct tree_arrival arrival)
{
    struct span rest = arrival.head.bytes;
    char target[PATH_MAX];

    span_next(&rest, '\0');
    arrival.target = target;
    return span_copy(rest, target, sizeof(target)) ? stream->write(stream, &arrival) : -EPROTO;
}

static int receive_entry(struct tree_stream *stream, const struct tree_arrival *arrival)
{
    enum tree_kind kind = arrival->head.kind;

    if (kind > TREE_GONE || !(stream->kinds & TREE_KIND_BIT(kind)) ||
        (kind != TREE_LINK && span_has(arrival->head.bytes, '\0')))
        return -EPROTO;
    if (stream->max_entries && ++stream->entry_count > stream->max_entries)
        return -EFBIG;
    if ((kind == TREE_FOLDER || kind == TREE_PASSAGE) && arrival->depth == WALK_MAX_DEPTH)
        return -EMLINK;
    return kind == TREE_LINK ? receive_link(stream, *arrival) : stream->write(stream, arrival);
}

int tree_receive_as(struct tree_stream *stream, const struct tree_record *head, int dir_fd, const char *name)
{
    if (head->kind != TREE_END)
        return receive_entry(stream, &(struct tree_arrival){ *head, dir_fd, name });

    int code = get_failure(stream, head);
    return code ? code : -EPROTO;
}

int tree_receive_entries(struct tree_stream *stream, const struct tree_arrival *folder, int fd)
{
    size_t path_len = buf_len(&stream->path);
    char name[NAME_MAX + 1];
    struct tree_arrival arrival = { .dir_fd = fd, .name = name, .depth = folder ? folder->depth + 1 : 0 };
    int r;

    while ((r = tree_record_get(stream, &arrival.head)) == 0 && arrival.head.kind != TREE_END) {
        struct span rest = arrival.head.bytes, word = span_next(&rest, '\0');

        if (!word.len || span_has(word, '/') || span_is(word, ".") || span_is(word, "..") ||
            !span_copy(word, name, sizeof(name)))
            return -EPROTO;
        buf_printf(&stream->path, "/%s", name);
        if ((r = receive_entry(stream, &arrival)) < 0)
            return r;
        buf_truncate(&stream->path, path_len);
    }
    return r;
}

int tree_receive_data(struct tree_stream *stream, int fd, uint64_t max_bytes)
{
    struct tree_record record;
    int written = 0, r;

    while ((r = tree_record_get(stream, &record)) == 0 && record.kind != TREE_END) {
        if (record.kind != TREE_DATA || record.bytes.len > max_bytes)
            return -EPROTO;
        max_bytes -= record.bytes.len;
        if (fd >= 0 && written == 0 && (written = fd_write_all(fd, record.bytes)) < 0 && !stream->survives_file_errors)
            return written;
    }
    if (r == 0)
        r = get_failure(stream, &record);
    return r ? r : -written;
}
