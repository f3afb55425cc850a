#include "backend/keeper.h"

#include "backend/view_server.h"
#include "base/fd.h"

#define ROW(name) &name##_keeper,
static const struct backend_keeper *const keepers[] = { BACKENDS(ROW, ROW) };

const struct backend_keeper *backend_keeper_of(const struct backend *backend)
{
    for (size_t i = 1; i < COUNT(keepers); i++)
        if (backend == backend_at(i))
            return keepers[i];
    return keepers[0];
}

enum option_id backend_feature_option(enum feature feature)
{
    static const enum option_id options[FEATURE_COUNT] = {
        [FEATURE_MEMORY] = OPTION_MEMORY,
        [FEATURE_CPUS] = OPTION_CPUS,
        [FEATURE_PIDS] = OPTION_PIDS,
        [FEATURE_DISK] = OPTION_DISK,
    };

    return options[feature];
}

/* Another backend's option is refused, because a user who gives it believes that that backend confines the guest. */
static int refuse_foreign_options(const struct spec *spec, const struct backend *backend, struct error *error)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct backend *owner = option_traits[id].backend ? backend_named(option_traits[id].backend) : NULL;

        if (owner && owner != backend && spec_get(spec, id))
            return error_refuse(error, "--%s is for %s; add --backend %s, or leave it out", option_table[id].name,
                                owner->wording.guest, owner->name);
    }
    return 0;
}

int backend_choose(const struct spec *spec, const struct backend_keeper **out, struct error *error)
{
    const struct backend *backend = backend_of_spec(spec);
    const struct backend_keeper *keeper = backend_keeper_of(backend);
    int r = backend_has(backend, BACKEND_USES_REMOTE_STORE) ? 0 : refuse_foreign_options(spec, backend, error);

    if (r < 0)
        return r;
    if (spec->workspace_is_direct && backend_has(backend, BACKEND_RUNS_REMOTELY))
        return error_refuse(error, "a guest on another machine gets a copy of the workspace, so it cannot have it "
                                   ":direct; leave that out, and name with --show what the copy must have as it is");
    for (enum feature feature = 0; feature < FEATURE_COUNT && keeper->probe; feature++) {
        enum option_id id = backend_feature_option(feature);

        if (spec_get(spec, id) && (r = keeper->probe(spec, feature, error)) < 0)
            return error_wrap(error, r, "--%s cannot be enforced", option_table[id].name);
    }
    *out = keeper;
    return 0;
}

void guest_destroy(struct guest *guest, const struct backend_keeper *keeper)
{
    /* The server goes first, as a guest that waits for it cannot be killed. */
    view_server_kill(guest);
    if (keeper && guest->state)
        keeper->destroy(guest);
    process_wait(&guest->view.process);
    guest->state = NULL;
    fd_close(&guest->channel_fd);
    fd_close(&guest->attention_fd);
    capture_free(&guest->capture);
}
