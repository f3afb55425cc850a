/* Reads a secret from a file, a descriptor or a command. Errors never show the command, which may hold a value. */
#include "base/fd.h"
#include "lib/internal.h"

#include <sys/wait.h>

/* Room for the line end that is dropped. */
#define SOURCE_MAX_BYTES (SECRET_MAX_BYTES + 2)

static int run_command(const struct spec_secret *secret, const struct strv *withheld, struct buf *out,
                       struct error *error)
{
    char *const argv[] = { "sh", "-c", (char *)secret->source_detail, NULL };
    AUTO_STRV struct strv variables = { 0 };
    struct process shell = { 0 };
    int ends[2];

    for (char **entry = environ; entry && *entry; entry++) {
        AUTO_FREE char *name = span_dup(span_until(span_of(*entry), "="));

        if (!name || (!strv_has(withheld, name) && strv_add(&variables, span_of(*entry)) < 0))
            return error_memory(error);
    }
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(error, -errno, "make a pipe");

    /* It may ask for a passphrase on the terminal, but the input of a pipe belongs to the guest. */
    int input = isatty(STDIN_FILENO) ? STDIN_FILENO : -1;
    struct process_plan plan = { "/bin/sh", argv, variables.items, { input, ends[1], STDERR_FILENO, -1 }, false };
    int r = process_start(&shell, &plan);
    fd_close(&ends[1]);
    if (r == 0)
        r = fd_read_all(ends[0], out, SOURCE_MAX_BYTES);
    fd_close(&ends[0]);

    int status = r < 0 ? process_kill(&shell) : process_wait(&shell);
    if (r < 0)
        return error_set(error, r, "read %s from its command", secret->name);
    if (status != 0)
        return error_refuse(error, "the command for %s failed with status %d; run it by itself to see why",
                            secret->name, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return 0;
}

int source_read(const struct spec_secret *secret, const struct strv *withheld, struct buf *out, struct error *error)
{
    uint64_t number = 0;
    int r;

    if (secret->source == SOURCE_COMMAND) {
        r = run_command(secret, withheld, out, error);
    } else if (secret->source == SOURCE_FD) {
        span_to_number(span_of(secret->source_detail), INT_MAX, &number);
        if ((r = fd_read_all((int)number, out, SOURCE_MAX_BYTES)) < 0)
            return error_set(error, r, "read %s from descriptor %d; open it, as in %d<FILE", secret->name, (int)number,
                             (int)number);
    } else {
        AUTO_CLOSE int fd = open(secret->source_detail, O_RDONLY | O_CLOEXEC | O_NOCTTY);

        if ((r = fd < 0 ? -errno : fd_read_all(fd, out, SOURCE_MAX_BYTES)) < 0)
            return error_set(error, r, "read %s from %s; name a file of at most 64 KiB", secret->name,
                             secret->source_detail);
    }
    if (span_ends(buf_span(out), "\n"))
        buf_truncate(out, buf_len(out) - (span_ends(buf_span(out), "\r\n") ? 2 : 1));
    return r;
}
