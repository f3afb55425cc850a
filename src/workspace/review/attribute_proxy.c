#include "workspace/review/attribute_proxy.h"

#include "base/attributes.h"
#include "base/fd.h"
#include "proto/message.h"

/* A request is only these descriptors, and an answer only its type, which is the errno. */
enum {
    OLD_FD,
    NEW_FD,
    FD_COUNT,
};

static _Noreturn void serve(int fd)
{
    /* With the helper's descriptors open here, the helper's caller would wait for this process too. */
    if (dup2(fd, STDIN_FILENO) < 0 || close_range(STDIN_FILENO + 1, ~0U, 0) < 0)
        _exit(EXIT_FAILURE);
    for (;;) {
        AUTO_MESSAGE struct message request = { 0 };

        if (message_receive(STDIN_FILENO, &request) < 0 || request.fd_count != FD_COUNT)
            _exit(EXIT_SUCCESS);
        message_send(STDIN_FILENO, (uint32_t)-attributes_keep(request.fds[OLD_FD], request.fds[NEW_FD]), SPAN(""), NULL,
                     0);
    }
}

int attribute_proxy_start(struct attribute_proxy *proxy, struct error *error)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r = fd_make_pair(&ours, &theirs, error);

    if (r < 0)
        return r;

    pid_t pid = fork();
    if (pid < 0)
        return error_set(error, -errno, "start a process");
    if (pid == 0)
        serve(theirs);
    *proxy = (struct attribute_proxy){ { pid }, fd_take(&ours) };
    return 0;
}

void attribute_proxy_end(struct attribute_proxy *proxy)
{
    if (!proxy->process.pid)
        return;
    fd_close(&proxy->fd);
    process_wait(&proxy->process);
}

int attribute_proxy_keep(const struct attribute_proxy *proxy, int old_fd, int new_fd)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r;

    if (!attributes_differ(old_fd, new_fd))
        return 0;
    if (!proxy->process.pid)
        return attributes_keep(old_fd, new_fd);
    if ((r = message_send(proxy->fd, 0, SPAN(""), (int[]){ [OLD_FD] = old_fd, [NEW_FD] = new_fd }, FD_COUNT)) < 0 ||
        (r = message_receive(proxy->fd, &answer)) < 0)
        return r;
    return -(int)answer.type;
}
