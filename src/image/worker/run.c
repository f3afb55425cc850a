#include "image/worker/run.h"

#include "base/tree.h"
#include "image/worker/confine.h"
#include "image/worker/pack.h"

/* Ends the worker with _exit(), as the handlers of exit() make calls that the seccomp filter refuses. */
static _Noreturn void leave(int r, const struct error *error)
{
    if (r < 0)
        helper_refuse(PROCESS_CONTROL_FD, r, error);
    _exit(r < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int report(const struct unpacked *unpacked)
{
    AUTO_BUF struct buf body = { 0 };

    work_unpacked_put(&body, &(struct work_unpacked){ span_of(unpacked->diff_id.text), unpacked->bytes,
                                                      unpacked->hides_lower, unpacked->has_end });
    return body.failed ? -ENOMEM : message_send(PROCESS_CONTROL_FD, WORK_DONE, buf_span(&body), NULL, 0);
}

static void discard_files(int root_fd)
{
    AUTO_STRV struct strv names = { 0 };

    tree_list(root_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        tree_remove(root_fd, names.items[i]);
    message_send(PROCESS_CONTROL_FD, WORK_DONE, SPAN(""), NULL, 0);
}

/* Opens unpacked files for the helper, which cannot open them itself as they may belong to any of the image's users. */
static void serve_files(int root_fd)
{
    for (;;) {
        AUTO_MESSAGE struct message request = { 0 };
        struct error error;

        if (message_receive(PROCESS_CONTROL_FD, &request) < 0)
            return;
        if (request.type == WORK_DISCARD)
            discard_files(root_fd);
        if (request.type != WORK_OPEN)
            return;

        const char *path = buf_string(&request.body);
        AUTO_CLOSE int fd = tree_open_in_root(root_fd, path, O_RDONLY | O_NONBLOCK);
        if (fd >= 0)
            message_send(PROCESS_CONTROL_FD, WORK_DONE, SPAN(""), &fd, 1);
        else
            helper_refuse(PROCESS_CONTROL_FD,
                          error_set(&error, fd, "open the archive's %.200s; save the image again", path), &error);
    }
}

int worker_run_unpack(const struct image_task *task, struct error *error)
{
    struct unpacked unpacked;
    struct owners owners;
    int root_fd, r;

    if ((r = owners_choose(task->user, &owners, error)) < 0)
        return r;
    root_fd = confine_to_new_layer(&owners, *task->layer_fds, error);
    if (root_fd < 0)
        return root_fd;
    if ((r = unpack(task->archive_fd, root_fd, &owners, &unpacked, error)) == 0 && report(&unpacked) == 0)
        serve_files(root_fd);
    leave(r, error);
}

int worker_run_export(const struct image_task *task, struct error *error)
{
    struct image image = { .fields = task->fields, .layer_count = task->layer_count };
    struct oci_layout layout = { task->archive_fd, task->name, geteuid(), getegid() };
    struct owners owners;
    int r;

    if ((r = owners_choose(task->user, &owners, error)) < 0)
        return r;
    r = confine_to_reading(&owners, task->layer_fds, image.layer_count, error);
    if (r < 0)
        return r;
    if ((r = layout_write(&layout, &image, task->layer_fds, error)) == 0)
        message_send(PROCESS_CONTROL_FD, WORK_DONE, SPAN(""), NULL, 0);
    leave(r, error);
}
