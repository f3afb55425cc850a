#include "keeper/provision/registries.h"

#include "base/encoding.h"
#include "base/text.h"
#include "credential/redact.h"
#include "credential/variables.h"

/* Leaves `text` empty if there is no such file, or if it is not text. */
static void read_settings(const struct spec *spec, const char *folder, const char *name, struct buf *text)
{
    AUTO_BUF struct buf bytes = { 0 };
    char path[PATH_MAX];

    if (name[0] && path_join(path, folder, span_of(name)) && give_read_source(spec, path, &bytes) >= 0 &&
        text_decode_file(buf_span(&bytes), text) < 0)
        buf_clear(text);
}

#define NPM_SETTINGS \
    "registry cafile ignore-scripts before min-release-age save-exact save-prefix engine-strict legacy-peer-deps " \
    "package-lock audit audit-level fund update-notifier"

/* A secret in a URL's password is first turned into a reference, which survives redaction, and then a placeholder. */
enum password {
    AS_VALUE,
    AS_ESCAPED_VALUE,
    AS_REFERENCE,
    AS_PLACEHOLDER
};

static void add_password(struct buf *out, const struct spec_secret *secret, enum password form)
{
    struct span value = secret_expose(secret->value);

    buf_add_char(out, ':');
    if (form == AS_REFERENCE)
        buf_printf(out, "${HUSHBOX_%s}", secret->name);
    else if (form == AS_ESCAPED_VALUE)
        percent_encode(out, value);
    else
        buf_add(out, form == AS_VALUE ? value : span_of(secret->placeholder));
    buf_add_char(out, '@');
}

static void advance_passwords(const struct spec *spec, enum password form, struct buf *text)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        AUTO_BUF struct buf from = { 0 };
        AUTO_BUF struct buf to = { 0 };

        if (!secret_is_swapped(secret) || !secret->value || !span_has(buf_span(text), '@'))
            continue;
        add_password(&from, secret, form);
        add_password(&to, secret, form == AS_REFERENCE ? AS_PLACEHOLDER : AS_REFERENCE);
        text->failed |= from.failed || to.failed;
        buf_replace(text, buf_span(&from), buf_span(&to));
    }
}

/* Adds `text` without its logins. A login whose password is a brokered secret stays, with the secret's placeholder. */
static void add_redacted(const struct spec *spec, struct span text, struct buf *out)
{
    AUTO_BUF struct buf marked = { 0 };
    AUTO_BUF struct buf clean = { 0 };

    buf_add(&marked, text);
    advance_passwords(spec, AS_VALUE, &marked);
    advance_passwords(spec, AS_ESCAPED_VALUE, &marked);
    redact_settings(buf_span(&marked), &clean);
    advance_passwords(spec, AS_REFERENCE, &clean);
    buf_add(out, buf_span(&clean));
    out->failed |= marked.failed || clean.failed;
}

/* How well a target fits the registry at `folder`: 0 for not at all, 1 if it covers only some packages, else more. */
static size_t rank_target(const struct rule *target, struct span folder, const struct url_path *package)
{
    struct span pattern = buf_span(&target->path.loose), start = span_until(pattern, "*");
    size_t shared = MIN(start.len, folder.len);

    if (!target->has_path || url_path_surely_matches(&target->path, package))
        return 2 + give_narrowness(target);
    return span_equal(span_head(start, shared), span_head(folder, shared)) &&
           (start.len >= folder.len || start.len < pattern.len);
}

/* Whether a token in the caller's file is the secret's value, or ${NAME} for the variable that it comes from. */
static bool means_secret(const struct provision *provision, const struct spec_secret *secret, struct span token)
{
    token = span_unquote(token);
    if (span_starts(token, "${"))
        return variables_find_secret(provision->spec, span_until(span_skip(token, 2), "?}")) == secret;
    return give_is_value_of(provision, secret, token);
}

/* Of the secrets that are bound to HOST[:PORT]/PATH/, the one that has the token's value, else the narrowest. */
static const struct spec_secret *choose_secret(const struct provision *provision, struct span registry,
                                               struct span token)
{
    const struct spec *spec = provision->spec;
    const struct spec_secret *chosen = NULL, *rival = NULL;
    struct span site = span_until(registry, "/"), folder = span_skip(registry, site.len);
    AUTO_URL_PATH struct url_path package = { 0 };
    AUTO_BUF struct buf path = { 0 };
    struct authority at = { 0 };
    size_t best = 0;

    if (!authority_parse(site, &at))
        return NULL;
    buf_printf(&path, "%.*s%s-", SPAN_ARG(folder), span_ends(folder, "/") ? "" : "/");
    provision->environment->failed |= path.failed || url_path_parse(buf_span(&path), &package) < 0;

    struct query query = { .name = at.name.text[0] ? at.name.text : NULL,
                           .address = at.name.text[0] ? NULL : &at.address,
                           .to_host = span_is(span_of(at.name.text), "localhost"),
                           .port = at.port ? at.port : 443 };
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        for (size_t t = 0; t < secret->target_count && secret_is_swapped(secret); t++) {
            const struct rule *target = &spec->policy.rules[secret->targets[t]];
            size_t rank = policy_target_matches(target, &query) ? rank_target(target, folder, &package) : 0;

            if (rank && means_secret(provision, secret, token))
                return secret;
            rival = rank > best ? NULL : rank && rank == best && secret != chosen ? secret : rival;
            chosen = rank > best ? secret : chosen;
            best = MAX(best, rank);
        }
    }
    if (rival && !give_would_leak(provision, registry))
        strv_printf(provision->warnings,
                    "npm gets no token for %.*s, as both %s and %s are bound to it; to choose, write "
                    "_authToken=${NAME} for it in ~/.npmrc, or bind each secret to its own path",
                    SPAN_ARG(registry), chosen->name, rival->name);
    return rival ? NULL : chosen;
}

/* Whether a value is ${NAME} for a variable that the guest has. */
static bool refers_to_variable(const struct spec *spec, struct span value)
{
    char name[NAME_MAX + 1];

    return span_eat(&value, "${") && span_ends(value, "}") &&
           span_copy(span_head(value, value.len - 1), name, sizeof(name)) &&
           (strv_get(&spec->variables, name) || spec_find_secret(spec, span_of(name)));
}

/* Copies the harmless settings of an npmrc file. A token is passed only as a variable's name or as a placeholder. */
static void pick_npm_settings(const struct provision *provision, const char *folder, const char *name, struct buf *out)
{
    const struct spec *spec = provision->spec;
    AUTO_BUF struct buf text = { 0 };

    read_settings(spec, folder, name, &text);
    for (struct span lines = buf_span(&text); lines.len;) {
        struct span line = span_trim(span_next(&lines, '\n')), value = line, key = span_trim(span_next(&value, '='));
        bool is_token = span_starts(key, "//") && span_ends(key, ":_authToken");
        struct span registry = span_skip(span_head(key, key.len - MIN(key.len, strlen(":_authToken"))), 2);
        const struct spec_secret *secret;

        if (span_among(key, NPM_SETTINGS) || (span_starts(key, "@") && span_ends(key, ":registry")) ||
            (is_token && refers_to_variable(spec, span_trim(value)))) {
            add_redacted(spec, line, out);
            buf_add_char(out, '\n');
        } else if (is_token && (secret = choose_secret(provision, registry, span_trim(value)))) {
            buf_printf(out, "%.*s=%s\n", SPAN_ARG(key), secret->placeholder);
        }
    }
}

/* Copies a pip.conf's sections and index settings, if it has an index. A value continues on lines indented further. */
static bool pick_pip_settings(const struct spec *spec, const char *folder, const char *name, struct buf *out)
{
    static const char keys[] = "index-url index_url extra-index-url extra_index_url trusted-host trusted_host "
                               "no-index no_index";
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf picked = { 0 };
    size_t key_indent = SIZE_MAX;
    bool picking = false, any = false;

    read_settings(spec, folder, name, &text);
    FOR_EACH_PART (line, buf_span(&text), '\n') {
        struct span words = span_trim(line);
        size_t indent = (size_t)(words.data - line.data);

        if (span_starts(words, "#") || span_starts(words, ";"))
            continue;
        if (words.len && indent <= key_indent) {
            bool is_section = span_starts(words, "["), is_wanted = span_among_nocase(span_until(words, "=: \t"), keys);

            key_indent = is_section ? SIZE_MAX : indent;
            picking = is_section || is_wanted;
            any |= is_wanted;
        }
        if (picking)
            buf_printf(&picked, "%s%.*s\n", indent > key_indent ? "  " : "", SPAN_ARG(words));
    }
    if (any)
        add_redacted(spec, buf_span(&picked), out);
    return any;
}

void give_registry_settings(const struct provision *provision)
{
    const struct spec *spec = provision->spec;
    const char *home = spec_caller(spec, "HOME"), *xdg = spec_caller(spec, "XDG_CONFIG_HOME");
    AUTO_BUF struct buf npm = { 0 };
    AUTO_BUF struct buf pip = { 0 };

    /* The global npmrc is in /etc for Debian's npm, and below the prefix for upstream builds. */
    pick_npm_settings(provision, "/etc", "npmrc", &npm);
    pick_npm_settings(provision, "/usr/etc", "npmrc", &npm);
    pick_npm_settings(provision, "/usr/local/etc", "npmrc", &npm);
    pick_npm_settings(provision, home, ".npmrc", &npm);
    give_settings(provision, "NPM_CONFIG_GLOBALCONFIG", "npmrc", &npm);

    /* Only the first file that has index settings is used, as pip refuses a file that has a section twice. */
    if (pick_pip_settings(spec, spec_caller(spec, "PWD"), spec_caller(spec, "PIP_CONFIG_FILE"), &pip) ||
        pick_pip_settings(spec, xdg[0] ? xdg : home, xdg[0] ? "pip/pip.conf" : ".config/pip/pip.conf", &pip) ||
        pick_pip_settings(spec, home, ".pip/pip.conf", &pip))
        give_settings(provision, "PIP_CONFIG_FILE", "pip.conf", &pip);

    for (size_t i = 0; i < spec->caller.count; i++) {
        struct span value = span_of(spec->caller.items[i]), name = span_next(&value, '=');
        AUTO_BUF struct buf clean = { 0 };

        if (!span_among_nocase(name, SPEC_REGISTRY_VARIABLES))
            continue;
        add_redacted(spec, value, &clean);
        provision->environment->failed |= clean.failed;
        if (!give_would_leak(provision, buf_span(&clean)))
            strv_set(provision->environment, name, buf_span(&clean));
    }
}
