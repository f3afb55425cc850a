#include "base/fd.h"
#include "base/tree.h"
#include "workspace/cp/host_end.h"
#include "workspace/helper/copy_layer.h"
#include "workspace/record/undo_command.h"
#include "workspace/review/baseline.h"
#include "workspace/review/commands.h"
#include "workspace/sync/sync.h"

static int remove_folder(struct tree_request *request, struct error *error)
{
    const char *name = request->task.name;

    if (strlen(name) > FOLDER_NAME_BYTES)
        return error_set(error, -EPROTO, "read a name");

    int r = owners_enter(&request->owners, error);
    if (r < 0)
        return r;
    r = tree_remove(request->task.folder_fd, name);
    return r < 0 ? error_set(error, r, "remove " FOLDERS_NAME "/%s from the store; remove it as root", name) : 0;
}

static int (*const performers[TREE_DONE])(struct tree_request *request, struct error *error) = {
    [TREE_REMOVE] = remove_folder,       [TREE_COPY] = copy_layer_run,        [TREE_BASELINE] = baseline_scan_run,
    [TREE_DIFF] = review_run_diff,       [TREE_APPLY] = review_run_apply,     [TREE_SYNC] = sync_run,
    [TREE_SERVE_COPY] = sync_run_server, [TREE_DISCARD] = review_run_discard, [TREE_FIND_WORK] = review_run_find_work,
    [TREE_UNDO] = undo_command_run,
};

static int serve_task(struct message *message, struct reader *body, struct error *error)
{
    struct tree_request request = { .cancel_fd = PROCESS_CONTROL_FD };
    AUTO_BUF struct buf answer = { 0 };
    int r = tree_task_get(message, body, &request.task) < 0 ? error_set(error, -EPROTO, "read the request") : 0;

    if (r == 0 && (r = owners_choose(request.task.user, &request.owners, error)) == 0 &&
        (r = performers[request.task.type](&request, error)) == 0) {
        tree_result_put(&answer, &request.result);
        r = answer.failed ? error_memory(error)
                          : message_send(PROCESS_CONTROL_FD, TREE_DONE, buf_span(&answer), NULL, 0);
    }
    strv_free(&request.task.caller);
    strv_free(&request.task.paths);
    tree_result_free(&request.result);
    return r;
}

static int serve(struct message *message, struct reader *body, struct error *error)
{
    return message->type == TREE_CP ? cp_host_end_serve(message, body, error) : serve_task(message, body, error);
}

int main(void)
{
    return helper_main(serve);
}
