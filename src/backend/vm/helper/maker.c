#include "backend/vm/helper/maker.h"

#include "base/fd.h"
#include "proto/helper.h"
#include "store/host_program.h"

#include <poll.h>

#define OUTPUT_MAX_BYTES MIB

static int collect(int fd, struct buf *out)
{
    ssize_t n = 1;

    while (n > 0 && buf_len(out) < OUTPUT_MAX_BYTES) {
        if (fd_await(fd, POLLIN, PROCESS_CONTROL_FD, 0) < 0)
            return -ECANCELED;
        n = fd_read_some(fd, out, OUTPUT_MAX_BYTES);
    }
    return n > 0 ? -EFBIG : (int)n;
}

int maker_run_program(const struct maker *maker, const char *const *argv, const struct strv *variables,
                      const char *folder, struct buf *out, struct error *error)
{
    AUTO_STRV struct strv environment = { 0 };
    char path[PATH_MAX];
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r;

    if (strv_add_all(&environment, variables) < 0)
        return error_memory(error);
    if ((r = host_program_prepare(maker->spec, argv[0], &environment, path, error)) < 0)
        return r;
    if ((r = fd_make_pipe(&ours, &theirs)) < 0)
        return error_set(error, r, "make a pipe");

    struct process_plan plan = {
        path, (char *const *)argv, environment.items, { -1, theirs, theirs, -1 }, .folder = folder
    };
    struct process process = { 0 };
    if ((r = process_start_bound(&process, &plan)) < 0)
        return error_set(error, r, "start %s", argv[0]);
    fd_close(&theirs);

    int status = (r = collect(ours, out)) < 0 ? process_kill(&process) : process_wait(&process);
    if (r < 0)
        return error_set(error, r, "hear from %s", argv[0]);

    struct span said = span_last_line(buf_span(out));
    return status ? error_refuse(error, "%s failed: %.*s", path_base(argv[0]),
                                 SPAN_ARG(said.len ? said : SPAN("it said nothing")))
                  : 0;
}
