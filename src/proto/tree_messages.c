#include "proto/tree_messages.h"

#include "spec/spec.h"

#include <limits.h>

#define TASK_FDS(task) \
    { \
        &(task)->folder_fd, &(task)->workspace_fd, &(task)->changes_fd, &(task)->input_fd, &(task)->output_fd \
    }

/* A bit for each of TASK_FDS. */
enum {
    FOLDER = 1 << 0,
    WORKSPACE = 1 << 1,
    CHANGES = 1 << 2,
    INPUT = 1 << 3,
    OUTPUT = 1 << 4,
};

static const uint8_t fds_of_type[TREE_DONE] = {
    [TREE_REMOVE] = FOLDER,
    [TREE_COPY] = CHANGES | OUTPUT,
    [TREE_BASELINE] = FOLDER | WORKSPACE,
    [TREE_DIFF] = OUTPUT,
    [TREE_APPLY] = OUTPUT,
    [TREE_UNDO] = OUTPUT,
    [TREE_SYNC] = FOLDER | WORKSPACE | CHANGES | INPUT | OUTPUT,
    [TREE_SERVE_COPY] = FOLDER | WORKSPACE | INPUT,
};

static unsigned optional_fds_of(uint32_t type)
{
    bool is_review = type == TREE_DIFF || type == TREE_APPLY || type == TREE_DISCARD || type == TREE_FIND_WORK;

    return is_review ? FOLDER | WORKSPACE | CHANGES : 0;
}

void tree_task_put(struct message *out, const struct tree_task *task)
{
    const int *const fds[] = TASK_FDS(task);
    unsigned given = fds_of_type[task->type];

    for (size_t i = 0; i < COUNT(fds); i++)
        given |= *fds[i] < 0 ? 0 : optional_fds_of(task->type) & 1U << i;
    out->type = task->type;
    wire_put_u8(&out->body, (uint8_t)given);
    body_put_string(&out->body, task->user);
    body_put_string(&out->body, task->name);
    wire_put_u32(&out->body, task->flags);
    wire_put_strv(&out->body, &task->caller);
    body_put_string(&out->body, task->workspace);
    wire_put_strv(&out->body, &task->paths);
    wire_put_blob(&out->body, task->settings);
    body_put_string(&out->body, task->only);
    wire_put_u64(&out->body, task->values_id);
    wire_put_u8(&out->body, task->record_fd > 0);
    for (size_t i = 0; i < COUNT(fds); i++)
        if (given & 1U << i)
            message_add_copy(out, *fds[i]);
    if (task->record_fd > 0)
        message_add_copy(out, task->record_fd);
}

int tree_task_get(const struct message *message, struct reader *body, struct tree_task *out)
{
    int *const fds[] = TASK_FDS(out);
    unsigned wanted = wire_get_u8(body);
    size_t next = 0;

    if (!message->type || message->type >= TREE_DONE ||
        (wanted & ~optional_fds_of(message->type)) != fds_of_type[message->type])
        return -EPROTO;
    out->type = message->type;
    out->user = body_get_string(body, NAME_MAX);
    out->name = body_get_string(body, SPEC_NAME_MAX_BYTES);
    out->flags = wire_get_u32(body);
    wire_get_strv(body, &out->caller);
    out->workspace = body_get_string(body, PATH_MAX - 1);
    wire_get_strv(body, &out->paths);
    out->settings = wire_get_blob(body);
    out->only = body_get_string(body, NAME_MAX);
    out->values_id = wire_get_u64(body);

    bool has_record = wire_get_u8(body);
    if (message->fd_count != (size_t)__builtin_popcount(wanted) + has_record)
        return -EPROTO;
    for (size_t i = 0; i < COUNT(fds); i++)
        *fds[i] = wanted & 1U << i ? message->fds[next++] : -1;
    out->record_fd = has_record ? message->fds[next] : -1;
    return body_end(body);
}

void tree_result_free(struct tree_result *result)
{
    strv_free(&result->notices);
    strv_free(&result->warnings);
    buf_free(&result->due);
    buf_free(&result->stranded);
    buf_free(&result->held);
    buf_free(&result->digest);
    buf_free(&result->git_excludes);
    buf_free(&result->git_stand_ins);
}

void tree_result_put(struct buf *out, const struct tree_result *result)
{
    wire_put_u64(out, result->layer_bytes);
    wire_put_strv(out, &result->notices);
    wire_put_strv(out, &result->warnings);
    wire_put_blob(out, buf_span(&result->due));
    wire_put_blob(out, buf_span(&result->stranded));
    wire_put_blob(out, buf_span(&result->held));
    wire_put_blob(out, buf_span(&result->digest));
    wire_put_blob(out, buf_span(&result->git_excludes));
    wire_put_blob(out, buf_span(&result->git_stand_ins));
    out->failed |= result->due.failed || result->stranded.failed || result->held.failed || result->digest.failed ||
                   result->git_excludes.failed || result->git_stand_ins.failed;
}

int tree_result_get(struct span body, struct tree_result *out)
{
    struct reader reader = reader_of(body);

    out->layer_bytes = wire_get_u64(&reader);
    wire_get_strv(&reader, &out->notices);
    wire_get_strv(&reader, &out->warnings);
    buf_add(&out->due, wire_get_blob(&reader));
    buf_add(&out->stranded, wire_get_blob(&reader));
    buf_add(&out->held, wire_get_blob(&reader));
    buf_add(&out->digest, wire_get_blob(&reader));
    buf_add(&out->git_excludes, wire_get_blob(&reader));
    buf_add(&out->git_stand_ins, wire_get_blob(&reader));
    if (out->git_excludes.failed || out->git_stand_ins.failed || out->notices.failed || out->warnings.failed ||
        out->due.failed || out->stranded.failed || out->held.failed || out->digest.failed)
        return -ENOMEM;
    return body_end(&reader);
}

int tree_call(const struct tree_task *task, struct tree_result *out, struct error *error)
{
    AUTO_MESSAGE struct message request = { 0 };
    AUTO_MESSAGE struct message answer = { 0 };

    tree_task_put(&request, task);

    int r = helper_call(TREE_HELPER, &request, &answer, error);
    if (r < 0 || !out || (r = tree_result_get(buf_span(&answer.body), out)) == 0)
        return r;
    return r == -ENOMEM ? error_memory(error) : error_set(error, r, "hear from " TREE_HELPER);
}
