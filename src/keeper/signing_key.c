#include "keeper/signing_key.h"

#include "credential/ssh/callers_agent.h"
#include "credential/ssh/callers_file.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/key.h"
#include "workspace/git/git.h"

/* Gives nothing if the setting is neither a key nor a key's file. */
static int read_key(const struct spec *spec, const struct git_config *config, const char *setting, struct buf *blob,
                    struct error *error)
{
    AUTO_GUEST_WRITABLE struct guest_writable shares = GUEST_WRITABLE_INIT;
    struct span literal = span_of(setting);
    char path[PATH_MAX];

    span_eat(&literal, "key::");
    if (ssh_key_from_text(literal, blob))
        return 0;
    buf_clear(blob);
    if (!git_config_path(config, setting, spec->workspace[0] ? spec->workspace : "/", path))
        return 0;

    int r = guest_writable_open(spec, &shares, error);
    return r < 0 ? r : ssh_read_callers_key(&shares, path, blob, error);
}

/* GPG is git's default, so a caller who signs at all and has chosen no format signs with that. */
static bool signs_with_gpg(const struct git_config *config)
{
    const char *format = git_config_get(config, "gpg.format"), *always = git_config_get(config, "commit.gpgsign");

    if (format)
        return strcmp(format, "ssh") != 0;
    return span_of(git_config_get(config, "user.signingkey")).len ||
           (always && !span_among_nocase(span_of(always), "false no off 0"));
}

int signing_key_choose(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO(git_config_free) struct git_config config = { 0 };
    AUTO_BUF struct buf blob = { 0 };
    AUTO_BUF struct buf text = { 0 };
    struct repository repository;
    char path[PATH_MAX];

    /* The repository's own config counts too. It is a control file, in which a guest's key is held back. */
    if (git_load_workspace_config(spec, &repository, &config) && path_join(path, repository.common, SPAN("config")))
        git_config_load(&config, path);
    if (config.shortage < 0)
        return error_set(error, config.shortage, "read git's config");

    const char *setting = git_config_get(&config, "user.signingkey");
    bool is_chosen = span_of(setting).len;
    int r = is_chosen ? read_key(spec, &config, setting, &blob, error) : 0;
    if (r < 0)
        return r;
    if (buf_len(&blob) == 0 && signs_with_gpg(&config))
        return error_refuse(error,
                            "your git signs with GPG or X.509, and only an SSH key can be brokered; set git's "
                            "gpg.format to ssh and user.signingkey to such a key, or sign on the host afterwards");
    if (is_chosen && buf_len(&blob) == 0)
        return error_refuse(error,
                            "git's user.signingkey is no SSH key, nor a file that has one; set it to the path of "
                            "a .pub file");
    if (is_chosen && !callers_agent_next_like(&secret->facts, buf_span(&blob), &(size_t){ 0 }))
        return error_refuse(error, "your SSH agent lacks the key of git's user.signingkey; add it with ssh-add");
    if (is_chosen)
        ssh_key_add_text(&text, buf_span(&blob));
    else
        buf_add_string(&text, strv_get(&secret->facts, SSH_FACT_AGENTS_KEY));
    return text.failed || strv_set(&secret->facts, SPAN(SSH_FACT_SIGNING_KEY), buf_span(&text)) < 0
               ? error_memory(error)
               : 0;
}
