#include "backend/ssh/caller.h"

#include "backend/backend.h"
#include "base/fd.h"

#define URL_MAX_BYTES KIB

int ssh_connect(struct remote *remote, const char *url, const struct strv *caller, const struct spec *spec,
                struct error *error)
{
    struct ssh_request request = { span_of(url), *caller, span_of(spec->workspace), spec->workspace_mode };
    AUTO_MESSAGE struct message message = { .type = SSH_CONNECT };
    AUTO_MESSAGE struct message answer = { 0 };
    struct ssh_url parsed;
    int r;

    if ((r = ssh_url_parse(request.url, &parsed, error)) < 0 || (r = remote_add_streams(remote, &message, error)) < 0)
        return r;
    span_copy(span_of(parsed.name), remote->peer, sizeof(remote->peer));
    ssh_put_request(&message.body, &request);
    return (r = helper_send(&remote->helper, &message, error)) < 0 ? r : remote_await_helper(remote, &answer, error);
}

/* Sends a request on a new connection, as the sandbox may have no keeper running. */
static int ask(const struct backend_sandbox *sandbox, enum remote_record type, const char *name, struct error *error)
{
    struct remote_request request = { .id = span_of(sandbox->folder), .name = span_of(name) };
    AUTO_REMOTE struct remote remote = REMOTE_INIT(SSH_HELPER);
    AUTO_BUF struct buf url = { 0 };
    struct reader answer;
    int r = file_read(sandbox->folder_fd, SSH_MARK, &url, URL_MAX_BYTES);

    if (r < 0)
        return error_set(error, r, "read the sandbox's host from its folder");
    r = ssh_connect(&remote, buf_string(&url), sandbox->caller, sandbox->spec, error);
    return r < 0 ? r : remote_ask_hushbox(&remote, type, &request, &answer, error);
}

static int ssh_snapshot(const struct backend_sandbox *sandbox, const char *name, struct error *error)
{
    return ask(sandbox, REMOTE_SNAPSHOT, name, error);
}

static int ssh_remove(const struct backend_sandbox *sandbox, struct error *error)
{
    return ask(sandbox, REMOTE_REMOVE, "", error);
}

static void ssh_name_remains(const char *folder, struct error *why)
{
    error_format_before(why,
                        "its files stay on the other machine, as the sandbox " REMOTE_SANDBOX_PREFIX
                        "%s and any volume " REMOTE_VOLUME_PREFIX "%s",
                        folder, folder);
}

static bool ssh_is_chosen(const struct spec *spec)
{
    return spec_get(spec, OPTION_HOST);
}

static int ssh_check_option(enum option_id id, struct span value, struct error *error)
{
    int r = id == OPTION_HOST ? ssh_url_parse(value, &(struct ssh_url){ 0 }, error) : 0;

    return r < 0 ? error_wrap(error, r, "--host") : 0;
}

const struct backend ssh_backend = {
    .name = "ssh",
    .capabilities = BACKEND_RUNS_REMOTELY | BACKEND_USES_REMOTE_STORE | BACKEND_LIMITS_PROCESSES,
    .is_chosen = ssh_is_chosen,
    .check_option = ssh_check_option,
    .remote_name_prefix = REMOTE_SANDBOX_PREFIX,
    .snapshot = ssh_snapshot,
    .mark = SSH_MARK,
    .remove = ssh_remove,
    .name_remains = ssh_name_remains,
};
