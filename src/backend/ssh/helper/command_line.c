#include "backend/ssh/helper/command_line.h"

#include "base/fd.h"
#include "store/host_program.h"

#include <sys/socket.h>

/* Any login shell reads this command alike, and the command names nothing of the sandbox. */
#define REMOTE_COMMAND "exec sh -c 'PATH=\"$HOME/.local/bin:$PATH:/usr/local/bin\" exec hushbox remote'"
#define VARIABLES "PATH HOME USER SSH_AUTH_SOCK KRB5CCNAME XDG_RUNTIME_DIR XDG_CONFIG_HOME"
#define CONFIG_MAX_BYTES MIB
#define CONFIG_MAX_SECONDS 30

/* A shared connection has whatever forwardings, and whatever check of the host's key, its master chose. */
static const char forced[] = "BatchMode=yes ForwardAgent=no ForwardX11=no ClearAllForwardings=yes Tunnel=no "
                             "PermitLocalCommand=no ControlMaster=no ControlPath=none RequestTTY=no RemoteCommand=none "
                             "EscapeChar=none NoHostAuthenticationForLocalhost=no VerifyHostKeyDNS=no LogLevel=ERROR";
/* Settings that not every ssh has. ssh refuses a setting that it does not know. */
static const char forced_if_known[] = "gssapidelegatecredentials=no gssapikeyexchange=no sessiontype=default "
                                      "stdinnull=no forkafterauthentication=no";

struct ssh_program {
    char path[PATH_MAX];
    struct strv environment;
    struct buf config; /* as `ssh -G` prints it */
};

static void ssh_free(struct ssh_program *ssh)
{
    strv_free(&ssh->environment);
    buf_free(&ssh->config);
}

static int run(const struct ssh_program *ssh, const struct ssh_url *url, struct strv *argv, int fd, int error_fd,
               struct process *out, struct error *error)
{
    if (url->user[0])
        strv_printf(argv, "-l%s", url->user);
    if (url->port[0])
        strv_printf(argv, "-p%s", url->port);
    strv_add(argv, SPAN("--"));
    strv_add(argv, span_of(url->name));
    if (error_fd >= 0)
        strv_add(argv, SPAN(REMOTE_COMMAND));
    if (argv->failed || ssh->environment.failed)
        return error_memory(error);

    /* Bind ssh to this process: when its stdin ends, ssh waits for as long as the other machine likes. */
    int r = process_start_bound(
        out, &(struct process_plan){ ssh->path, argv->items, ssh->environment.items, { fd, fd, error_fd, -1 } });
    return r < 0 ? error_set(error, r, "start %s", ssh->path) : 0;
}

/* A fault in the config is for the second ssh to name. */
static int read_config(struct ssh_program *ssh, const struct ssh_url *url, struct error *error)
{
    struct timeval patience = { .tv_sec = CONFIG_MAX_SECONDS };
    AUTO_STRV struct strv argv = { 0 };
    struct process process = { 0 };
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set(error, -errno, "make a socket pair");

    AUTO_CLOSE int ours = pair[0];
    strv_add(&argv, SPAN("ssh"));
    strv_add(&argv, SPAN("-G"));

    int r = run(ssh, url, &argv, pair[1], -1, &process, error);
    fd_close(&pair[1]);
    setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    if (r == 0 && (r = fd_read_all(ours, &ssh->config, CONFIG_MAX_BYTES)) < 0)
        error_format(error, r == -EAGAIN ? -ETIMEDOUT : r, "read ssh's config; try 'ssh -G %s'", url->name);
    process_kill(&process);
    return r;
}

/* Empty if ssh does not know the setting. */
static struct span setting(const struct ssh_program *ssh, struct span name)
{
    FOR_EACH_PART (line, buf_span(&ssh->config), '\n')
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

/* ssh goes on when it cannot keep a new key, and a changed key would then pass for new. */
static bool may_accept_new_key(const struct ssh_program *ssh)
{
    return span_among(setting(ssh, SPAN("stricthostkeychecking")), "false no off accept-new") &&
           can_keep_keys(span_until(setting(ssh, SPAN("userknownhostsfile")), " "));
}

int ssh_run(const struct ssh_url *url, const struct spec *spec, int fd, int error_fd, struct process *out,
            struct error *error)
{
    AUTO(ssh_free) struct ssh_program ssh = { 0 };
    AUTO_STRV struct strv argv = { 0 };
    int r;

    for (size_t i = 0; i < spec->caller.count; i++)
        if (span_among(span_until(span_of(spec->caller.items[i]), "="), VARIABLES))
            strv_add(&ssh.environment, span_of(spec->caller.items[i]));
    if ((r = host_program_prepare(spec, "ssh", &ssh.environment, ssh.path, error)) == -ENOENT)
        return error_refuse(error, "--host needs ssh on your PATH; install openssh-client");
    if (r < 0 || (r = read_config(&ssh, url, error)) < 0 ||
        (r = host_command_check(spec, "ssh's ProxyCommand", setting(&ssh, SPAN("proxycommand")), &ssh.environment,
                                error)) < 0 ||
        (r = host_command_check(spec, "ssh's KnownHostsCommand", setting(&ssh, SPAN("knownhostscommand")),
                                &ssh.environment, error)) < 0)
        return r;
    strv_add(&argv, SPAN("ssh"));
    strv_printf(&argv, "-oStrictHostKeyChecking=%s", may_accept_new_key(&ssh) ? "accept-new" : "yes");
    FOR_EACH_PART (option, span_of(forced), ' ')
        strv_printf(&argv, "-o%.*s", SPAN_ARG(option));
    FOR_EACH_PART (option, span_of(forced_if_known), ' ')
        if (setting(&ssh, span_until(option, "=")).len)
            strv_printf(&argv, "-o%.*s", SPAN_ARG(option));
    return run(&ssh, url, &argv, fd, error_fd, out, error);
}
