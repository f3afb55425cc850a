#include "keeper/provision/provision.h"

#include "credential/kind.h"
#include "credential/login/tokens.h"
#include "credential/postgres/ports.h"
#include "keeper/provision/git.h"
#include "keeper/provision/registries.h"
#include "keeper/provision/ssh.h"
#include "proto/gateway_messages.h"
#include "proto/trust_files.h"

#include <stdio.h>

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char *const trust_files[TRUST_FILE_COUNT] = {
    [TRUST_FILE_BUNDLE] = GUEST_FILE_BUNDLE,
    [TRUST_FILE_CA] = GUEST_FILE_CA,
    [TRUST_FILE_JAVA] = GUEST_FILE_JAVA_TRUST,
    [TRUST_FILE_NSS] = GUEST_FILE_NSS_TRUST,
};

static void set(const struct provision *provision, const char *name, const char *value)
{
    strv_set(provision->environment, span_of(name), span_of(value));
}

static void set_secret_variable(const void *provision, const char *name, const char *value)
{
    set(provision, name, value);
}

static void write_secret_file(const void *context, const char *name, struct span content, const char *path_variable)
{
    const struct provision *provision = context;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), GUEST_FOLDER_SECRETS "/%s", name);
    give_file(provision->channel, path, content, provision->guest->uid);
    if (path_variable)
        give_path(provision, span_of(path_variable), path);
}

static void give_secrets(const struct provision *provision)
{
    const struct credential_guest receiver = { set_secret_variable, write_secret_file, provision };
    const struct spec *spec = provision->spec;

    for (size_t i = 0; i < spec->secret_count; i++)
        if (credential_kind_of(&spec->secrets[i])->give)
            credential_kind_of(&spec->secrets[i])->give(&spec->secrets[i], &receiver);
}

static const char *login_path_for_guest(const struct spec *spec, const char *path)
{
    const char *const homes[] = { spec_caller(spec, "HOME"), spec_caller(spec, "REAL_HOME") };

    for (size_t i = 0; i < COUNT(homes); i++)
        if (homes[i][0] == '/' && path_within(path, homes[i]))
            return path_below(path, homes[i]);
    return path;
}

/* A named sandbox always gets the list, as an update may have revoked its last login. */
static void give_logins(const struct provision *provision)
{
    const struct spec *spec = provision->spec;
    AUTO_BUF struct buf list = { 0 };

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (!login_guest_text(secret))
            continue;
        wire_put_blob(&list, span_of(login_path_for_guest(spec, secret->source_detail)));
        wire_put_blob(&list, span_of(login_guest_text(secret)));
    }
    provision->environment->failed |= list.failed;
    if (buf_len(&list) || spec->storage.is_named)
        give_file(provision->channel, GUEST_FILE_LOGINS, buf_span(&list), provision->guest->uid);
}

void provision_revoke(const struct guest *guest, struct channel *channel, const struct spec_secret *secret)
{
    const struct provision provision = { .guest = guest, .channel = channel };
    const struct credential_kind *kind = credential_kind_of(secret);

    if (kind->revoke)
        kind->revoke(secret, &(struct credential_guest){ .write_file = write_secret_file, .context = &provision });
}

/* A variable that the image sets keeps its value; the agent adds the sandbox's CA to a copy of the file it names. */
static void give_trust_variables(const struct provision *provision, struct span names, const char *file)
{
    char name[64];

    while (names.len && span_copy(span_next(&names, ' '), name, sizeof(name)))
        if (span_of(strv_get(provision->environment, name)).len == 0)
            give_path(provision, span_of(name), file);
}

static void give_trust_settings(const struct provision *provision)
{
    const struct spec *spec = provision->spec;
    AUTO_BUF struct buf wget = { 0 };

    give_trust_variables(provision, SPAN(TRUST_BUNDLE_VARIABLES), GUEST_FILE_BUNDLE);
    give_trust_variables(provision, SPAN(TRUST_CA_VARIABLES), GUEST_FILE_CA);
    if (postgres_is_all_brokered(spec))
        give_trust_variables(provision, SPAN("PGSSLROOTCERT"), GUEST_FILE_CA);
    /* GnuTLS reads only the system's bundle, which such a backend cannot replace for an ordinary user. */
    if (guest_has(provision->guest, BACKEND_SETS_UP_UNPRIVILEGED) && provision->guest->uid != 0)
        buf_add_string(&wget, "ca_certificate = " GUEST_FILES_PATH "/" GUEST_FILE_BUNDLE "\n");
    give_settings(provision, "SYSTEM_WGETRC", "wgetrc", &wget);
    give_shared_paths(provision, GUEST_FILE_SHARED_PATHS);
}

static void give_proxy_settings(const struct provision *provision)
{
    AUTO_BUF struct buf proxy = { 0 };

    if (provision->guest->capture.redirect_errno == 0)
        return;
    buf_printf(&proxy, "http://127.0.0.1:%d", CAPTURE_PORT);
    for (struct span rest = SPAN("HTTPS_PROXY HTTP_PROXY https_proxy http_proxy"); rest.len;)
        strv_set(provision->environment, span_next(&rest, ' '), buf_span(&proxy));
    set(provision, "NO_PROXY", "localhost,127.0.0.1,::1");
    set(provision, "no_proxy", "localhost,127.0.0.1,::1");
    set(provision, "NODE_USE_ENV_PROXY", "1");
}

static void give_apt_settings(const struct provision *provision)
{
    AUTO_BUF struct buf config = { 0 };

    if (spec_needs_trust_files(provision->spec))
        buf_add_string(&config, "Acquire::https::CAInfo \"" GUEST_FILES_PATH "/" GUEST_FILE_BUNDLE "\";\n");
    /* Otherwise apt switches to another user for its downloads, which fails in a guest with only one id. */
    if (provision->guest->has_one_id)
        buf_add_string(&config, "APT::Sandbox::User \"root\";\n");
    give_settings(provision, "APT_CONFIG", "apt.conf", &config);
}

/* Sets PATH, HOME and the user's name. In an image without --home, the agent sets HOME from the user's account. */
static void give_identity(const struct provision *provision)
{
    const struct spec *spec = provision->spec;
    const char *user = spec_caller(spec, "USER"), *path = spec_caller(spec, "PATH");
    AUTO_STRV struct strv images = { 0 };

    set(provision, "PATH", path[0] && !spec->storage.has_root ? path : DEFAULT_PATH);
    strv_get_all(&spec->storage.image, "env", &images);
    strv_set_all(provision->environment, &images);
    if (!spec->storage.has_root || spec_get(spec, OPTION_HOME))
        set(provision, "HOME", provision->guest->home);
    if (!spec->storage.has_root && user[0]) {
        set(provision, "USER", user);
        set(provision, "LOGNAME", user);
    }
}

int provision_guest(struct guest *guest, struct channel *channel, struct strv *environment)
{
    const struct spec *spec = guest->spec;
    struct provision provision = { guest, spec, channel, environment, &guest->warnings };

    give_identity(&provision);
    give_git_settings(&provision);
    give_registry_settings(&provision);
    if (spec_needs_trust_files(spec))
        give_trust_settings(&provision);
    give_proxy_settings(&provision);
    if (spec->storage.has_root)
        give_apt_settings(&provision);
    strv_set_all(environment, &guest->variables);
    strv_set_all(environment, &spec->variables);
    give_secrets(&provision);
    give_logins(&provision);
    give_ssh_settings(&provision);
    return environment->failed ? -ENOMEM : 0;
}

void provision_promise_trust(struct channel *channel)
{
    for (size_t i = 0; i < COUNT(trust_files); i++)
        channel_send(channel, FRAME_PROMISE, 0, span_of(trust_files[i]));
}

int provision_trust(struct span message, struct channel *channel)
{
    struct gateway_trust trust;
    int r = gateway_trust_get(message, &trust);

    /* The files are sent even after a failure, as the guest may be waiting for files that it was promised. */
    for (size_t i = 0; i < COUNT(trust_files); i++)
        give_file(channel, trust_files[i], trust.files[i], FILE_PUBLIC);
    return r;
}
