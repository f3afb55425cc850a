#include "keeper/provision.h"

#include "base/fd.h"
#include "keeper/host/git.h"
#include "keeper/host/redact.h"

#define SETTINGS_MAX_BYTES MIB
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char bundle_variables[] =
    "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO "
    "CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE AWS_CA_BUNDLE NIX_SSL_CERT_FILE "
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE";

struct provision {
    const struct guest *guest;
    const struct spec *spec;
    struct channel *channel;
    struct strv *environment;
};

static void send_file(struct channel *channel, const char *name, struct span content)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_blob(&body, span_of(name));
    wire_put_blob(&body, content);
    channel->out.failed |= body.failed;
    channel_send(channel, FRAME_FILE, 0, buf_span(&body));
}

static void set(const struct provision *provision, const char *name, const char *value)
{
    strv_set(provision->environment, span_of(name), span_of(value));
}

static void point_to_file(const struct provision *provision, struct span variable, const char *name)
{
    char path[PATH_MAX];

    if (path_join(path, GUEST_FILES_PATH, span_of(name)))
        strv_set(provision->environment, variable, span_of(path));
}

static void give_settings(const struct provision *provision, const char *variable, const char *name,
                          const struct buf *content)
{
    provision->environment->failed |= content->failed;
    if (buf_len(content)) {
        send_file(provision->channel, name, buf_span(content));
        point_to_file(provision, span_of(variable), name);
    }
}

static void give_mounted_secrets(const struct provision *provision)
{
    for (size_t i = 0; i < provision->spec->secret_count; i++) {
        const struct spec_secret *secret = &provision->spec->secrets[i];
        AUTO_BUF struct buf variable = { 0 };
        AUTO_BUF struct buf name = { 0 };

        if (!secret->mounted || !secret->value)
            continue;
        buf_printf(&variable, "%s_FILE", secret->name);
        buf_printf(&name, GUEST_FOLDER_SECRETS "/%s", secret->name);
        send_file(provision->channel, buf_string(&name), secret_expose(secret->value));
        point_to_file(provision, buf_span(&variable), buf_string(&name));
    }
}

static void add_git_setting(struct buf *out, const char *key, const char *value)
{
    if (!value || !value[0])
        return;
    buf_printf(out, "\t%s = ", key);
    git_config_add_quoted(out, value);
    buf_add_char(out, '\n');
}

/* Git takes the first helper that answers, so the first secret for a host is the one offered. */
static void add_git_helpers(const struct spec *spec, struct buf *out)
{
    for (size_t s = 0; s < spec->secret_count; s++) {
        for (size_t t = 0; t < spec->secrets[s].target_count; t++) {
            const struct rule *target = &spec->policy.rules[spec->secrets[s].targets[t]];

            buf_printf(out, "[credential \"https://%s%s:%u\"]\n", target->kind == RULE_WILDCARD ? "*." : "",
                       target->kind == RULE_NETWORK ? address_host_text(&target->network.base).text
                       : target->kind == RULE_HOST  ? "localhost"
                                                    : target->name.text,
                       target->ports[0].first);
            buf_printf(out, "\tusername = x-access-token\n\thelper = \"!f() { echo password=%s; }; f\"\n",
                       spec->secrets[s].placeholder);
        }
    }
}

static void give_git_settings(const struct provision *provision)
{
    AUTO(git_config_free) struct git_config callers = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_BUF struct buf excludes = { 0 };
    const struct spec *spec = provision->spec;
    struct repository repository;
    char path[PATH_MAX];

    bool in_repository =
        spec->workspace[0] && path_join(path, spec->workspace, SPAN("-")) && git_find(path, &repository);
    callers.git_dir = in_repository ? repository.dir : "";
    git_load_callers_config(spec, &callers);

    const char *name = spec_caller(spec, "GIT_AUTHOR_NAME"), *email = spec_caller(spec, "GIT_AUTHOR_EMAIL");
    buf_add_string(&config, "[include]\n\tpath = /etc/gitconfig\n[user]\n");
    add_git_setting(&config, "name", name[0] ? name : git_config_get(&callers, "user.name"));
    add_git_setting(&config, "email", email[0] ? email : git_config_get(&callers, "user.email"));
    buf_add_string(&config, "[core]\n\texcludesFile = " GUEST_FILES_PATH "/gitignore\n");
    add_git_helpers(spec, &config);
    give_settings(provision, "GIT_CONFIG_SYSTEM", "gitconfig", &config);

    const char *ignore = git_config_get(&callers, "core.excludesfile");
    if (git_config_path(&callers, ignore ? ignore : "~/.config/git/ignore", callers.home, path))
        file_read(AT_FDCWD, path, &excludes, SETTINGS_MAX_BYTES);
    buf_printf(&excludes, "\n%s", buf_string(&provision->guest->git_excludes));
    send_file(provision->channel, "gitignore", buf_span(&excludes));
}

/* Copies the settings whose keys end in one of `wanted`, each with its indented further lines, and any [section]. */
static bool pick_settings(const char *folder, const char *name, const char *wanted, struct buf *out)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf picked = { 0 };
    char path[PATH_MAX];
    bool picking = false, any = false;

    if (!name[0] || !path_join(path, folder, span_of(name)) || file_read(AT_FDCWD, path, &text, SETTINGS_MAX_BYTES) < 0)
        return false;
    for (struct span lines = buf_span(&text); lines.len;) {
        struct span line = span_next(&lines, '\n'), key = span_trim(span_until(line, "="));

        if (span_starts(key, "@"))
            span_next(&key, ':');
        if (line.len && !ascii_in(line.data[0], " \t"))
            picking = span_among(key, wanted);
        any |= picking;
        if (picking || span_starts(line, "["))
            buf_printf(&picked, "%.*s\n", SPAN_ARG(line));
    }
    if (any)
        redact_settings(buf_span(&picked), out);
    return any;
}

/* So that private package names are not sent to a public registry. */
static void give_registry_settings(const struct provision *provision)
{
    static const char pip_keys[] = "index-url index_url extra-index-url extra_index_url trusted-host no-index";
    const char *home = spec_caller(provision->spec, "HOME"), *xdg = spec_caller(provision->spec, "XDG_CONFIG_HOME");
    AUTO_BUF struct buf npm = { 0 };
    AUTO_BUF struct buf pip = { 0 };

    pick_settings("/etc", "npmrc", "registry", &npm);
    pick_settings(home, ".npmrc", "registry", &npm);
    give_settings(provision, "NPM_CONFIG_GLOBALCONFIG", "npmrc", &npm);

    /* The first that has any: pip refuses a file with a section twice. */
    if (pick_settings(home, spec_caller(provision->spec, "PIP_CONFIG_FILE"), pip_keys, &pip) ||
        pick_settings(xdg[0] ? xdg : home, xdg[0] ? "pip/pip.conf" : ".config/pip/pip.conf", pip_keys, &pip) ||
        pick_settings(home, ".pip/pip.conf", pip_keys, &pip))
        give_settings(provision, "PIP_CONFIG_FILE", "pip.conf", &pip);

    for (size_t i = 0; i < provision->spec->caller.count; i++) {
        struct span value = span_of(provision->spec->caller.items[i]), name = span_next(&value, '=');
        AUTO_BUF struct buf clean = { 0 };

        if (span_among_nocase(name, SPEC_REGISTRY_VARIABLES)) {
            redact_settings(value, &clean);
            strv_set(provision->environment, name, buf_span(&clean));
        }
    }
}

static void give_network_settings(const struct provision *provision)
{
    AUTO_BUF struct buf proxy = { 0 };

    if (spec_needs_trust_files(provision->spec)) {
        for (struct span rest = span_of(bundle_variables); rest.len;)
            point_to_file(provision, span_next(&rest, ' '), GUEST_FILE_BUNDLE);
        point_to_file(provision, SPAN("NODE_EXTRA_CA_CERTS"), GUEST_FILE_CA);
        point_to_file(provision, SPAN("DENO_CERT"), GUEST_FILE_CA);
    }
    if (provision->guest->capture.redirect_errno == 0)
        return;
    buf_printf(&proxy, "http://127.0.0.1:%d", CAPTURE_PORT);
    for (struct span rest = SPAN("HTTPS_PROXY HTTP_PROXY https_proxy http_proxy"); rest.len;)
        strv_set(provision->environment, span_next(&rest, ' '), buf_span(&proxy));
    set(provision, "NO_PROXY", "localhost,127.0.0.1,::1");
    set(provision, "no_proxy", "localhost,127.0.0.1,::1");
    set(provision, "NODE_USE_ENV_PROXY", "1");
}

static void set_all(struct strv *environment, const struct strv *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        struct span value = span_of(variables->items[i]), name = span_next(&value, '=');

        strv_set(environment, name, value);
    }
}

int provision_guest(const struct guest *guest, struct channel *channel, struct strv *environment)
{
    struct provision provision = { guest, guest->spec, channel, environment };
    const char *user = spec_caller(guest->spec, "USER");

    set(&provision, "PATH", DEFAULT_PATH);
    set(&provision, "HOME", guest->home);
    set(&provision, "PWD", guest->folder);
    if (user[0]) {
        set(&provision, "USER", user);
        set(&provision, "LOGNAME", user);
    }
    give_git_settings(&provision);
    give_registry_settings(&provision);
    give_network_settings(&provision);
    set_all(environment, &guest->variables);
    set_all(environment, &guest->spec->variables);
    give_mounted_secrets(&provision);
    return environment->failed || guest->variables.failed ? -ENOMEM : 0;
}

int provision_trust(struct span message, struct channel *channel)
{
    static const char *const names[] = { GUEST_FILE_BUNDLE, GUEST_FILE_CA, GUEST_FILE_JAVA_TRUST };
    struct reader reader = reader_of(message);

    for (size_t i = 0; i < COUNT(names); i++)
        send_file(channel, names[i], wire_get_blob(&reader));
    return reader.failed ? -EPROTO : 0;
}
