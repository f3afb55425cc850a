#include "backend/remote/sync_job.h"

#include "backend/remote/remote.h"
#include "backend/remote/workspace_copy.h"

#include <stddef.h>

static void call_backend(struct sync_job *sync)
{
    if (sync->explains_loss && !sync->backend->explain_loss(sync->guest, &sync->explanation))
        sync->explanation.message[0] = '\0';
    sync->result = sync->backend->sync(sync->guest, sync->moment, &sync->error);
}

static void put_changes(struct buf *out, const struct sync_job *sync)
{
    wire_put_u16(out, (uint16_t)-sync->result);
    body_put_string(out, sync->error.message);
    body_put_string(out, sync->explanation.message);
    if (sync->guest->copies->remote)
        remote_put_progress(out, sync->guest->copies->remote);
    wire_put_strv(out, &sync->guest->notices);
    wire_put_strv(out, &sync->guest->warnings);
    wire_put_blob(out, buf_span(&sync->guest->git_excludes));
    wire_put_blob(out, buf_span(&sync->guest->git_stand_ins));
}

static void get_error(struct reader *reader, struct error *out)
{
    span_copy(span_of(body_get_string(reader, sizeof(out->message) - 1)), out->message, sizeof(out->message));
}

static void get_git_list(struct reader *reader, struct sync_job *sync, struct buf *list)
{
    struct span fresh = wire_get_blob(reader);

    if (sync->moment != SYNC_BEFORE_COMMAND || sync->result < 0 || reader->failed || span_equal(fresh, buf_span(list)))
        return;
    buf_clear(list);
    buf_add(list, fresh);
    reader->failed |= list->failed;
    sync->has_new_git_lists = true;
}

static int get_changes(struct reader reader, struct sync_job *sync)
{
    sync->result = -(int)wire_get_u16(&reader);
    get_error(&reader, &sync->error);
    get_error(&reader, &sync->explanation);
    if (sync->guest->copies->remote)
        remote_get_progress(&reader, sync->guest->copies->remote);
    wire_get_strv(&reader, &sync->guest->notices);
    wire_get_strv(&reader, &sync->guest->warnings);
    get_git_list(&reader, sync, &sync->guest->git_excludes);
    get_git_list(&reader, sync, &sync->guest->git_stand_ins);
    return reader.failed ? -ENOMEM : 0;
}

/* Copies all of the guest and its state that does not come back. */
static void put_rest(struct buf *out, const struct guest *guest)
{
    const char *state = guest->state, *remote = (const char *)guest->copies->remote;
    const char *progress = remote ? remote + offsetof(struct remote, frame_io) : state;
    const char *past = remote ? remote + sizeof(struct remote) : state;
    struct guest rest;

    memcpy(&rest, guest, sizeof(rest));
    memset(&rest.notices, 0, sizeof(rest.notices));
    memset(&rest.warnings, 0, sizeof(rest.warnings));
    memset(&rest.git_excludes, 0, sizeof(rest.git_excludes));
    memset(&rest.git_stand_ins, 0, sizeof(rest.git_stand_ins));
    buf_add(out, span_make(&rest, sizeof(rest)));
    buf_add(out, span_make(state, (size_t)(progress - state)));
    buf_add(out, span_make(past, guest->copies->state_bytes - (size_t)(past - state)));
}

static int work(void *context, struct buf *answer, struct error *error)
{
    struct sync_job *sync = context;
    struct guest_copies *copies = sync->guest->copies;
    AUTO_BUF struct buf before = { 0 };
    AUTO_BUF struct buf after = { 0 };

    copies->cancel_fd = PROCESS_CONTROL_FD;
    if (copies->remote)
        copies->remote->frame_io.cancel_fd = PROCESS_CONTROL_FD;
    /* The keeper still has the earlier notes, so the job sends back only new ones. */
    strv_free(&sync->guest->notices);
    strv_free(&sync->guest->warnings);
    buf_free(&sync->guest->git_excludes);
    buf_free(&sync->guest->git_stand_ins);
    put_rest(&before, sync->guest);
    call_backend(sync);
    put_rest(&after, sync->guest);
    put_changes(answer, sync);
    if (answer->failed || before.failed || after.failed)
        return error_memory(error);
    if (sync->moment != SYNC_AT_END && !span_equal(buf_span(&before), buf_span(&after)))
        return error_report(error, -ENOTRECOVERABLE,
                            "a copy changed state that cannot come back from it; report this as a bug");
    return 0;
}

static int start_job(struct sync_job *sync)
{
    const struct guest *guest = sync->guest;
    const struct guest_copies *copies = guest->copies;
    AUTO_FREE int *lent_fds = calloc(2 * copies->count + REMOTE_STREAM_COUNT + 3, sizeof(int));
    size_t count = 0;

    if (!lent_fds)
        return error_memory(&sync->error);
    lent_fds[count++] = guest->data_fd;
    lent_fds[count++] = guest->record.fd;
    for (size_t i = 0; i < copies->count; i++) {
        lent_fds[count++] = copies->items[i].folder_fd;
        lent_fds[count++] = copies->items[i].files_fd;
    }
    for (size_t i = 0; i < REMOTE_STREAM_COUNT && copies->remote; i++)
        lent_fds[count++] = copies->remote->fds[i];
    if (copies->remote)
        lent_fds[count++] = copies->remote->helper.fd;
    return job_start(&sync->job, work, sync, lent_fds, count, &sync->error);
}

static bool has_work(const struct guest_copies *copies, enum sync_moment moment)
{
    if (copies->remote && (moment == SYNC_FOR_SNAPSHOT || moment == SYNC_AT_END))
        return true;
    for (size_t i = 0; i < copies->count; i++)
        if (moment == SYNC_BEFORE_COMMAND || (copies->items[i].returns && moment != SYNC_FOR_SNAPSHOT))
            return true;
    return false;
}

void sync_job_start(struct sync_job *sync)
{
    struct guest_copies *copies = sync->guest->copies;

    sync->job = (struct job){ HELPER_INIT("the copy of the guest's files") };
    if (!has_work(copies, sync->moment))
        return;
    if (sync->moment != SYNC_BEFORE_COMMAND ||
        (sync->result = guest_copies_take_values(sync->guest, &sync->error)) == 0)
        sync->result = start_job(sync);
    buf_free(&copies->values);
    /* It is better to hold up the keeper than to lose the guest's work for want of a process. */
    if (sync->result < 0 && sync->moment == SYNC_AT_END)
        call_backend(sync);
}

void sync_job_finish(struct sync_job *sync)
{
    struct remote *remote = sync->guest->copies->remote;
    AUTO_MESSAGE struct message answer = { 0 };
    int r = job_finish(&sync->job, &answer, &sync->error);

    if (r == 0 && get_changes(reader_of(buf_span(&answer.body)), sync) < 0)
        r = error_memory(&sync->error);
    if (r == 0)
        return;
    sync->result = r;
    /* Drop the connection, or the next save would read the rest of this failed save as its own start. */
    if (sync->moment == SYNC_FOR_SNAPSHOT && remote)
        remote_lose(remote, -ECANCELED, NULL);
}
