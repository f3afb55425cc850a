/* The helper: runs ssh, waits for the greeting, relays the streams, and says what became of the connection. */
#include "backend/remote/multiplexer.h"
#include "backend/remote/remote.h"
#include "backend/ssh/protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "store/host_program.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* Any login shell reads this command alike, and the command names nothing of the sandbox. */
#define REMOTE_COMMAND "exec sh -c 'PATH=\"$HOME/.local/bin:$PATH:/usr/local/bin\" exec hushbox remote'"
#define VARIABLES "PATH HOME USER SSH_AUTH_SOCK KRB5CCNAME XDG_RUNTIME_DIR XDG_CONFIG_HOME"
#define CONFIG_MAX_BYTES MIB
#define CONFIG_MAX_SECONDS 30

#define GREETING_MAX_MS 60000
#define GREETING_MAX_BYTES (64 * KIB) /* with what login scripts print */
/* How long the server has to clean up, and ssh to end by itself. */
#define END_MAX_MS 3000
#define QUOTE_MAX_BYTES 400
#define SHELL_NOT_FOUND 127
#define SSH_FAILED 255 /* ssh's status for a failure of its own */

/* Forced ssh settings. Sharing is off, as a shared connection has its master's forwardings and host key check. */
static const char forced[] = "BatchMode=yes ForwardAgent=no ForwardX11=no ClearAllForwardings=yes Tunnel=no "
                             "PermitLocalCommand=no ControlMaster=no ControlPath=none RequestTTY=no RemoteCommand=none "
                             "EscapeChar=none NoHostAuthenticationForLocalhost=no VerifyHostKeyDNS=no LogLevel=ERROR";
/* Settings that not every ssh has. ssh refuses a setting that it does not know. */
static const char forced_if_known[] = "gssapidelegatecredentials=no gssapikeyexchange=no sessiontype=default "
                                      "stdinnull=no forkafterauthentication=no";

struct ssh_client {
    struct ssh_url url;
    char path[PATH_MAX]; /* of ssh */
    struct strv environment;
    struct buf config; /* as `ssh -G` prints it */
    struct process ssh;
    struct multiplexer multiplexer;
    struct poller poller;
};

static void client_free(struct ssh_client *client)
{
    process_kill(&client->ssh);
    multiplexer_free(&client->multiplexer);
    poller_free(&client->poller);
    strv_free(&client->environment);
    buf_free(&client->config);
}

static int run_ssh(const struct ssh_client *client, struct strv *argv, int fd, int error_fd, struct process *out,
                   struct error *error)
{
    if (client->url.user[0])
        strv_printf(argv, "-l%s", client->url.user);
    if (client->url.port[0])
        strv_printf(argv, "-p%s", client->url.port);
    strv_add(argv, SPAN("--"));
    strv_add(argv, span_of(client->url.name));
    if (error_fd >= 0)
        strv_add(argv, SPAN(REMOTE_COMMAND));
    if (argv->failed || client->environment.failed)
        return error_memory(error);

    /* Bind ssh to this process: when its stdin ends, ssh waits for as long as the server likes. */
    int r = process_start_bound(
        out, &(struct process_plan){ client->path, argv->items, client->environment.items, { fd, fd, error_fd, -1 } });
    return r < 0 ? error_set(error, r, "start %s", client->path) : 0;
}

/* Reads ssh's settings with `ssh -G`. A fault in the config is left for the ssh that connects to report. */
static int read_config(struct ssh_client *client, struct error *error)
{
    struct timeval patience = { .tv_sec = CONFIG_MAX_SECONDS };
    AUTO_STRV struct strv argv = { 0 };
    struct process process = { 0 };
    AUTO_CLOSE int ours = -1;
    int theirs, r = fd_make_pair(&ours, &theirs, error);

    if (r < 0)
        return r;
    strv_add(&argv, SPAN("ssh"));
    strv_add(&argv, SPAN("-G"));
    r = run_ssh(client, &argv, theirs, -1, &process, error);
    fd_close(&theirs);
    setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    if (r == 0 && (r = fd_read_all(ours, &client->config, CONFIG_MAX_BYTES)) < 0)
        error_format(error, r, "read ssh's config; try 'ssh -G %s'", client->url.name);
    process_kill(&process);
    return r;
}

/* The value of a setting in ssh's config; empty if ssh does not know the setting. */
static struct span setting(const struct ssh_client *client, struct span name)
{
    FOR_EACH_PART (line, buf_span(&client->config), '\n')
        if (span_equal(span_next(&line, ' '), name))
            return line;
    return SPAN("");
}

static bool can_keep_keys(struct span file)
{
    char path[PATH_MAX];
    struct stat status;

    if (!span_starts(file, "/") || span_starts(file, "/dev/") || !span_copy(file, path, sizeof(path)))
        return false;
    if (lstat(path, &status) < 0)
        return errno == ENOENT && path_up(path) && access(path, W_OK) == 0;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, R_OK | W_OK) == 0;
}

/* New host keys are accepted only if ssh can store them. Otherwise ssh goes on, and a changed key passes for new. */
static bool may_accept_new_key(const struct ssh_client *client)
{
    return span_among(setting(client, SPAN("stricthostkeychecking")), "false no off accept-new") &&
           can_keep_keys(span_until(setting(client, SPAN("userknownhostsfile")), " "));
}

/* Starts ssh. The user's config chooses how to reach the host, but cannot give the host any more access. */
static int start(struct ssh_client *client, const struct spec *spec, struct error *error)
{
    AUTO_STRV struct strv argv = { 0 };
    AUTO_CLOSE int fd = -1;
    AUTO_CLOSE int error_fd = -1;
    int ours, r = fd_make_pair(&ours, &fd, error);

    if (r < 0)
        return r;
    if ((r = channel_init(&client->multiplexer.channel, ours, CHANNEL_CHUNK_BYTES)) < 0 ||
        (r = fd_make_pipe(&client->multiplexer.complaint_fd, &error_fd)) < 0)
        return error_set(error, r, "make a pipe");
    for (size_t i = 0; i < spec->caller.count; i++)
        if (span_among(span_until(span_of(spec->caller.items[i]), "="), VARIABLES))
            strv_add(&client->environment, span_of(spec->caller.items[i]));
    if ((r = host_program_prepare(spec, "ssh", &client->environment, client->path, error)) == -ENOENT)
        return error_refuse(error, "--host needs ssh on your PATH; install openssh-client");
    if (r < 0 || (r = read_config(client, error)) < 0 ||
        (r = host_command_check(spec, "ssh's ProxyCommand", setting(client, SPAN("proxycommand")), &client->environment,
                                error)) < 0 ||
        (r = host_command_check(spec, "ssh's KnownHostsCommand", setting(client, SPAN("knownhostscommand")),
                                &client->environment, error)) < 0)
        return r;
    strv_add(&argv, SPAN("ssh"));
    strv_printf(&argv, "-oStrictHostKeyChecking=%s", may_accept_new_key(client) ? "accept-new" : "yes");
    FOR_EACH_PART (option, span_of(forced), ' ')
        strv_printf(&argv, "-o%.*s", SPAN_ARG(option));
    FOR_EACH_PART (option, span_of(forced_if_known), ' ')
        if (setting(client, span_until(option, "=")).len)
            strv_printf(&argv, "-o%.*s", SPAN_ARG(option));
    return run_ssh(client, &argv, fd, error_fd, &client->ssh, error);
}

/* Returns 1 once ssh's output can be read. */
static int await_ssh(struct ssh_client *client, int fd, int cancel_fd, uint64_t deadline_ms)
{
    struct poller *poller = &client->poller;
    int r;

    poller_begin(poller);
    poller_slot output = poller_add(poller, fd, POLLIN), cancel = poller_add(poller, cancel_fd, POLLRDHUP);
    poller_slot complaint = poller_add(poller, client->multiplexer.complaint_fd, POLLIN);
    if ((r = clock_is_due(deadline_ms) ? -ETIMEDOUT : poller_wait(poller, deadline_ms)) < 0)
        return r;
    if (poller_ready(poller, complaint))
        multiplexer_read_complaint(&client->multiplexer);
    return poller_ready(poller, cancel) ? -ECANCELED : poller_ready(poller, output);
}

/* Leaves what follows the greeting for the multiplexer. Sets `error` only for -EPROTONOSUPPORT: another version. */
static int await_greeting(struct ssh_client *client, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + GREETING_MAX_MS;
    struct channel *channel = &client->multiplexer.channel;
    struct span version, rest;

    while (!remote_find_greeting(buf_span(&channel->in), &version, &rest)) {
        int r = buf_len(&channel->in) > GREETING_MAX_BYTES
                    ? -EPROTO
                    : await_ssh(client, channel->fd, client->multiplexer.cancel_fd, deadline_ms);
        ssize_t n = r > 0 ? fd_read_some(channel->fd, &channel->in, GREETING_MAX_BYTES) : -EAGAIN;

        if (r < 0 || n == 0 || (n < 0 && !errno_is_transient((int)-n)))
            return r < 0 ? r : -EPIPE;
    }
    if (!span_is(version, HUSHBOX_VERSION))
        return error_report(error, -EPROTONOSUPPORT,
                            "%s has hushbox %.*s, and this is " HUSHBOX_VERSION "; install the same version on both",
                            client->url.name, SPAN_ARG(version));
    buf_consume(&channel->in, buf_len(&channel->in) - rest.len);
    return 0;
}

/* Returns ssh's exit status, or -1 if ssh had to be killed. */
static int end_ssh(struct ssh_client *client, bool waits)
{
    uint64_t deadline_ms = clock_now_ms() + END_MAX_MS;
    struct channel *channel = &client->multiplexer.channel;
    int r = 0;

    shutdown(channel->fd, SHUT_WR);
    while (waits && client->multiplexer.complaint_fd >= 0 &&
           (r = await_ssh(client, channel->fd, -1, deadline_ms)) >= 0) {
        buf_clear(&channel->in);
        if (r > 0 && fd_read_some(channel->fd, &channel->in, CHANNEL_CHUNK_BYTES) <= 0)
            fd_close(&channel->fd);
    }
    /* ssh closes its stderr just before it exits. */
    for (siginfo_t info = { 0 }; waits && !clock_is_due(deadline_ms) &&
                                 waitid(P_PID, (id_t)client->ssh.pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                                 !info.si_pid;)
        poll(NULL, 0, 1);

    int status = process_kill_group(&client->ssh); /* with any ProxyCommand */
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static struct span quoted_line(struct span text)
{
    return span_head(span_trim(span_last_line(text)), QUOTE_MAX_BYTES);
}

static int explain_failure(const struct ssh_client *client, int code, int status, struct error *error)
{
    struct span all = buf_span(&client->multiplexer.complaint), line = quoted_line(all);
    const char *host = client->url.name;

    if (status == SSH_FAILED && span_contains(all, SPAN("IDENTIFICATION HAS CHANGED")))
        return error_refuse(error,
                            "the host key of %s has changed, so nothing was sent; if its owner confirms the new key, "
                            "remove the old one with 'ssh-keygen -R'",
                            host);
    if (status == SSH_FAILED && span_contains(all, SPAN("host key is known")))
        return error_refuse(error,
                            "the host key of %s is not known; connect once with ssh to check and accept it, with a "
                            "UserKnownHostsFile that keeps it",
                            host);
    if (status == SSH_FAILED && span_contains(line, SPAN("Permission denied")))
        return error_refuse(error,
                            "%s refused the login (%.*s); hushbox cannot ask for a password, so add your key with "
                            "ssh-copy-id and unlock it with ssh-add",
                            host, SPAN_ARG(line));
    if (status == SSH_FAILED)
        return error_refuse(error, "ssh cannot reach %s (%.*s); check that plain ssh does", host, SPAN_ARG(line));
    if (status == SHELL_NOT_FOUND)
        return error_refuse(error,
                            "hushbox is not installed on %s; install " HUSHBOX_VERSION
                            " there, with PREFIX=~/.local or /usr/local",
                            host);
    if (code == -ETIMEDOUT)
        return error_refuse(error, "%s did not answer in %d s; check that plain ssh reaches it", host,
                            GREETING_MAX_MS / 1000);
    return error_refuse(error,
                        "what runs on %s does not answer as hushbox " HUSHBOX_VERSION
                        " does (%.*s); install that version there, and let your login run commands",
                        host, SPAN_ARG(line.len ? line : SPAN("it gave no reason")));
}

static int explain_loss(const struct ssh_client *client, int code, struct error *error)
{
    struct span line = quoted_line(buf_span(&client->multiplexer.complaint));

    if (code == -ETIMEDOUT)
        line = SPAN("it went silent");
    else if (code == -EPROTO)
        line = SPAN("it sent nonsense");
    else if (line.len == 0)
        line = SPAN("ssh, or hushbox there, has ended");
    return error_report(error, -ENOTCONN, "the connection to %s was lost (%.*s); check it, and try again",
                        client->url.name, SPAN_ARG(line));
}

static int serve(struct message *request, struct reader *body, struct error *error)
{
    AUTO(client_free) struct ssh_client client = { .multiplexer = MULTIPLEXER_INIT(PROCESS_CONTROL_FD) };
    struct ssh_request asked = { 0 };
    bool is_whole = ssh_get_request(body, &asked);
    AUTO_SPEC struct spec spec = { .caller = asked.caller, .workspace_mode = asked.workspace_mode };
    int r;

    if (!is_whole || request->type != SSH_CONNECT || request->fd_count != REMOTE_STREAM_COUNT ||
        !span_copy(asked.workspace, spec.workspace, sizeof(spec.workspace)))
        return error_set(error, -EPROTO, "read the request");
    if ((r = ssh_url_parse(asked.url, &client.url, error)) < 0 || (r = start(&client, &spec, error)) < 0)
        return r;
    if ((r = await_greeting(&client, error)) < 0) {
        int status = end_ssh(&client, r == -EPIPE);

        return r == -EPROTONOSUPPORT ? r : explain_failure(&client, r, status, error);
    }
    message_send(PROCESS_CONTROL_FD, SSH_CONNECTED, SPAN(""), NULL, 0);
    r = multiplexer_run(&client.multiplexer, request->fds, false);
    end_ssh(&client, r != -ETIMEDOUT && r != -EPROTO);
    return explain_loss(&client, r, error);
}

int remote_client_main(void)
{
    return helper_main(serve);
}
