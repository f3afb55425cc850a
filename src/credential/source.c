#include "credential/source.h"

#include "base/fd.h"
#include "base/text.h"
#include "spec/key_shapes.h"

#include <poll.h>

#define PIPE_WRITER_MAX_MS 10000

/* A writer that is there may take its time, as when it asks for a passphrase. */
static int await_writer(int fd, struct buf *out)
{
    struct pollfd entry = { fd, POLLIN, 0 };
    int ready;

    while ((ready = poll(&entry, 1, PIPE_WRITER_MAX_MS)) < 0 && errno == EINTR)
        continue;
    if (ready != 0)
        return ready < 0 ? -errno : 0;

    /* Without a writer, a pipe reads as ended. */
    ssize_t n = fd_read_some(fd, out, 1);
    return n == 0 ? -ETIMEDOUT : n > 0 || n == -EAGAIN ? 0 : (int)n;
}

int source_read_file(const char *path, struct buf *out, size_t max)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;

    int r = S_ISFIFO(status.st_mode) ? await_writer(fd, out) : 0;
    return r < 0 ? r : fd_read_all(fd, out, max);
}

void source_drop_line_end(const struct spec_secret *secret, struct buf *value)
{
    /* A mounted file of several lines, such as an SSH key, is not whole without its last line end. */
    bool keeps_line_end = secret->mounted && span_until(buf_span(value), "\n").len + 1 < buf_len(value);

    if (span_ends(buf_span(value), "\n") && !keeps_line_end)
        buf_truncate(value, buf_len(value) - (span_ends(buf_span(value), "\r\n") ? 2 : 1));
}

/* As Windows PowerShell saves it. A mounted file keeps its bytes. */
static int decode_utf16(const struct spec_secret *secret, struct buf *value, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    struct span bytes = buf_span(value);

    if (secret->mounted || !(span_starts(bytes, "\xff\xfe") || span_starts(bytes, "\xfe\xff")))
        return 0;

    int r = text_decode_file(bytes, &text);
    if (r < 0)
        return error_set(error, r, "read %s, whose file is marked as UTF-16; save it as UTF-8", secret->name);
    buf_clear(value);
    buf_add(value, buf_span(&text));
    return value->failed ? error_memory(error) : 0;
}

int source_read(const struct spec_secret *secret, struct buf *out, struct error *error)
{
    uint64_t number = 0;
    int r;

    if (secret->source == SOURCE_FD) {
        span_to_number(span_of(secret->source_detail), INT_MAX, &number);
        if ((r = fd_read_all((int)number, out, SOURCE_MAX_BYTES)) < 0)
            return error_set(error, r, "read %s from descriptor %d; open it, as in %d<FILE", secret->name, (int)number,
                             (int)number);
    } else {
        if ((r = source_read_file(secret->source_detail, out, SOURCE_MAX_BYTES)) < 0)
            return error_set(error, r, "read %s from %s; %s", secret->name, secret->source_detail,
                             r == -ETIMEDOUT ? SOURCE_PIPE_CURE : "name a file of at most 64 KiB");
    }
    r = decode_utf16(secret, out, error);
    source_drop_line_end(secret, out);
    return r;
}

static int check_brokered(const struct spec_secret *secret, struct span value, struct error *error)
{
    /* Where it is escaped on the way, a value may hold anything; it is then never put into a header. */
    bool has_escaped_place = secret->places & (PLACE_BODY | PLACE_WEBSOCKET | PLACE_QUERY | PLACE_PATH);

    if ((!has_escaped_place || secret->headers.count) && !spec_fits_in_header(value))
        return error_refuse(error,
                            "the value of %s has a line break or a control byte, which a header cannot carry; "
                            "remove it, or use --secret-in %s=body or --mount-secret %s",
                            secret->name, secret->name, secret->name);
    if (key_shapes_bare(value).len < KEY_SHAPES_MIN_BYTES)
        return error_refuse(error,
                            "the value of %s is under %d bytes, too short to be told from other text in replies; "
                            "use a longer one, or hand it to the guest with --mount-secret %s in place of --secret",
                            secret->name, KEY_SHAPES_MIN_BYTES, secret->name);
    return 0;
}

int source_accept(struct spec_secret *secret, struct span value, struct error *error)
{
    struct secret *kept = NULL;
    int r;

    /* Windows editors put a byte-order mark first. A mounted file keeps its bytes. */
    if (!secret->mounted)
        span_eat(&value, "\xef\xbb\xbf");
    /* Blanks come with pasting. Only in a message can they belong to the value, as a PEM key's last line end does. */
    if (!secret->mounted && !(secret->places & (PLACE_BODY | PLACE_WEBSOCKET)))
        value = span_trim(value);
    if (span_trim(value).len == 0 && secret->source == SOURCE_COMMAND)
        return error_refuse(
            error, "the secret %s is empty, as its command printed nothing; that runs in /, so give it full paths",
            secret->name);
    if (span_trim(value).len == 0 || value.len > SECRET_MAX_BYTES)
        return error_refuse(error, "the secret %s is %s; give it a value of at most 64 KiB", secret->name,
                            value.len > SECRET_MAX_BYTES ? "too long" : "empty");
    if (!secret->mounted && (r = check_brokered(secret, value, error)) < 0)
        return r;
    if (secret_new(value, &kept) < 0)
        return error_refuse(error, "cannot lock %s in memory; raise the limit that 'ulimit -l' shows", secret->name);
    secret_free(secret->value);
    secret->value = kept;
    return 0;
}
