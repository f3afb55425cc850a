#include "workspace/cp/host_end.h"

#include "workspace/cp/inward.h"
#include "workspace/cp/outward.h"

#define PATIENCE_MS 60000

int cp_host_end_locate(const struct cp_host_end *end, const char *below, char *out)
{
    return path_join(out, end->task.path, span_of(below + (below[0] == '/'))) ? 0 : -ENAMETOOLONG;
}

int cp_host_end_mask(const struct cp_host_end *end, struct span text, char *out)
{
    return span_copy(text, out, PATH_MAX) ? MIN(value_mask_apply(end->values, out, text.len, 0, NULL), 0)
                                          : -ENAMETOOLONG;
}

int cp_host_end_mention(const struct cp_host_end *end, struct path_list *list, const char *path)
{
    char top[PATH_MAX], masked[PATH_MAX];
    int r = cp_host_end_locate(end, "", top);

    if (r == 0)
        r = cp_host_end_mask(end, span_of(strcmp(path, top) == 0 ? path_base(path) : path_below(path, top)), masked);
    if (r == 0)
        path_list_add(list, masked);
    return r < 0 ? r : buf_status(&list->text);
}

static void host_end_free(struct cp_host_end *end)
{
    judge_free(end->judge);
    path_rules_free(&end->rules);
    value_mask_free(end->values);
    frame_io_free(&end->io);
    tree_result_free(&end->result);
}

static int check_mounts(const struct cp_task *task, struct error *error)
{
    struct cp_task here = *task;

    cp_task_identify(&here);
    if (here.device == task->device && here.inode == task->inode)
        return 0;
    return error_refuse(error,
                        "%s has just been replaced, or is another file where the sandbox was started; try again, or "
                        "stop the sandbox first",
                        task->path);
}

int cp_host_end_serve(struct message *request, struct reader *body, struct error *error)
{
    AUTO(host_end_free) struct cp_host_end end = { 0 };
    AUTO_STRV struct strv readable = { 0 };
    AUTO_BUF struct buf answer = { 0 };
    int r = cp_task_get(request, body, &end.task);

    path_rules_get(body, &end.rules);
    end.values = value_mask_get(body);
    if (r < 0 || body_end(body) < 0)
        return error_set(error, -EPROTO, "read the request");
    end.io = (struct frame_io){ end.task.stream_fd, end.task.stream_fd, PROCESS_CONTROL_FD, PATIENCE_MS };
    if ((r = check_mounts(&end.task, error)) < 0 || (r = judge_open(&end.rules, &readable, &end.judge, error)) < 0 ||
        (r = end.task.is_out ? cp_outward(&end, error) : cp_inward(&end, error)) < 0)
        return r;
    tree_result_put(&answer, &end.result);
    return answer.failed || end.result.notices.failed || end.result.warnings.failed
               ? error_memory(error)
               : message_send(PROCESS_CONTROL_FD, TREE_DONE, buf_span(&answer), NULL, 0);
}
