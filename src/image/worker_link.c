#include "image/worker_link.h"

#include "base/clock.h"
#include "image/limits.h"

#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* The pipe to a worker is this large, so that the download goes on while the worker writes. */
#define PIPE_BYTES (1024 * 1024)

void worker_close(struct worker *worker)
{
    pid_t group = worker->helper.process.pid;

    /*
     * The whole group is killed, as the worker's child that maps its ids would hold the folder while the store is
     * swept.
     */
    if (group > 0 && kill(-group, SIGKILL) == 0)
        while (waitpid(-group, NULL, 0) > 0 || errno == EINTR)
            continue;
    worker->helper.process.pid = 0;
    fd_close(&worker->helper.fd);
    fd_close(&worker->input_fd);
    hash_free(&worker->input);
}

int worker_start(struct worker *worker, const char *user, int folder_fd, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = WORK_UNPACK };
    AUTO_CLOSE int theirs = -1;
    int r;

    if ((r = fd_make_pipe(&theirs, &worker->input_fd)) < 0 || (r = fd_set_nonblocking(worker->input_fd)) < 0)
        return error_set(error, r, "make a pipe");
    fcntl(worker->input_fd, F_SETPIPE_SZ, PIPE_BYTES);
    image_task_put(&request,
                   &(struct image_task){ user, .archive_fd = theirs, .layer_fds = &folder_fd, .layer_count = 1 }, NULL);
    return helper_send(&worker->helper, &request, error);
}

/* The worker's next message. `deadline_ms` may be 0. */
static int worker_receive(struct worker *worker, uint64_t deadline_ms, struct message *answer, struct error *error)
{
    int r = caller_wait(worker->helper.fd, POLLIN, deadline_ms);

    if (r < 0)
        return error_set(error, r, "wait for the unpacking; try again");
    if ((r = helper_receive(&worker->helper, answer, error)) < 0)
        return r;
    return answer->type == WORK_DONE ? 0 : error_set(error, -EPROTO, "read a worker's answer");
}

/* A worker stops reading early only after a failure, and then sends the reason. */
static int explain_early_end(struct worker *worker, struct error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r = worker_receive(worker, clock_now_ms() + LIMIT_WORKER_MS, &answer, error);

    return r < 0 ? r : error_set(error, -EPROTO, "read a worker's answer");
}

int worker_feed(struct worker *worker, struct span bytes, struct error *error)
{
    hash_add(&worker->input, bytes);
    if (worker->input.bytes > LIMIT_TAR_BYTES)
        return error_refuse(error, "it is larger than %d GiB; make a smaller one", LIMIT_TAR_GIB);
    while (bytes.len) {
        ssize_t n = write(worker->input_fd, bytes.data, bytes.len);
        int r = n < 0 ? -errno : 0;

        if (r == -EPIPE)
            return explain_early_end(worker, error);
        if (errno_is_transient(-r))
            r = caller_wait(worker->input_fd, POLLOUT, clock_now_ms() + LIMIT_WORKER_MS);
        if (r < 0)
            return error_set(error, r, "wait for the unpacking; try again");
        bytes = span_skip(bytes, (size_t)MAX(n, 0));
    }
    return 0;
}

int worker_finish(struct worker *worker, struct unpacked *out, struct error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };

    fd_close(&worker->input_fd);

    int r = worker_receive(worker, clock_now_ms() + LIMIT_WORKER_MS, &answer, error);
    if (r < 0)
        return r;

    struct work_unpacked said;
    if (work_unpacked_get(buf_span(&answer.body), &said) < 0 || said.bytes > LIMIT_TAR_BYTES)
        return error_set(error, -EPROTO, "read a worker's answer");
    *out = (struct unpacked){ .bytes = said.bytes, .hides_lower = said.hides_lower, .has_end = said.has_end };
    digest_parse(said.diff_id, &out->diff_id);
    return 0;
}

int worker_finish_layer(struct worker *worker, struct image_layer *layer, struct error *error)
{
    struct unpacked unpacked;
    int r;

    if ((r = descriptor_check(&layer->blob, &worker->input, "it", error)) < 0 ||
        (r = worker_finish(worker, &unpacked, error)) < 0)
        return r;
    layer->bytes = unpacked.bytes;
    layer->hides_lower = unpacked.hides_lower;
    return digest_check(&unpacked.diff_id, &layer->diff_id, "its tar", error);
}

int worker_open(struct worker *worker, const char *path, struct error *error)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r = message_send(worker->helper.fd, WORK_OPEN, span_of(path), NULL, 0);

    if (r < 0)
        return error_set(error, r, "reach a worker; try again");
    if ((r = worker_receive(worker, clock_now_ms() + LIMIT_WORKER_MS, &answer, error)) < 0)
        return r;

    AUTO_CLOSE int fd = message_only_fd(&answer);
    if (!S_ISREG(fd_type(fd)))
        return error_report(error, -EISDIR, "the archive's %.200s is not a file; save the image again", path);
    return fd_take(&fd);
}

void worker_discard(struct worker *worker)
{
    AUTO_MESSAGE struct message answer = { 0 };

    if (message_send(worker->helper.fd, WORK_DISCARD, SPAN(""), NULL, 0) == 0)
        worker_receive(worker, clock_now_ms() + LIMIT_WORKER_MS, &answer, NULL);
}

int worker_export(const struct image_task *task, struct error *error)
{
    AUTO_WORKER struct worker worker = WORKER_INIT;
    AUTO_MESSAGE struct message message = { .type = WORK_EXPORT };
    int r;

    image_task_put(&message, task, NULL);
    if ((r = helper_send(&worker.helper, &message, error)) < 0 || (r = worker_receive(&worker, 0, &message, error)) < 0)
        return r;
    r = message_send(PROCESS_CONTROL_FD, IMAGE_DONE, SPAN(""), NULL, 0);
    return r < 0 ? error_set(error, r, "report the export") : 0;
}
