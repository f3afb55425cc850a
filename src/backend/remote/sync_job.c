#include "backend/remote/sync_job.h"

#include "backend/remote/keeper.h"

static void call_backend(struct sync_job *sync)
{
    if (sync->explains_loss && !sync->backend->explain_loss(sync->guest, &sync->explanation))
        sync->explanation.message[0] = '\0';
    sync->result = sync->backend->sync(sync->guest, sync->moment, &sync->error);
}

static void put_changes(struct buf *out, const struct sync_job *sync)
{
    const struct remote_guest *state = sync->guest->state;

    wire_put_u16(out, (uint16_t)-sync->result);
    body_put_string(out, sync->error.message);
    body_put_string(out, sync->explanation.message);
    body_put_string(out, state->remote.loss.message);
    wire_put_u8(out, state->remote.ran_out_of_memory);
    wire_put_blob(out, buf_span(&state->remote.frame_io.in));
    wire_put_strv(out, &state->copy.ever_hidden);
    wire_put_strv(out, &sync->guest->notices);
    wire_put_strv(out, &sync->guest->warnings);
}

static void get_error(struct reader *reader, struct error *out)
{
    span_copy(span_of(body_get_string(reader, sizeof(out->message) - 1)), out->message, sizeof(out->message));
}

static int get_changes(struct reader reader, struct sync_job *sync)
{
    struct remote_guest *state = sync->guest->state;
    AUTO_STRV struct strv hidden = { 0 };

    sync->result = -(int)wire_get_u16(&reader);
    get_error(&reader, &sync->error);
    get_error(&reader, &sync->explanation);
    get_error(&reader, &state->remote.loss);
    state->remote.ran_out_of_memory = wire_get_u8(&reader);
    buf_clear(&state->remote.frame_io.in);
    buf_add(&state->remote.frame_io.in, wire_get_blob(&reader));
    wire_get_strv(&reader, &hidden);
    for (size_t i = state->copy.ever_hidden.count; i < hidden.count; i++)
        strv_add(&state->copy.ever_hidden, span_of(hidden.items[i]));
    wire_get_strv(&reader, &sync->guest->notices);
    wire_get_strv(&reader, &sync->guest->warnings);
    return reader.failed || state->remote.frame_io.in.failed ? -ENOMEM : 0;
}

static int work(void *context, struct buf *answer, struct error *error)
{
    struct sync_job *sync = context;
    struct remote_guest *state = sync->guest->state;

    state->remote.frame_io.cancel_fd = state->copy.cancel_fd = PROCESS_CONTROL_FD;
    /* The keeper still has the earlier notes, so the job sends back only new ones. */
    strv_free(&sync->guest->notices);
    strv_free(&sync->guest->warnings);
    call_backend(sync);
    put_changes(answer, sync);
    return answer->failed ? error_memory(error) : 0;
}

void sync_job_start(struct sync_job *sync)
{
    const struct remote_guest *state = sync->guest->state;
    const int *streams = state->remote.fds;
    const int lent_fds[] = {
        streams[REMOTE_CONTROL_STREAM], streams[REMOTE_GUEST_STREAM], streams[REMOTE_SYNC_STREAM],
        state->remote.helper.fd,        state->copy.folder_fd,        sync->guest->data_fd,
    };

    sync->job = (struct job){ HELPER_INIT("the copy of the guest's files") };
    /* Around a command, only a workspace is copied. */
    if (!state->copy.path[0] && (sync->moment == SYNC_BEFORE_COMMAND || sync->moment == SYNC_AFTER_COMMAND))
        return;
    sync->result = job_start(&sync->job, work, sync, lent_fds, COUNT(lent_fds), &sync->error);
    /* It is better to hold up the keeper than to lose the guest's work for want of a process. */
    if (sync->result < 0 && sync->moment == SYNC_AT_END)
        call_backend(sync);
}

void sync_job_finish(struct sync_job *sync)
{
    struct remote_guest *state = sync->guest->state;
    AUTO_MESSAGE struct message answer = { 0 };
    int r = job_finish(&sync->job, &answer, &sync->error);

    if (r == 0 && get_changes(reader_of(buf_span(&answer.body)), sync) < 0)
        r = error_memory(&sync->error);
    if (r == 0)
        return;
    sync->result = r;
    /* Drop the connection, or the next save would read the rest of this failed save as its own start. */
    if (sync->moment == SYNC_FOR_SNAPSHOT)
        remote_lose(&state->remote, -ECANCELED, NULL);
}
