/* What is done to a named sandbox's files where they are on another machine. Each takes a connection of its own. */
#include "backend/remote/remote.h"
#include "lib/internal.h"

#define URL_MAX_BYTES KIB

bool remote_has(int folder_fd)
{
    return folder_fd >= 0 && faccessat(folder_fd, SSH_MARK, F_OK, 0) == 0;
}

/* With the caller's variables of today, but not with an ssh from the sandbox's own workspace. */
static int open_link(const struct hushbox_spec *caller, const char *sandbox_name, const char *url,
                     struct remote *remote, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    int r = sandbox_read_spec(caller, sandbox_name, &handle, error);

    if (r < 0)
        return r;
    strv_free(&handle->spec.caller);
    if (strv_add_all(&handle->spec.caller, &caller->spec.caller) < 0)
        return error_memory(error);
    return remote_open(remote, url, &handle->spec, error);
}

static int ask(const struct hushbox_spec *caller, const char *sandbox_name, int folder_fd, const char *folder,
               enum remote_record type, const char *name, struct error *error)
{
    AUTO_REMOTE struct remote remote = REMOTE_INIT;
    AUTO_BUF struct buf url = { 0 };
    AUTO_BUF struct buf body = { 0 };
    struct reader answer;
    int r = file_read(folder_fd, SSH_MARK, &url, URL_MAX_BYTES);

    if (r < 0)
        return error_set(error, r, "read the sandbox's host from its folder");
    wire_put_blob(&body, span_of(folder));
    wire_put_blob(&body, span_of(name));
    r = open_link(caller, sandbox_name, buf_string(&url), &remote, error);
    return r < 0 ? r : remote_ask(&remote, type, &body, &answer, error);
}

int remote_snapshot(const struct hushbox_sandbox *sandbox, const char *name, struct error *error)
{
    return ask(sandbox->caller, sandbox->name, sandbox->folder_fd, sandbox->folder, REMOTE_SNAPSHOT, name, error);
}

int remote_remove(const struct hushbox_spec *caller, const char *name, int folder_fd, const char *folder, bool forces,
                  struct error *error)
{
    struct error why;
    int r = remote_has(folder_fd) ? ask(caller, name, folder_fd, folder, REMOTE_REMOVE, "", &why) : 0;

    if (r < 0 && !forces)
        return error_report(error, r, "%s; or add -f to forget the sandbox here alone", why.message);
    if (r < 0)
        lib_tell(caller, HUSHBOX_EVENT_WARNING,
                 "its files stay on the other machine, as the sandbox " REMOTE_SANDBOX_PREFIX
                 "%s and any volume " REMOTE_VOLUME_PREFIX "%s: %s",
                 folder, folder, why.message);
    return 0;
}
