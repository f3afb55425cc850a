#include "backend/remote/keeper.h"

#include "backend/spec_rules.h"
#include "base/fd.h"
#include "base/text.h"
#include "workspace/git/git.h"

void *remote_guest_new(struct guest *guest, size_t state_bytes, const char *helper)
{
    struct remote_guest *state = guest->state = calloc(1, state_bytes);

    if (!state)
        return NULL;
    *state = (struct remote_guest){ REMOTE_INIT(helper),
                                    WORKSPACE_COPY_INIT,
                                    { &state->copy, 0, &state->remote, state_bytes, -1 } };
    guest->copies = &state->copies;
    return state;
}

void remote_guest_free(struct guest *guest)
{
    struct remote_guest *state = guest->state;

    remote_close(&state->remote);
    buf_free(&state->copies.values);
    guest->copies = NULL;
    free(state);
}

static int check_named_paths(const struct guest *guest, const char *workspace, struct error *error)
{
    static const enum option_id ids[] = { OPTION_HIDE, OPTION_SHOW };
    char real[PATH_MAX];

    /* A pod accepts a --hide outside the workspace, as `hushbox serve` hides its own files wherever they are. */
    for (size_t k = !guest_has(guest, BACKEND_USES_REMOTE_STORE); k < COUNT(ids); k++) {
        const struct strv *paths = &guest->spec->options[ids[k]];

        for (size_t i = 0; i < paths->count; i++)
            if (!workspace[0] || !realpath(paths->items[i], real) || !path_within(real, workspace))
                return error_refuse(error,
                                    "--%s %s is outside the workspace, which is all that a guest on another machine "
                                    "has of this one; leave it out",
                                    option_table[ids[k]].name, paths->items[i]);
    }
    return 0;
}

static bool git_leads_out(const char *workspace)
{
    struct repository repository;
    char entry[PATH_MAX];

    return path_join(entry, workspace, SPAN(".git")) && git_open(entry, &repository) &&
           !path_within(repository.common, workspace);
}

int remote_guest_plan_copy(struct guest *guest, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct workspace_copy *copy = guest->copies->items;
    int r = spec_rules_find_workspace(guest, copy->path, error);

    if (r == 0 && strcmp(copy->path, "/") == 0)
        return error_refuse(error, "--workspace / cannot be copied to another machine; name a project's folder");
    if (r < 0 || (r = spec_rules_make(guest, copy->path, for_real, error)) < 0 ||
        (r = check_named_paths(guest, copy->path, error)) < 0 || !copy->path[0])
        return r;
    guest->copies->count = 1;
    copy->is_layered = spec->workspace_mode == WORKSPACE_COW;
    copy->returns = spec->workspace_mode != WORKSPACE_READ_ONLY;
    if (git_leads_out(copy->path))
        strv_printf(&guest->notices, ".git leads out of the workspace, and that is not copied, so git will not work");
    /* The stand-in that was made of an env file has its plain values, which must not reach the other machine's disk. */
    FOR_EACH (struct spec_stand_in, source, guest->rules.sources, guest->rules.source_count)
        if (!spec_rules_is_login(spec, source))
            buf_free(&source->content);

    const struct path_share share = { copy->path, copy->returns, copy->is_layered };
    return path_rules_add_share(&guest->rules, &share) < 0 || spec_rules_fit_to_shares(&guest->rules) < 0
               ? error_memory(error)
               : 0;
}

static void describe_path(const char *workspace, const char *label, const char *path, struct buf *out)
{
    if (!workspace[0] || !path_within(path, workspace))
        return;
    buf_printf(out, "  %-11s ", label);
    text_add_plain(out, span_of(path));
    buf_add_char(out, '\n');
}

void remote_guest_describe_copy(const struct guest *guest, struct buf *out)
{
    const struct workspace_copy *copy = guest->copies->items;
    const struct path_rules *rules = &guest->rules;

    describe_path(copy->path, copy->is_layered ? "cow copy" : copy->returns ? "synced" : "read-only", copy->path, out);
    for (size_t i = 0; i < rules->hidden.count; i++)
        describe_path(copy->path, "hidden", rules->hidden.items[i], out);
    for (size_t i = 0; i < rules->source_count; i++)
        describe_path(copy->path, "replaced", rules->sources[i].path, out);
    for (size_t i = 0; i < rules->controls.count; i++)
        describe_path(copy->path, "held", rules->controls.items[i], out);
}

int remote_guest_choose_folder(struct guest *guest, const char *base, struct error *error)
{
    const char *workspace = guest->copies->items->path, *current = spec_caller(guest->spec, "PWD");

    if (workspace[0])
        base = path_within(current, workspace) ? current : workspace;
    if (!path_join(guest->folder, base, span_of(spec_get(guest->spec, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
    return 0;
}

void remote_guest_begin_start(struct guest *guest)
{
    struct remote_guest *state = guest->state;

    state->remote.frame_io.cancel_fd = state->copies.cancel_fd = PROCESS_CONTROL_FD;
}

int remote_guest_end_start(struct guest *guest, struct error *error)
{
    struct remote_guest *state = guest->state;

    state->remote.frame_io.cancel_fd = state->copies.cancel_fd = -1;
    guest->is_tunnelled = true;
    guest->channel_fd = fcntl(state->remote.fds[REMOTE_GUEST_STREAM], F_DUPFD_CLOEXEC, 0);
    return guest->channel_fd < 0 ? error_set(error, -errno, "open the channel") : 0;
}

int remote_guest_push_first(struct guest *guest, bool resets, struct error *error)
{
    struct remote_guest *state = guest->state;
    int r = guest_copies_take_values(guest, error);

    state->copy.stream_fd = state->remote.fds[REMOTE_SYNC_STREAM];
    if (r == 0)
        r = remote_explain(&state->remote, workspace_copy_push(&state->copy, guest, resets, error), error);
    buf_free(&state->copies.values);
    return r;
}

int remote_guest_push(struct guest *guest, struct error *error)
{
    struct remote_guest *state = guest->state;

    return remote_explain(&state->remote, workspace_copy_push(&state->copy, guest, false, error), error);
}

int remote_guest_pull(struct guest *guest, bool is_last, struct error *error)
{
    struct remote_guest *state = guest->state;

    return remote_explain(&state->remote, workspace_copy_pull(&state->copy, guest, is_last, error), error);
}

bool remote_guest_shows(const struct guest *guest, const char *path)
{
    char real[PATH_MAX];

    return realpath(path, real) && spec_rules_show(&guest->rules, real);
}
