#include "spec/spec.h"

#include "spec/option_parse.h"
#include "spec/secret_value.h"

void spec_forget_brokered(struct spec *spec)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (secret_stays_outside(&spec->secrets[i]))
            secret_forget_value(&spec->secrets[i]);
    for (size_t i = 0; i < PROXY_COUNT; i++)
        secret_free(TAKE(spec->proxies[i].login));
}

void spec_forget_guest_values(struct spec *spec)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (!secret_stays_outside(&spec->secrets[i]))
            secret_forget_value(&spec->secrets[i]);
    strv_free(&spec->variables);
    strv_free(&spec->inherited);
}

void spec_free(struct spec *spec)
{
    spec_forget_brokered(spec);
    spec_forget_guest_values(spec);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        strv_free(&spec->options[i]);
    strv_free(&spec->command);
    strv_free(&spec->caller);
    strv_free(&spec->warnings);
    policy_free(&spec->policy);
    for (size_t i = 0; i < spec->secret_count; i++) {
        free(spec->secrets[i].name);
        free(spec->secrets[i].source_detail);
        secret_free_value(&spec->secrets[i]);
        free(spec->secrets[i].targets);
        free(spec->secrets[i].placeholder);
        strv_free(&spec->secrets[i].headers);
    }
    free(spec->secrets);
    for (size_t i = 0; i < spec->mount_count; i++) {
        free(spec->mounts[i].source);
        free(spec->mounts[i].target);
    }
    free(spec->mounts);
    free(spec->ports);
    strv_free(&spec->storage.layers);
    strv_free(&spec->storage.image);
    strv_free(&spec->source_environment);
    for (size_t i = 0; i < spec->stand_in_count; i++) {
        free(spec->stand_ins[i].path);
        buf_free(&spec->stand_ins[i].content);
    }
    free(spec->stand_ins);
    memset(spec, 0, sizeof(*spec));
}

int spec_set(struct spec *spec, enum option_id id, struct span value, const char *base, struct error *error)
{
    AUTO_BUF struct buf normal = { 0 };
    int r = option_parse(spec, id, value, base, &normal, error);

    if (r < 0)
        return r;
    if (!(option_table[id].flags & HUSHBOX_OPTION_LIST))
        strv_free(&spec->options[id]);
    return normal.failed || strv_add(&spec->options[id], buf_span(&normal)) < 0 ? error_memory(error) : 0;
}

const char *spec_get(const struct spec *spec, enum option_id id)
{
    return spec->options[id].count ? spec->options[id].items[0] : NULL;
}

bool spec_is_on(const struct spec *spec, enum option_id id)
{
    return span_is(span_of(spec_get(spec, id)), "true");
}

const char *spec_caller(const struct spec *spec, const char *name)
{
    const char *value = strv_get(&spec->caller, name);

    return value ? value : "";
}

struct span spec_no_proxy(const struct spec *spec)
{
    return span_of(spec_caller(spec, spec_caller(spec, "no_proxy")[0] ? "no_proxy" : "NO_PROXY"));
}

struct spec_secret *spec_find_secret(const struct spec *spec, struct span name)
{
    for (size_t i = 0; i < spec->secret_count; i++)
        if (span_is(name, spec->secrets[i].name))
            return &spec->secrets[i];
    return NULL;
}

bool spec_needs_trust_files(const struct spec *spec)
{
    /* An update may give a named sandbox a secret, and a snapshot has links to the trust files. */
    return policy_terminates(&spec->policy) || spec_get(spec, OPTION_UPSTREAM_CA) || spec->storage.is_named ||
           spec_get(spec, OPTION_FROM) || spec->is_told_to_trust;
}

uint64_t spec_limit(const struct spec_limits *limits, enum option_id id)
{
    return option_traits[id].field == FIELD_LIMIT ? *(const uint64_t *)((const char *)limits + option_traits[id].offset)
                                                  : 0;
}

bool spec_refreshes(const struct spec *spec)
{
    return spec->options[OPTION_SECRET_REFRESH].count || spec->options[OPTION_LOGIN].count;
}

bool spec_has_base(const struct spec *spec)
{
    return spec_get(spec, OPTION_IMAGE) || spec_get(spec, OPTION_FROM);
}

const char *spec_user(const struct spec *spec)
{
    const char *user = spec_get(spec, OPTION_USER), *images = strv_get(&spec->storage.image, "user");

    return user ? user : images ? images : "";
}

int spec_check_use(const struct spec *spec, unsigned use, struct error *error)
{
    for (size_t id = 0; id < OPTION_COUNT; id++)
        if (spec->options[id].count && !(option_table[id].flags & use))
            return error_refuse(error, "--%s does not apply here; leave it out", option_table[id].name);
    return 0;
}

bool env_name_is_valid(struct span name)
{
    return span_is_word(name, "_.-") && (ascii_is_alpha(name.data[0]) || name.data[0] == '_') &&
           name.len <= ENV_NAME_MAX_BYTES;
}

bool spec_name_is_valid(struct span name)
{
    return span_is_word(name, "_.-") && ascii_is_alnum(name.data[0]) && name.len <= SPEC_NAME_MAX_BYTES;
}

int spec_check_name(struct span name, struct error *error)
{
    if (!spec_name_is_valid(name))
        return error_refuse(error,
                            "the name is not valid; use up to %d letters, digits and '_.-', and start with a "
                            "letter or a digit",
                            SPEC_NAME_MAX_BYTES);
    return 0;
}

static int add_rules(struct spec *spec, struct span list, enum rule_role role, struct error *error)
{
    AUTO_STRV struct strv texts = { 0 };
    int r = rule_split(list, &texts) < 0 ? error_memory(error) : 0;

    for (size_t i = 0; i < texts.count && r == 0; i++)
        r = policy_add(&spec->policy, span_of(texts.items[i]), role, error);
    return r;
}

static int add_protected(struct spec *spec, const struct strv *networks, struct error *error)
{
    for (size_t i = 0; i < networks->count; i++) {
        struct network network;

        if (!network_parse(span_of(networks->items[i]), &network))
            return error_refuse(error, "--protect '%s' is not a network", networks->items[i]);
        if (networks_add(&spec->policy.ranges.protected, &network) < 0)
            return error_memory(error);
    }
    return 0;
}

static int compile_ranges(struct spec *spec, struct error *error)
{
    const struct strv *given = &spec->options[OPTION_PROTECT];
    bool replace = spec_is_on(spec, OPTION_PROTECT_REPLACE);

    if (replace && given->count == 0)
        return error_refuse(error, "--protect-replace would leave the cluster's ranges open; name them with "
                                   "--protect CIDR");
    return ranges_init(&spec->policy.ranges, !replace) < 0 ? error_memory(error) : add_protected(spec, given, error);
}

int spec_protect(struct spec *spec, const struct strv *networks, struct error *error)
{
    int r = add_protected(spec, networks, error);

    if (r == 0 && strv_add_all(&spec->options[OPTION_PROTECT], networks) < 0)
        return error_memory(error);
    return r < 0 || networks->count == 0 ? r : policy_check_ranges(&spec->policy, &spec->policy.ranges, error);
}

static int compile_rules(struct spec *spec, struct error *error)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        for (size_t i = 0; i < spec->options[id].count && option_traits[id].field == FIELD_RULES; i++) {
            int r = add_rules(spec, span_of(spec->options[id].items[i]), option_traits[id].role, error);

            if (r < 0)
                return error_wrap(error, r, "--%s", option_table[id].name);
        }
    }
    return 0;
}

static int declare_secret(struct spec *spec, struct span name, enum secret_kind kind, struct spec_secret **out,
                          struct error *error)
{
    *out = spec_find_secret(spec, name);
    if (*out && (*out)->kind != kind)
        return error_refuse(error,
                            secret_stays_outside(*out) && secret_traits[kind].holder == HELD_BY_GUEST
                                ? "--%s would hand the guest %s, which --%s keeps from it; choose one"
                                : "--%s declares %s, and so does --%s; choose one",
                            secret_kind_option_name(kind), (*out)->name, secret_kind_option_name((*out)->kind));
    if (*out)
        return 0;
    if (spec->secret_count == SPEC_MAX_SECRETS)
        return error_refuse(error, "there are more than %d secrets; give this sandbox fewer", SPEC_MAX_SECRETS);
    *out = APPEND(spec->secrets, spec->secret_count);
    if (!*out || !((*out)->name = span_dup(name)))
        return error_memory(error);
    (*out)->kind = kind;
    return 0;
}

int spec_add_secret_rules(struct spec *spec, struct spec_secret *secret, struct span list, enum rule_role role,
                          struct error *error)
{
    size_t first = spec->policy.rule_count;
    int r = add_rules(spec, list, role, error);

    for (size_t i = first; i < spec->policy.rule_count && r == 0 && role == ROLE_SECRET; i++)
        if (!PUSH(secret->targets, secret->target_count, i))
            return error_memory(error);
    return r;
}

int spec_set_source(struct spec_secret *secret, enum source_kind source, struct span detail, struct error *error)
{
    free(secret->source_detail);
    secret->source = source;
    return (secret->source_detail = span_dup(detail)) ? 0 : error_memory(error);
}

static int compile_declaration(struct spec *spec, enum secret_kind kind, const char *item, struct error *error)
{
    struct secret_name name = secret_name_of_item(secret_traits[kind].option, item);
    struct spec_secret *secret;
    int r = declare_secret(spec, span_of(name.text), kind, &secret, error);

    if (r == 0 && (r = secret_declare(spec, secret, span_of(item), error)) < 0)
        return error_wrap(error, r, "--%s", secret_kind_option_name(kind));
    return r;
}

static int compile_detail(struct spec *spec, enum option_id id, const char *text, struct error *error)
{
    struct span name = option_item_name(text), rest = span_skip(span_of(text), name.len + 1), detail;
    struct spec_secret *secret = spec_find_secret(spec, name);
    enum source_kind source;
    int r;

    if (!secret || (id == OPTION_SECRET_IN && !secret_traits[secret->kind].has_places))
        return error_refuse(error, "--%s names %.*s, which is bound to no host; add --secret %.*s@HOST",
                            option_table[id].name, SPAN_ARG(name), SPAN_ARG(name));
    if (id == OPTION_SECRET_IN)
        return syntax_places(rest, &secret->places, &secret->headers, error);
    if (id == OPTION_SECRET_REFRESH && secret->source != SOURCE_FILE && secret->source != SOURCE_COMMAND)
        return error_refuse(error,
                            "%s has no source that can be read again; add --secret-from %s=file:PATH or "
                            "%s=cmd:COMMAND",
                            secret->name, secret->name, secret->name);
    if (id == OPTION_SECRET_REFRESH)
        return syntax_refresh(rest, &secret->refresh_ms, error);
    r = syntax_source(rest, &source, &detail, error);
    return r < 0 ? r : spec_set_source(secret, source, detail, error);
}

static int compile_details(struct spec *spec, enum option_id id, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < spec->options[id].count && r == 0; i++)
        r = compile_detail(spec, id, spec->options[id].items[i], error);
    return r;
}

static int compile_secrets(struct spec *spec, struct error *error)
{
    const char *action = spec_get(spec, OPTION_ON_MISUSE);
    int r = action ? syntax_misuse(span_of(action), &spec->on_misuse, error) : 0;

    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++) {
        enum option_id id = secret_traits[kind].option;
        const struct strv *declared = &spec->options[id];

        if (secret_kind_of_option(id) != &secret_traits[kind] || (!option_table[id].argument && !spec_is_on(spec, id)))
            continue;
        for (size_t i = 0; i < declared->count && r == 0; i++)
            r = compile_declaration(spec, kind, declared->items[i], error);
    }
    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
        if (option_traits[id].field == FIELD_CREDENTIAL_DETAIL && id != OPTION_SECRET_REFRESH)
            r = compile_details(spec, id, error);
    /* --secret-refresh comes last, as whether a secret can be read again depends on the secret's source. */
    return r < 0 ? r : compile_details(spec, OPTION_SECRET_REFRESH, error);
}

/* Any server may be one of git, so each of these options would be a way round. */
static int compile_pushes(struct spec *spec, struct error *error)
{
    const char *server = spec_get(spec, OPTION_SSH_AGENT), *unread = spec_get(spec, OPTION_PASSTHROUGH);

    spec->policy.limits_pushes = spec_get(spec, OPTION_GIT_PUSH);
    if (spec->policy.limits_pushes && server)
        return error_refuse(error,
                            "--git-push cannot see what is pushed over SSH, so --ssh-agent '%s' would get round it; "
                            "drop one, and push by HTTPS with --github or --secret",
                            server);
    if (spec->policy.limits_pushes && unread)
        return error_refuse(error,
                            "--git-push cannot see what is pushed in unread TLS, so --passthrough '%s' would get round "
                            "it; use --allow in its place, or drop --git-push",
                            unread);
    return 0;
}

bool spec_is_system_folder(const char *path)
{
    static const char *const trees[] = {
        "/etc",     "/proc",      "/sys",         "/dev",           "/boot",           "/usr/bin",       "/usr/sbin",
        "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/bin", "/usr/local/sbin", "/usr/local/lib",
    };

    for (size_t i = 0; i < COUNT(trees); i++)
        if (path_within(path, trees[i]))
            return true;
    return span_among(span_of(path), "/ /usr /usr/local /usr/share /opt /var /var/lib /run /home /bin /sbin /lib");
}

/* Whether `folder` is one where many programs keep their files, or one program its logins. */
static bool is_no_project_in(const char *folder, const char *home)
{
    static const char crowded[] = ".config .local .local/share .local/state .cache .var .cargo .m2 .gradle .claude "
                                  ".codex .gemini .terraform.d Library snap";
    static const char private[] = ".ssh .gnupg .aws .azure .kube .docker .password-store .pki .mozilla .thunderbird "
                                  ".config/gh .config/gcloud .config/git .config/hushbox .config/google-chrome "
                                  ".config/chromium .local/share/keyrings .local/share/hushbox";
    char path[PATH_MAX];

    if (path_within(home, folder))
        return true;
    if (home[0] != '/' || !path_within(folder, home))
        return false;
    FOR_EACH_PART (name, span_of(private), ' ')
        if (path_join(path, home, name) && path_within(folder, path))
            return true;
    return span_among(span_of(path_below(folder, home)), crowded);
}

static bool is_no_project(const struct spec *spec, const char *folder)
{
    static const char *const variables[] = { "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR" };

    for (size_t i = 0; i < COUNT(variables); i++)
        if (strcmp(folder, spec_caller(spec, variables[i])) == 0)
            return true;
    return spec_is_system_folder(folder) ||
           span_among(span_of(folder), "/tmp /var/tmp /var/log /var/cache /var/mail /var/spool /run/user /media") ||
           (path_within(folder, "/run/user") && !strchr(path_below(folder, "/run/user"), '/')) ||
           is_no_project_in(folder, spec_caller(spec, "REAL_HOME")) ||
           is_no_project_in(folder, spec_caller(spec, "ACCOUNT_HOME"));
}

void spec_choose_workspace(struct spec *spec)
{
    struct span chosen = span_of(spec_get(spec, OPTION_WORKSPACE));
    const char *current = spec_caller(spec, "PWD");

    spec->workspace_mode = syntax_take_mode(&chosen, &spec->workspace_is_direct);
    if (chosen.len == 0 && !spec_has_base(spec) && !is_no_project(spec, current))
        chosen = span_of(current);
    if (spec_is_on(spec, OPTION_NO_WORKSPACE)) {
        chosen = SPAN("");
        spec->workspace_mode = WORKSPACE_WRITABLE;
        spec->workspace_is_direct = false;
    }
    span_copy(chosen, spec->workspace, sizeof(spec->workspace));
}

static int compile_ports(struct spec *spec, struct error *error)
{
    const struct strv *given = &spec->options[OPTION_PUBLISH];
    int r = 0;

    if (given->count > SPEC_MAX_PORTS)
        return error_refuse(error, "there are more than %d published ports; publish fewer", SPEC_MAX_PORTS);
    for (size_t i = 0; i < given->count && r == 0; i++) {
        struct spec_port *port = APPEND(spec->ports, spec->port_count);

        r = port ? syntax_port(span_of(given->items[i]), port, error) : error_memory(error);
    }
    return r;
}

static int compile_files(struct spec *spec, struct error *error)
{
    if (spec_get(spec, OPTION_IMAGE) && spec_get(spec, OPTION_FROM))
        return error_refuse(error, "a snapshot has its image already; give --image or --from, not both");
    spec_choose_workspace(spec);
    for (size_t i = 0; i < spec->options[OPTION_VOLUME].count; i++) {
        struct spec_mount *mount = APPEND(spec->mounts, spec->mount_count);
        struct span source, target;

        if (!mount)
            return error_memory(error);
        int r = syntax_volume(span_of(spec->options[OPTION_VOLUME].items[i]), &source, &target, mount, error);
        if (r < 0)
            return r;
        if (!(mount->source = span_dup(source)) || !(mount->target = span_dup(target)))
            return error_memory(error);
    }
    return 0;
}

static int compile_limits(struct spec *spec, struct error *error)
{
    int r = 0;

    for (enum option_id id = 0; id < OPTION_COUNT && r == 0; id++)
        if (option_traits[id].field == FIELD_LIMIT && spec_get(spec, id))
            r = option_parse_quantity(id, span_of(spec_get(spec, id)),
                                      (uint64_t *)((char *)&spec->limits + option_traits[id].offset), error);
    return r;
}

int spec_compile(struct spec *spec, struct error *error)
{
    const char *backend = spec_get(spec, OPTION_BACKEND);
    int r;

    /* A record's options have not been through spec_set(), and may be those of a newer hushbox. */
    if (backend && (r = backend_check_name(span_of(backend), error)) < 0)
        return r;
    if ((r = compile_ranges(spec, error)) < 0 || (r = compile_rules(spec, error)) < 0 ||
        (r = compile_secrets(spec, error)) < 0 || (r = policy_settle_targets(&spec->policy, error)) < 0 ||
        (r = compile_files(spec, error)) < 0 || (r = compile_ports(spec, error)) < 0 ||
        (r = compile_limits(spec, error)) < 0 || (r = compile_pushes(spec, error)) < 0)
        return r;
    return spec_get(spec, OPTION_LEARN) ? policy_add(&spec->policy, SPAN("public:*"), ROLE_ALLOW, error) : 0;
}
