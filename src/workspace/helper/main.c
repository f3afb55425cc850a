#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper.h"
#include "proto/helper_requests.h"
#include "workspace/helper/copy_layer.h"
#include "workspace/review/apply.h"
#include "workspace/review/baseline_scan.h"
#include "workspace/review/report.h"
#include "workspace/sync/sync.h"

#include <limits.h>

static int remove_folder(struct tree_request *request, struct error *error)
{
    char name[FOLDER_NAME_BYTES + 1];
    int r = span_copy(wire_get_blob(&request->body), name, sizeof(name)) ? 0 : error_set(error, -EPROTO, "read a name");

    if (r < 0 || (r = owners_enter(&request->owners, error)) < 0)
        return r;
    r = tree_remove(request->fds[0], name);
    return r < 0 ? error_set(error, r, "remove " FOLDERS_NAME "/%s from the store; remove it as root", name) : 0;
}

static const struct {
    int (*serve)(struct tree_request *request, struct error *error);
    size_t fd_count;
} requests[TREE_DONE] = {
    [TREE_REMOVE] = { remove_folder, 1 },     [TREE_COPY] = { tree_copy, 2 },   [TREE_BASELINE] = { tree_baseline, 2 },
    [TREE_DIFF] = { tree_diff, 4 },           [TREE_APPLY] = { tree_apply, 4 }, [TREE_SYNC] = { tree_sync, 4 },
    [TREE_FIND_WORK] = { tree_find_work, 3 },
};

static int serve(struct message *message, struct reader *body, struct error *error)
{
    struct tree_request request = { .fds = message->fds, .cancel_fd = PROCESS_CONTROL_FD };
    char user[NAME_MAX + 1];
    int r;

    if (message->type >= COUNT(requests) || !requests[message->type].serve ||
        message->fd_count != requests[message->type].fd_count || !span_copy(wire_get_blob(body), user, sizeof(user)))
        return error_set(error, -EPROTO, "read the request");
    request.body = *body;
    if ((r = owners_choose(user, &request.owners, error)) == 0 &&
        (r = requests[message->type].serve(&request, error)) == 0)
        r = request.answer.failed ? error_memory(error)
                                  : message_send(PROCESS_CONTROL_FD, TREE_DONE, buf_span(&request.answer), NULL, 0);
    buf_free(&request.answer);
    return r;
}

int main(void)
{
    return helper_main(serve);
}
