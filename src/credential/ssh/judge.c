#include "credential/ssh/judge.h"

#include "base/text.h"
#include "credential/ssh/agent_protocol.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/host_pattern.h"

#define QUOTE_MAX_BYTES 64

/* A host key that has signed the session's id. */
struct proven_host {
    struct ssh_binding binding;
    struct ssh_key key, authority;
    struct buf key_text, authority_text; /* the second is empty without a certificate that its authority has signed */
};

static void proven_host_free(struct proven_host *host)
{
    buf_free(&host->key_text);
    buf_free(&host->authority_text);
}

static int prove_host(struct span message, struct proven_host *out, struct error *error)
{
    const struct ssh_key *key = &out->key;

    if (message.len == 0)
        return error_refuse(error, "the client did not say which server it is for; use OpenSSH 8.9 or later");
    if (!ssh_binding_parse(message, &out->binding) || !ssh_key_parse(out->binding.host_key, &out->key) ||
        !ssh_signature_verify(key, out->binding.signature, out->binding.session_id))
        return error_refuse(error,
                            "the server's signature of the session is not valid with Ed25519, ECDSA or RSA-SHA2");
    if (out->binding.is_forwarded)
        return error_refuse(error, "the request came through a forwarded agent; use ProxyJump, and give each server "
                                   "its own --ssh-agent");
    ssh_key_add_plain_text(&out->key_text, key);
    if (key->is_certificate && ssh_key_parse(key->certificate.authority, &out->authority) &&
        !out->authority.is_certificate &&
        ssh_signature_verify(&out->authority, key->certificate.signature, key->certificate.signed_part))
        ssh_key_add_plain_text(&out->authority_text, &out->authority);
    return out->key_text.failed || out->authority_text.failed ? error_memory(error) : 0;
}

static bool has_principal(const struct ssh_key *key, const char *name)
{
    for (struct reader list = reader_of(key->certificate.principals); list.rest.len && !list.failed;)
        if (host_pattern_matches(wire_get_blob(&list), span_of(name)))
            return true;
    return false;
}

static const char *find_certificate_fault(const struct ssh_key *key, const char *name, uint64_t now_seconds)
{
    if (key->certificate.purpose != SSH_CERTIFICATE_FOR_HOST)
        return "is a user's, not a host's";
    if (now_seconds < key->certificate.valid_after || now_seconds >= key->certificate.valid_before)
        return "has expired, or is not yet valid";
    if (key->certificate.critical_options.len)
        return "has critical options";
    return has_principal(key, name) ? NULL : "does not name a server of --ssh-agent";
}

/* Whether the host is the server at `index`. If it only comes close, `error` says why not. */
static bool is_server(const struct ssh_question *question, const struct strv *facts, size_t index,
                      const struct proven_host *host, struct ssh_server *server, struct error *error)
{
    struct span key = buf_span(&host->key_text), authority = buf_span(&host->authority_text);
    const char *alias = ssh_fact_get(facts, index, SSH_FACT_KEY_ALIAS);

    if (!ssh_server_parse(span_of(question->spec->options[OPTION_SSH_AGENT].items[index]), server))
        return false;
    if (ssh_fact_has(facts, index, SSH_FACT_REVOKED, key) || ssh_fact_has(facts, index, SSH_FACT_REVOKED, authority)) {
        error_format(error, 0, "your known_hosts revokes the server's host key or its authority");
        return false;
    }
    if (ssh_fact_has(facts, index, SSH_FACT_HOST_KEY, key))
        return true;
    if (!ssh_fact_has(facts, index, SSH_FACT_AUTHORITY, authority))
        return false;

    const char *fault = find_certificate_fault(&host->key, alias ? alias : server->host, question->now_seconds);
    if (fault)
        error_format(error, 0, "the server's certificate %s", fault);
    return !fault;
}

bool ssh_judge_binding(const struct ssh_question *question)
{
    const struct spec_secret *secret = ssh_find_secret(question->spec, SECRET_KIND_ssh_login);
    AUTO(proven_host_free) struct proven_host host = { 0 };
    struct ssh_server server;

    if (!secret || prove_host(question->binding, &host, NULL) < 0)
        return false;
    for (size_t i = 0; i < question->spec->options[OPTION_SSH_AGENT].count; i++)
        if (is_server(question, &secret->facts, i, &host, &server, NULL))
            return true;
    return false;
}

static bool is_key(const char *text, struct span key)
{
    AUTO_BUF struct buf blob = { 0 };

    return ssh_key_from_text(span_of(text), &blob) && ssh_key_is_same(buf_span(&blob), key);
}

static bool may_use_key(const struct strv *facts, size_t index, struct span key)
{
    const char *identity;

    for (size_t at = 0; (identity = ssh_fact_next(facts, index, SSH_FACT_IDENTITY, &at));)
        if (is_key(identity, key))
            return true;
    return !ssh_fact_get(facts, index, SSH_FACT_IDENTITIES_ONLY);
}

static int judge_login(const struct ssh_question *question, const struct ssh_login *login, struct span key,
                       struct ssh_verdict *out)
{
    const struct spec_secret *secret = ssh_find_secret(question->spec, SECRET_KIND_ssh_login);
    AUTO(proven_host_free) struct proven_host host = { 0 };
    struct error *error = &out->refusal;
    struct ssh_server server;
    int r;

    out->secret_name = SSH_LOGIN_NAME;
    text_plain(login->user, out->user, sizeof(out->user));
    if (!secret)
        return error_refuse(error, "this sandbox may log in nowhere; to allow it, add --ssh-agent HOST");
    if ((r = prove_host(question->binding, &host, error)) < 0)
        return r;
    if (!span_equal(login->session_id, host.binding.session_id) || !ssh_key_is_same(login->key, key) ||
        (login->names_host && !span_equal(login->host_key, host.binding.host_key)))
        return error_refuse(error, "the login is for another session, server or key than the client said");

    error_format(error, 0, "the host key %s is not that of a server of --ssh-agent; to allow it, add --ssh-agent HOST",
                 ssh_fingerprint_of(host.binding.host_key).text);
    for (size_t i = 0; i < question->spec->options[OPTION_SSH_AGENT].count; i++) {
        if (!is_server(question, &secret->facts, i, &host, &server, out->server.port ? NULL : error))
            continue;
        out->server = server;
        if (server.user[0] && !span_is(login->user, server.user))
            error_format(error, 0, "--ssh-agent names the user %s at %s, not '%.*s'", server.user, server.alias,
                         QUOTE_MAX_BYTES, out->user);
        else if (!may_use_key(&secret->facts, i, key))
            error_format(error, 0, "your ssh config has IdentitiesOnly for %s, and not the key %s", server.alias,
                         out->key.text);
        else
            return 0;
    }
    return -EPERM;
}

static int judge_file_signature(const struct ssh_question *question, struct span name_space, struct span key,
                                struct ssh_verdict *out)
{
    const struct spec_secret *secret = ssh_find_secret(question->spec, SECRET_KIND_commit_signing);
    char shown[QUOTE_MAX_BYTES];

    out->secret_name = SSH_SIGNING_NAME;
    text_plain(name_space, shown, sizeof(shown));
    if (!span_is(name_space, "git"))
        return error_refuse(&out->refusal, "it is in the namespace '%s', and only git's can be allowed", shown);
    if (!secret)
        return error_refuse(&out->refusal, "it is for git; to allow it, add --sign-commits");
    if (question->binding.len)
        return error_refuse(&out->refusal, "it is for git, but came through a login or a forwarded agent");
    if (!is_key(strv_get(&secret->facts, SSH_FACT_SIGNING_KEY), key))
        return error_refuse(&out->refusal, "%s is not your signing key; choose that with git's user.signingkey",
                            out->key.text);
    return 0;
}

bool ssh_judge_request(const struct ssh_question *question, struct span message, struct ssh_verdict *out)
{
    struct ssh_sign_request request;
    struct ssh_login login;
    struct span name_space;

    *out = (struct ssh_verdict){ 0 };
    if (!ssh_sign_request_parse(message, &request)) {
        error_format(&out->refusal, 0, "the request is malformed");
        return false;
    }
    out->key = ssh_fingerprint_of(request.key);
    if (ssh_file_signature_parse(request.data, &name_space))
        return judge_file_signature(question, name_space, request.key, out) == 0;
    if (ssh_login_parse(request.data, &login))
        return judge_login(question, &login, request.key, out) == 0;
    error_format(&out->refusal, 0, "the data is neither a login nor a commit");
    return false;
}

bool ssh_judge_listed_key(const struct spec *spec, struct span key)
{
    const struct spec_secret *signing = ssh_find_secret(spec, SECRET_KIND_commit_signing);

    return ssh_find_secret(spec, SECRET_KIND_ssh_login) ||
           (signing && is_key(strv_get(&signing->facts, SSH_FACT_SIGNING_KEY), key));
}
