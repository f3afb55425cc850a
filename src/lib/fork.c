#include "lib/fork.h"

#include "backend/backend.h"
#include "lib/builtin.h"
#include "lib/changes.h"
#include "lib/sandbox.h"
#include "lib/stored_spec.h"

static bool differs(const char *given, const char *stored)
{
    return given && !span_is(span_of(stored), given);
}

int fork_inherit(struct spec *spec, bool is_request, struct error *error)
{
    const char *name = spec_get(spec, OPTION_FORK);
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_ITEM struct item source = { 0 };
    int r;

    if (!name)
        return 0;
    if (spec_get(spec, OPTION_IMAGE) || spec_get(spec, OPTION_FROM))
        return error_refuse(error, "a fork has the files of '%s'; leave out --image and --from", name);
    if ((r = store_open(spec, &store, error)) < 0 ||
        (r = item_get(&store, ITEM_SANDBOX, name, &source, NULL, error)) < 0)
        return r;
    if (differs(spec_get(spec, OPTION_HOST), strv_get(&source.fields, "option.host")))
        return error_refuse(error, "a fork runs on the machine that has the files of '%s'; leave out --host", name);

    bool has_same_backend = !differs(spec_get(spec, OPTION_BACKEND), strv_get(&source.fields, "option.backend"));
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_traits *traits = &option_traits[id];

        if (!spec->options[id].count && traits->is_inherited && (has_same_backend || !traits->backend) &&
            !(is_request && traits->tenant == TENANT_FORBIDDEN))
            stored_get_option(&source, id, &spec->options[id]);
        if (spec->options[id].failed)
            return error_memory(error);
    }
    return strv_add(&spec->options[OPTION_FROM], span_of(name)) < 0 ? error_memory(error) : 0;
}

static int open_source(const struct hushbox_spec *handle, struct hushbox_sandbox **out, struct error *error)
{
    int r = hushbox_sandbox_open(spec_get(&handle->spec, OPTION_FROM), out, (struct hushbox_error *)error);

    if (r == 0)
        hushbox_sandbox_set_listener(*out, handle->listener.hear, handle->listener.context);
    return r;
}

int fork_take_files(const struct hushbox_spec *handle, struct item *base, struct fds *holds, struct error *error)
{
    struct hushbox_sandbox *source = NULL;
    int r = open_source(handle, &source, error);

    if (r == 0 && backend_has(backend_of_folder(source->folder_fd), BACKEND_USES_REMOTE_STORE))
        r = error_refuse(error, "the files of '%s' are on another machine; fork it with 'hushbox create'",
                         source->name);
    if (r == 0)
        r = changes_capture(source, base, holds, error);
    hushbox_sandbox_free(source);
    return r;
}

int fork_pause_source(struct hushbox_spec *handle, struct paused_source *out, struct error *error)
{
    const struct backend *backend = backend_of_spec(&handle->spec);
    struct strv *fork = &handle->spec.options[OPTION_FORK];
    int r;

    if (!fork->count || !backend_has(backend, BACKEND_USES_REMOTE_STORE))
        return 0;
    if ((r = open_source(handle, &out->sandbox, error)) < 0 ||
        (r = out->lock_fd = sandbox_lock(out->sandbox, error)) < 0)
        return r;
    strv_free(fork);
    if (strv_printf(fork, "%s%s", backend->remote_name_prefix, out->sandbox->folder) < 0)
        return error_memory(error);
    changes_pause_guest(out->sandbox, &out->pause);
    return 0;
}

void fork_resume_source(struct paused_source *source)
{
    builtin_free(&source->pause);
    fd_close(&source->lock_fd);
    hushbox_sandbox_free(TAKE(source->sandbox));
}
