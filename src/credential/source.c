#include "credential/source.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "credential/foreign/unbrokerable.h"
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "store/host_program.h"
#include "store/output.h"

#include <poll.h>

/* Room for the line end that is dropped. */
#define SOURCE_MAX_BYTES (SECRET_MAX_BYTES + 2)
#define PIPE_WRITER_MAX_MS 10000

/* Waits only for a pipe's writer to appear. The writer may then take its time, as when it asks for a passphrase. */
static int await_writer(int fd, struct buf *out)
{
    int r = fd_await(fd, POLLIN, -1, clock_now_ms() + PIPE_WRITER_MAX_MS);

    if (r != -ETIMEDOUT)
        return r;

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

static void drop_line_end(const struct spec_secret *secret, struct buf *value)
{
    /* A file of several lines, such as an SSH key, is not whole without its last line end. */
    bool keeps_line_end =
        credential_kind_of(secret)->keeps_bytes && span_until(buf_span(value), "\n").len + 1 < buf_len(value);

    if (span_ends(buf_span(value), "\n") && !keeps_line_end)
        buf_truncate(value, buf_len(value) - (span_ends(buf_span(value), "\r\n") ? 2 : 1));
}

/* Turns the bytes of a file or a descriptor into a value. Windows PowerShell saves files as UTF-16. */
static int decode_file(const struct spec_secret *secret, struct buf *value, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    struct span bytes = buf_span(value);

    if (!credential_kind_of(secret)->keeps_bytes &&
        (span_starts(bytes, "\xff\xfe") || span_starts(bytes, "\xfe\xff"))) {
        int r = text_decode_file(bytes, &text);

        if (r < 0)
            return error_set(error, r, "read %s, whose file is marked as UTF-16; save it as UTF-8", secret->name);
        buf_clear(value);
        buf_add(value, buf_span(&text));
    }
    drop_line_end(secret, value);
    return value->failed ? error_memory(error) : 0;
}

int source_check_path(const struct spec *spec, const char *flag, const char *path, struct error *error)
{
    char link[PATH_MAX], real[PATH_MAX];

    if (output_resolve(spec, path, link) != -EXDEV)
        return 0;
    return error_refuse(error,
                        "%s %s leads through the link %s, which a guest may have made; if you mean %s, name that", flag,
                        path, link, realpath(path, real) ? real : "the file behind it");
}

static int read_file(const struct spec *spec, const struct spec_secret *secret, struct buf *out, struct error *error)
{
    bool is_login = secret->kind == SECRET_KIND_login;
    int r = source_check_path(spec, is_login ? "--login" : "--secret-from", secret->source_detail, error);

    if (r < 0)
        return r;
    if ((r = source_read_file(secret->source_detail, out, SOURCE_MAX_BYTES)) < 0)
        return error_set(error, r, "read %s from %s; %s", secret->name, secret->source_detail,
                         r == -ETIMEDOUT            ? SOURCE_PIPE_CURE
                         : r == -ENOENT && is_login ? "log in with the tool first, and have it keep the login in a file"
                                                    : "name a file of at most 64 KiB");
    return decode_file(secret, out, error);
}

static int read_descriptor(const struct spec_secret *secret, struct buf *out, struct error *error)
{
    uint64_t number = 0;

    span_to_number(span_of(secret->source_detail), INT_MAX, &number);

    int fd = (int)number, r = fd_read_all(fd, out, SOURCE_MAX_BYTES);
    if (r < 0)
        return error_set(error, r, "read %s from descriptor %d; open it, as in %d<FILE", secret->name, fd, fd);
    return decode_file(secret, out, error);
}

static int read_command(const struct spec *spec, const struct spec_secret *secret, const struct strv *environment,
                        struct strv *warnings, struct buf *out, struct error *error)
{
    const struct host_command command = { secret->name, secret->source_detail, environment, SOURCE_MAX_BYTES };
    int r = host_command_read(spec, &command, warnings, out, error);

    drop_line_end(secret, out);
    return r;
}

int source_read(const struct spec *spec, const struct spec_secret *secret, const struct strv *environment,
                struct strv *warnings, struct buf *out, struct error *error)
{
    if (secret->source == SOURCE_COMMAND)
        return read_command(spec, secret, environment, warnings, out, error);
    return secret->source == SOURCE_FILE ? read_file(spec, secret, out, error) : read_descriptor(secret, out, error);
}

int source_read_again(const struct spec *spec, const struct spec_secret *secret, struct buf *out, struct error *error)
{
    const char *path = secret->source_detail;

    if (secret->source == SOURCE_COMMAND)
        return read_command(spec, secret, &spec->source_environment, NULL, out, error);

    /* The keeper itself reads a login, and waits for no pipe. */
    bool may_wait = secret->kind != SECRET_KIND_login;
    /* Once the host has removed a source, a guest can put a link to any of the caller's files in its place. */
    AUTO_CLOSE int fd = output_open_resolved(spec, path, O_RDONLY | O_NOCTTY | (may_wait ? 0 : O_NONBLOCK));
    if (fd == -EXDEV)
        return error_refuse(error, "%s leads through a link, which a guest may have made; name the real file", path);
    if (fd < 0 || (!may_wait && !S_ISREG(fd_type(fd))))
        return error_set(error, fd < 0 ? fd : -EINVAL, "read %s", path);

    int r = fd_read_all(fd, out, SOURCE_MAX_BYTES);
    if (r < 0 || (r = decode_file(secret, out, NULL)) < 0)
        return error_set(error, r, "read %s; name a file of at most 64 KiB", path);
    return 0;
}

int source_accept(const struct spec *spec, struct spec_secret *secret, struct span value, struct error *error)
{
    int r;

    secret->kind = credential_recognise(spec, secret, value);

    const struct credential_kind *kind = credential_kind_of(secret);
    if (kind->trim)
        value = kind->trim(secret, value);
    if (span_trim(value).len == 0 && secret->source == SOURCE_COMMAND)
        return error_refuse(
            error, "the secret %s is empty, as its command printed nothing; that runs in /, so give it full paths",
            secret->name);
    if (span_trim(value).len == 0 || value.len > SECRET_MAX_BYTES)
        return error_refuse(error, "the secret %s is %s; give it a value of at most 64 KiB", secret->name,
                            value.len > SECRET_MAX_BYTES ? "too long" : "empty");
    if (secret->kind == SECRET_KIND_brokered && (r = unbrokerable_check(spec, secret, value, error)) < 0)
        return r;
    if (kind->check && (r = kind->check(secret, value, error)) < 0)
        return r;
    if (secret_new(value, &secret->value) < 0)
        return error_refuse(error, "cannot lock %s in memory; raise the limit that 'ulimit -l' shows", secret->name);
    if ((r = placeholder_assign(spec, secret, error)) == 0 && kind->split)
        r = kind->split(spec, secret, error);
    if (r == 0 && secret->facts.failed)
        r = error_memory(error);
    if (r < 0)
        secret_free_value(secret);
    return r;
}
