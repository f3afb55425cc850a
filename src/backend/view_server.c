#include "backend/view_server.h"

#include "base/clock.h"
#include "base/fd.h"
#include "workspace/git/excludes.h"
#include "workspace/stand_in/value_mask.h"

#include <poll.h>
#include <signal.h>

#define LAST_WORDS_MAX_MS 2000

int view_server_check_device(struct error *error)
{
    AUTO_CLOSE int fd = open(VIEW_DEVICE, O_RDWR | O_CLOEXEC);
    int code = errno;

    if (fd >= 0)
        return 0;
    if (errno_is_scarcity(code))
        return error_set(error, -code, "open " VIEW_DEVICE);
    return error_report(error, -ENODEV, VIEW_DEVICE " cannot be opened (%s); %s", strerror(code),
                        code == EACCES ? "run 'sudo chmod 666 " VIEW_DEVICE "'"
                                       : "run 'sudo modprobe fuse', or start the container with --device " VIEW_DEVICE);
}

int view_server_list_roots(const struct path_rules *rules, struct strv *out)
{
    FOR_EACH (const struct path_share, share, rules->shares, rules->share_count) {
        bool is_root = true;

        FOR_EACH (const struct path_share, other, rules->shares, rules->share_count)
            is_root &= !path_within(share->path, other->path) || strcmp(share->path, other->path) == 0;
        if (is_root)
            strv_add_once(out, share->path);
    }
    return out->failed ? -ENOMEM : 0;
}

void view_server_put_settings(struct buf *out, const struct guest *guest)
{
    path_rules_put(out, &guest->rules);
    value_mask_put(out, guest->spec, &guest->former);
}

int view_server_start(struct guest *guest, struct view_start *start, int *attach_fd, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = VIEW_START };
    AUTO_BUF struct buf excludes = { 0 };
    AUTO_CLOSE int servers_fd = -1;
    int r = fd_make_pair(attach_fd, &servers_fd, error);

    if (r < 0)
        return r;
    git_excludes_read(guest->spec, &excludes);
    request.body.failed |= excludes.failed;
    start->git_excludes = buf_span(&excludes);
    start->record_fd = guest->record.fd;
    start->attach_fd = servers_fd;
    view_start_put(&request, start);
    view_server_put_settings(&request.body, guest);
    return helper_send(&guest->view, &request, error);
}

int view_server_explain_loss(struct guest *guest, struct error *error)
{
    AUTO_MESSAGE struct message message = { 0 };
    uint64_t deadline_ms = clock_now_ms() + LAST_WORDS_MAX_MS;
    int r = 0;

    while (r == 0 && fd_await(guest->view.fd, POLLIN, -1, deadline_ms) == 0)
        r = helper_receive(&guest->view, &message, error);
    return r < 0 ? r : error_refuse(error, VIEW_HELPER " does not serve its mount; run 'hushbox doctor'");
}

void view_server_kill(struct guest *guest)
{
    if (guest->view.process.pid > 0)
        kill(guest->view.process.pid, SIGKILL);
    fd_close(&guest->view.fd);
}
