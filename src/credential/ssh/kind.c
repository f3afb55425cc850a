/*
 * --ssh-agent and --sign-commits: the guest has a filtered agent (gateway/ssh_filter.h). The value is only the path of
 * the caller's agent, and what the guest is given is in keeper/provision/ssh.h.
 */
#include "credential/kind.h"

#include "credential/ssh/callers_agent.h"
#include "credential/ssh/facts.h"
#include "spec/ssh_server.h"
#include "store/guest_writable.h"

/* The rule is a plain one: the server is no target, as nothing is swapped and no TLS need be read. */
static int declare_server(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error)
{
    AUTO_BUF struct buf rule = { 0 };
    struct ssh_server server;

    if (!ssh_server_parse(item, &server))
        return error_refuse(error, "'%.*s' is not [USER@]HOST[:PORT]", SPAN_ARG(item));
    ssh_server_add_rule(&rule, &server);
    return rule.failed ? error_memory(error) : spec_add_secret_rules(spec, secret, buf_span(&rule), ROLE_ALLOW, error);
}

/* No env file is asked: a guest could have written it, and would then choose the socket. */
static int find_socket(const struct spec *spec, const struct spec_secret *secret, struct buf *out, struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    const char *given = spec_caller(spec, "SSH_AUTH_SOCK"), *option = secret_kind_option_name(secret->kind);
    char path[PATH_MAX];
    int r;

    if (secret->source != SOURCE_DEFAULT)
        return error_refuse(error, "--%s takes no --secret-from; name your agent in SSH_AUTH_SOCK", option);
    if (!given[0] || !path_join(path, spec_caller(spec, "PWD"), span_of(given)))
        return error_refuse(
            error,
            "--%s needs your SSH agent, and SSH_AUTH_SOCK is not set; run 'eval $(ssh-agent); ssh-add', "
            "or set it to your IdentityAgent",
            option);
    if ((r = guest_writable_open(spec, &shares, error)) < 0)
        return r;
    if (guest_writable_path(&shares, path))
        return guest_writable_refuse(&shares, error, "start the agent with its socket elsewhere",
                                     "the socket of your SSH agent is");
    buf_add_string(out, path);
    return 0;
}

static int ask_agent(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    (void)spec;
    if (strv_set(&secret->facts, SPAN(SSH_FACT_SOCKET), secret_expose(secret->value)) < 0)
        return error_memory(error);
    return callers_agent_list_keys(strv_get(&secret->facts, SSH_FACT_SOCKET), &secret->facts, error);
}

const struct credential_kind ssh_login_kind = {
    .description = "signs logins to the servers of --ssh-agent",
    .name = SSH_LOGIN_NAME,
    .declare = declare_server,
    .find = find_socket,
    .split = ask_agent,
};

const struct credential_kind commit_signing_kind = {
    .description = "signs in git's namespace",
    .name = SSH_SIGNING_NAME,
    .find = find_socket,
    .split = ask_agent,
};
