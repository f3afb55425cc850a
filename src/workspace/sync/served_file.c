#include "workspace/sync/served_file.h"

#include "base/fd.h"

/* No more than a record of the tree stream holds. */
#define BLOCK_BYTES (64 * KIB)

void served_file_free(struct served_file *file)
{
    stand_in_free(&file->stand_in);
}

/* Reads from `offset` until `out` has `len` bytes, or the file ends. */
static int read_up_to(int fd, uint64_t offset, size_t len, struct buf *out)
{
    while (buf_len(out) < len) {
        size_t wanted = MIN(len - buf_len(out), MAX(buf_len(out), BLOCK_BYTES));
        char *room = buf_reserve(out, wanted);
        ssize_t n = room ? pread(fd, room, wanted, (off_t)(offset + buf_len(out))) : -1;

        if (n <= 0)
            return !room ? -ENOMEM : n < 0 ? -errno : 0;
        buf_commit(out, (size_t)n);
    }
    return 0;
}

static int mask(struct served_file *file, struct buf *bytes, uint64_t offset)
{
    int r = buf_len(bytes) ? value_mask_apply(file->values, bytes->memory + bytes->start, buf_len(bytes), offset,
                                              &file->stand_in.swaps)
                           : 0;

    file->is_stand_in |= r > 0;
    return MIN(r, 0);
}

/* Has `content` served as it is, less brokered values. */
static int take_whole(struct served_file *file, struct buf *content)
{
    if (buf_len(content) > STAND_IN_MAX_BYTES)
        return 0;
    file->is_in_memory = true;
    file->status.st_size = (off_t)buf_len(content);
    buf_free(&file->stand_in.content);
    file->stand_in.content = *content;
    *content = (struct buf){ 0 };
    return mask(file, &file->stand_in.content, 0);
}

int served_file_load(struct served_file *file)
{
    AUTO_BUF struct buf content = { 0 };
    int r = file->is_in_memory ? 0 : read_up_to(file->fd, 0, STAND_IN_MAX_BYTES + 1, &content);

    return r < 0 || file->is_in_memory ? r : take_whole(file, &content);
}

static int judge_whole(struct served_file *file, struct path_verdict *verdict)
{
    AUTO_BUF struct buf content = { 0 };
    int r = read_up_to(file->fd, 0, STAND_IN_MAX_BYTES + 1, &content);

    if (r < 0)
        return r;
    if (verdict->reading == READING_PLAIN)
        judge_head(span_head(buf_span(&content), JUDGE_HEAD_BYTES), verdict);
    if (verdict->reading == READING_CREDENTIAL)
        r = judge_content(file->judge, file->path, &file->status, verdict, buf_span(&content), file->values,
                          &file->stand_in);
    if (r <= 0)
        return r < 0 ? r : take_whole(file, &content);
    file->is_in_memory = file->is_stand_in = true;
    return 0;
}

/* A pipe is not read. Its stand-in is the one that the rules have for it, or else empty. */
static int stand_in_for_pipe(struct served_file *file, const struct path_verdict *verdict)
{
    int r = verdict->reading == READING_CREDENTIAL ? judge_content(file->judge, file->path, &file->status, verdict,
                                                                   SPAN(""), file->values, &file->stand_in)
                                                   : 0;

    file->is_in_memory = file->is_stand_in = file->stand_in.is_lossy = true;
    file->status.st_mode = S_IFREG | (file->status.st_mode & ACCESSPERMS);
    file->status.st_size = (off_t)buf_len(&file->stand_in.content);
    return MIN(r, 0);
}

int served_file_open(struct served_file *file, struct path_verdict verdict)
{
    int r = 0;

    if (fstat(file->fd, &file->status) < 0)
        return -errno;
    if (S_ISFIFO(file->status.st_mode) && (verdict.reading == READING_CREDENTIAL || verdict.reading == READING_HIDDEN))
        return stand_in_for_pipe(file, &verdict);
    if (!S_ISREG(file->status.st_mode))
        return -ESTALE;
    if (verdict.reading == READING_REFUSED)
        return -EACCES;

    bool may_be_key = !verdict.is_shown && (uint64_t)file->status.st_size <= JUDGE_HEAD_MAX_FILE_BYTES;
    if (verdict.reading == READING_HIDDEN)
        file->is_in_memory = file->is_stand_in = file->stand_in.is_lossy = true;
    else if ((!file->is_guests || verdict.is_source) && (verdict.reading == READING_CREDENTIAL || may_be_key))
        r = judge_whole(file, &verdict);
    if (file->is_in_memory)
        file->status.st_size = (off_t)buf_len(&file->stand_in.content);
    return r;
}

/* Each byte is read once, so the margins that a block is searched with are the bytes that its neighbours were sent. */
struct block_reader {
    uint64_t at;        /* of the next block */
    uint64_t raw_start; /* of `raw` in the file */
    struct buf raw, masked;
};

static void block_reader_free(struct block_reader *reader)
{
    buf_free(&reader->raw);
    buf_free(&reader->masked);
}

/* `out` is empty at the end, and lasts until the next call. */
static int next_block(struct served_file *file, struct block_reader *reader, struct span *out)
{
    size_t len = (size_t)MIN((uint64_t)file->status.st_size - reader->at, BLOCK_BYTES);
    size_t margin = value_mask_margin(file->values), before = (size_t)MIN(reader->at, margin);
    const struct buf *bytes = &file->stand_in.content;
    size_t start = (size_t)reader->at;
    int r = 0;

    if (!file->is_in_memory && len) {
        buf_consume(&reader->raw, (size_t)(reader->at - before - reader->raw_start));
        reader->raw_start = reader->at - before;
        r = read_up_to(file->fd, reader->raw_start, before + len + margin, &reader->raw);
        bytes = &reader->raw;
        start = before;
        if (r == 0 && value_mask_finds(file->values, buf_span(bytes))) {
            buf_clear(&reader->masked);
            buf_add(&reader->masked, buf_span(bytes));
            bytes = &reader->masked;
            r = bytes->failed ? -ENOMEM : mask(file, &reader->masked, reader->raw_start);
        }
    }
    *out = r < 0 ? SPAN("") : span_head(span_skip(buf_span(bytes), start), len);
    reader->at += out->len;
    return r;
}

int served_file_search(struct served_file *file)
{
    AUTO(block_reader_free) struct block_reader reader = { 0 };
    struct span block = SPAN(" ");
    int r = 0;

    while (r == 0 && block.len && file->values && !file->is_in_memory)
        r = next_block(file, &reader, &block);
    return r;
}

int served_file_send(struct served_file *file, struct tree_stream *stream, const char *name)
{
    AUTO(block_reader_free) struct block_reader reader = { 0 };
    int r = tree_send_head(stream, TREE_FILE, name, &file->status);

    while (r == 0) {
        struct span block;

        if ((r = next_block(file, &reader, &block)) < 0)
            return tree_send_failure(stream, -r);
        if (block.len == 0)
            return tree_send_end(stream);
        r = tree_record_put(stream, &(struct tree_record){ TREE_DATA, .bytes = block });
    }
    return r;
}
