#include "backend/backend.h"

#include <unistd.h>

#define ROW(name) &name##_backend,
static const struct backend *const backends[] = { BACKENDS(ROW, ROW) };

const struct backend *backend_at(size_t index)
{
    return index < COUNT(backends) ? backends[index] : NULL;
}

static const struct backend *find(struct span name)
{
    for (size_t i = 0; i < COUNT(backends); i++)
        if (span_is(name, backends[i]->name))
            return backends[i];
    return NULL;
}

const struct backend *backend_named(const char *name)
{
    const struct backend *backend = name ? find(span_of(name)) : backends[0];

    return backend && !backend->is_chosen ? backend : NULL;
}

const struct backend *backend_of_spec(const struct spec *spec)
{
    const struct backend *named = backend_named(spec_get(spec, OPTION_BACKEND));

    for (size_t i = 0; i < COUNT(backends); i++)
        if (backends[i]->is_chosen && backends[i]->is_chosen(spec))
            return backends[i];
    return named ? named : backends[0];
}

const struct backend *backend_of_folder(int folder_fd)
{
    for (size_t i = 0; i < COUNT(backends) && folder_fd >= 0; i++)
        if (backends[i]->mark && faccessat(folder_fd, backends[i]->mark, F_OK, 0) == 0)
            return backends[i];
    return NULL;
}

const struct backend *backend_of_scope(const char *scope)
{
    for (size_t i = 0; i < COUNT(backends) && scope; i++)
        if (backends[i]->scope && strcmp(scope, backends[i]->scope) == 0)
            return backends[i];
    return NULL;
}

int backend_check_scope(const struct backend *backend, const char *name, const char *scope, struct error *error)
{
    const struct backend *owner = backend_of_scope(scope);

    if (owner && owner != backend)
        return error_refuse(error, "the files of '%s' are %s, so it needs --backend %s", name,
                            owner->wording.saved_files, owner->name);
    if (!owner && backend_has(backend, BACKEND_PULLS_IMAGES))
        return error_refuse(error, "the files of '%s' are layers on this machine, so it needs the jail or a VM", name);
    return 0;
}

int backend_check_name(struct span name, struct error *error)
{
    const struct backend *backend = find(name);
    AUTO_BUF struct buf names = { 0 };

    if (backend && !backend->is_chosen)
        return 0;
    for (size_t i = 0; i < COUNT(backends); i++)
        if (!backends[i]->is_chosen)
            buf_printf(&names, "%s%s", i ? ", " : "", backends[i]->name);
    return error_refuse(error, "there is no backend '%.*s'; choose from: %s", SPAN_ARG(name), buf_string(&names));
}

int backend_check_option(enum option_id id, struct span value, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < COUNT(backends) && r == 0; i++)
        if (backends[i]->check_option)
            r = backends[i]->check_option(id, value, error);
    return r;
}

const char *backend_default_option(const char *name, enum option_id id)
{
    const struct backend *backend = backend_named(name);

    if (id == OPTION_BACKEND)
        return backends[0]->name;
    return backend && backend->default_option ? backend->default_option(id) : NULL;
}

int backend_set_up(const struct spec *spec, const char *kernel, const struct backend_listener *listener,
                   struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < COUNT(backends) && r == 0; i++)
        if (backends[i]->set_up)
            r = backends[i]->set_up(spec, kernel, listener, error);
    return r;
}
