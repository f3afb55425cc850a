#include "backend/remote/workspace_copy.h"

#include "base/fd.h"
#include "base/tree.h"
#include "proto/tree_messages.h"
#include "store/folder.h"
#include "workspace/stand_in/value_mask.h"

#include <poll.h>
#include <sha2.h>

int guest_copies_take_values(struct guest *guest, struct error *error)
{
    struct guest_copies *copies = guest->copies;
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA2_CTX context;

    buf_free(&copies->values);
    value_mask_put(&copies->values, guest->spec, &guest->former);
    if (copies->values.failed)
        return error_memory(error);
    SHA256Init(&context);
    SHA256Update(&context, (const uint8_t *)buf_string(&copies->values), buf_len(&copies->values));
    SHA256Final(digest, &context);
    explicit_bzero(&context, sizeof(context));
    if (memcmp(digest, copies->values_digest, sizeof(digest)) == 0)
        return 0;

    /* The id is stored. The digest is not, as a weak value could be guessed from it. */
    int r = random_fill(&copies->values_id, sizeof(copies->values_id));
    if (r < 0)
        return error_set(error, r, "get random bytes");
    memcpy(copies->values_digest, digest, sizeof(digest));
    return 0;
}

/* Starts the other end of a copy on this machine. It ends when `stream_fd` is closed. */
static int start_server(const struct workspace_copy *copy, const struct spec *spec, struct helper *server,
                        int *stream_fd, struct error *error)
{
    AUTO_MESSAGE struct message request = { 0 };
    AUTO_CLOSE int its_fd = -1;
    int r = fd_make_pair(stream_fd, &its_fd, error);

    if (r < 0)
        return r;
    /* With `folder_fd` it shares the lock on the copy, so no later run takes that while it still writes. */
    tree_task_put(&request, &(struct tree_task){ .type = TREE_SERVE_COPY,
                                                 .user = spec_caller(spec, "USER"),
                                                 .flags = copy->returns ? 0 : SYNC_APART,
                                                 .folder_fd = copy->folder_fd,
                                                 .workspace_fd = copy->files_fd,
                                                 .input_fd = its_fd });
    return helper_send(server, &request, error);
}

static int ask_helper(const struct tree_task *task, struct guest *guest, struct error *error)
{
    AUTO_HELPER struct helper helper = HELPER_INIT(TREE_HELPER);
    AUTO_MESSAGE struct message request = { 0 };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    int r;

    tree_task_put(&request, task);
    if ((r = helper_send(&helper, &request, error)) < 0)
        return r;
    if (fd_await(helper.fd, POLLIN, guest->copies->cancel_fd, 0) == -ECANCELED)
        return error_set(error, -ECANCELED, "copy the workspace");
    if ((r = helper_receive(&helper, &answer, error)) < 0)
        return r;
    /* A pull has been made, even if its notes are lost. */
    if (tree_result_get(buf_span(&answer.body), &result) < 0 && !(task->flags & SYNC_PULL))
        return error_memory(error);
    strv_add_all(&guest->notices, &result.notices);
    strv_add_all(&guest->warnings, &result.warnings);
    buf_add(&guest->git_excludes, buf_span(&result.git_excludes));
    buf_add(&guest->git_stand_ins, buf_span(&result.git_stand_ins));
    return guest->git_excludes.failed || guest->git_stand_ins.failed ? error_memory(error) : 0;
}

static int run_sync(const struct workspace_copy *copy, struct guest *guest, const struct path_rules *rules,
                    int record_fd, uint32_t flags, struct error *error)
{
    const struct spec *spec = guest->spec;
    bool is_private = copy->files_fd >= 0;
    AUTO_HELPER struct helper server = HELPER_INIT(TREE_HELPER);
    AUTO_CLOSE int own_stream_fd = -1;
    AUTO_BUF struct buf settings = { 0 };
    AUTO_CLOSE int workspace_fd = tree_open_real(copy->path, (copy->only[0] ? O_PATH : O_RDONLY) | O_DIRECTORY);
    int r;

    if (workspace_fd < 0)
        return error_set(error, workspace_fd, "open %s, to copy it", copy->path);
    path_rules_put(&settings, rules);
    if (!(flags & SYNC_PULL))
        buf_add(&settings, buf_span(&guest->copies->values));
    if (settings.failed)
        return error_memory(error);
    if (is_private && (r = start_server(copy, spec, &server, &own_stream_fd, error)) < 0)
        return r;
    return ask_helper(
        &(struct tree_task){
            .type = TREE_SYNC,
            .user = spec_caller(spec, "USER"),
            .name = spec_get(spec, OPTION_NAME),
            .flags = flags | (copy->is_layered ? SYNC_APART : 0) | (is_private ? SYNC_WHOLE : 0),
            .caller = spec->caller,
            .workspace = copy->path,
            .settings = buf_span(&settings),
            .folder_fd = copy->folder_fd,
            .workspace_fd = workspace_fd,
            .changes_fd = copy->is_layered && copy->returns ? guest->data_fd : copy->folder_fd,
            .input_fd = is_private ? own_stream_fd : copy->stream_fd,
            .output_fd = is_private ? own_stream_fd : copy->stream_fd,
            .record_fd = record_fd,
            .only = copy->only,
            .values_id = guest->copies->values_id,
        },
        guest, error);
}

int workspace_copy_push(const struct workspace_copy *copy, struct guest *guest, bool resets, struct error *error)
{
    int record_fd = copy->returns || copy->is_layered ? guest->record.fd : -1;

    return copy->path[0] ? run_sync(copy, guest, &guest->rules, record_fd, resets ? SYNC_RESET : 0, error) : 0;
}

int workspace_copy_pull(const struct workspace_copy *copy, struct guest *guest, bool is_last, struct error *error)
{
    uint32_t flags = SYNC_PULL | (is_last ? SYNC_LAST : 0);

    return copy->returns ? run_sync(copy, guest, &guest->rules, guest->record.fd, flags, error) : 0;
}

int workspace_copy_recover(const struct workspace_copy *copy, struct guest *guest, const struct path_rules *rules,
                           int record_fd, struct error *error)
{
    return run_sync(copy, guest, rules, record_fd, SYNC_PULL | SYNC_LAST, error);
}

int workspace_copy_mark_unfetched(const struct workspace_copy *copy, struct error *error)
{
    if (copy->returns && mknodat(copy->folder_fd, FOLDER_UNFETCHED, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return error_set(error, -errno, "make a file in the store; free some space there");
    return 0;
}

bool workspace_copy_is_unfetched(const struct workspace_copy *copy)
{
    return copy->folder_fd >= 0 && faccessat(copy->folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0;
}
