#include "backend/remote/keeper.h"

#include "base/fd.h"

void *remote_guest_new(struct guest *guest, size_t state_bytes, const char *helper)
{
    struct remote_guest *state = guest->state = calloc(1, state_bytes);

    if (state)
        *state = (struct remote_guest){ REMOTE_INIT(helper), WORKSPACE_COPY_INIT };
    return state;
}

void remote_guest_free(struct guest *guest)
{
    struct remote_guest *state = guest->state;

    remote_close(&state->remote);
    workspace_copy_free(&state->copy);
    free(state);
}

int remote_guest_choose_folder(struct guest *guest, const char *base, struct error *error)
{
    const struct workspace_copy *copy = &((const struct remote_guest *)guest->state)->copy;

    if (!path_join(guest->folder, copy->path[0] ? copy->folder : base, span_of(spec_get(guest->spec, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
    return 0;
}

void remote_guest_begin_start(struct guest *guest)
{
    struct remote_guest *state = guest->state;

    state->remote.frame_io.cancel_fd = state->copy.cancel_fd = PROCESS_CONTROL_FD;
}

int remote_guest_end_start(struct guest *guest, struct error *error)
{
    struct remote_guest *state = guest->state;

    state->remote.frame_io.cancel_fd = state->copy.cancel_fd = -1;
    guest->is_tunnelled = true;
    guest->channel_fd = fcntl(state->remote.fds[REMOTE_GUEST_STREAM], F_DUPFD_CLOEXEC, 0);
    return guest->channel_fd < 0 ? error_set(error, -errno, "open the channel") : 0;
}

int remote_guest_push(struct guest *guest, bool resets, struct error *error)
{
    struct remote_guest *state = guest->state;

    state->copy.in_fd = state->copy.out_fd = state->remote.fds[REMOTE_SYNC_STREAM];
    return remote_explain(&state->remote, workspace_copy_push(&state->copy, guest, resets, error), error);
}

int remote_guest_pull(struct guest *guest, bool is_last, struct error *error)
{
    struct remote_guest *state = guest->state;

    return remote_explain(&state->remote, workspace_copy_pull(&state->copy, guest, is_last, error), error);
}

bool remote_guest_shows(const struct guest *guest, const char *path)
{
    return workspace_copy_shows(&((const struct remote_guest *)guest->state)->copy, path);
}
