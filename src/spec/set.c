/* Takes one option: checks it by itself, so that a config file can name the line, and makes its paths absolute. */
#include "spec/host.h"
#include "spec/key_shapes.h"
#include "spec/pod.h"
#include "spec/reference.h"
#include "spec/syntax.h"
#include "workspace/env/env_file.h"

#define LABEL_MAX_BYTES 4096

static int add_path(const struct spec *spec, struct span path, const char *base, struct buf *out, struct error *error)
{
    char absolute[PATH_MAX];

    if (span_is(path, "~") || span_starts(path, "~/")) {
        base = spec_caller(spec, "HOME");
        path = span_skip(path, 2);
    }
    if (base[0] != '/' && !span_starts(path, "/"))
        return error_refuse(error, "'%.*s' is relative to a folder that is gone; give its full path", SPAN_ARG(path));
    if (!path_join(absolute, base, path))
        return error_refuse(error, "a path is longer than %d bytes; use a shorter one", PATH_MAX);
    buf_add_string(out, absolute);
    return 0;
}

static int check_rules(struct span list, enum rule_role role, struct error *error)
{
    AUTO_STRV struct strv texts = { 0 };
    int r = rule_split(list, &texts) < 0 ? error_memory(error) : 0;

    for (size_t i = 0; i < texts.count && r == 0; i++) {
        struct rule rule = { 0 };

        r = rule_parse(span_of(texts.items[i]), role, &rule, error);
        rule_free(&rule);
    }
    return r;
}

static int check_secret_option(enum option_id id, struct span value, struct error *error)
{
    bool has_targets = secret_kind_has_targets(id);
    char separator = (char)(has_targets ? '@' : secret_kind_of_option(id) || id == OPTION_REVOKE ? 0 : '=');
    AUTO_STRV struct strv headers = { 0 };
    struct span name, rest;
    unsigned places = 0;
    uint64_t interval_ms;
    int r = syntax_secret_name(id, value, separator, &name, &rest, error);

    if (r == 0 && has_targets && (r = check_rules(rest, ROLE_SECRET, error)) < 0)
        return error_wrap(error, r, "--%s", option_table[id].name);
    if (r == 0 && id == OPTION_SECRET_IN)
        return syntax_places(rest, &places, &headers, error);
    return r == 0 && id == OPTION_SECRET_REFRESH ? syntax_refresh(rest, &interval_ms, error) : r;
}

static int check(enum option_id id, struct span value, struct error *error)
{
    struct spec_limits limits;
    enum misuse_action action;
    struct network network;
    struct proxy proxy = { 0 };
    struct spec_port port;
    int r = 0;

    if (id >= OPTION_FIRST_LIMIT && id <= OPTION_LAST_LIMIT)
        return syntax_limit(id, value, &limits, error);
    if (id >= OPTION_FIRST_FOR_POD && id <= OPTION_LAST_FOR_POD)
        return pod_check_option(id, value, error);
    if (secret_kind_of_option(id))
        return check_secret_option(id, value, error);
    switch (id) {
    case OPTION_BACKEND:
        r = where_find_backend(value, error);
        return MIN(r, 0);
    case OPTION_SECRET_FROM:
    case OPTION_SECRET_REFRESH:
    case OPTION_SECRET_IN:
    case OPTION_REVOKE:
        return check_secret_option(id, value, error);
    case OPTION_ON_MISUSE:
        return syntax_misuse(value, &action, error);
    case OPTION_ENV:
        if (!env_name_is_valid(span_until(value, "=")) || key_shapes_like_value(span_until(value, "=")))
            return error_refuse(error, "-e takes a variable's name first; write -e NAME or -e NAME=VALUE, with no '$' "
                                       "before the name");
        return 0;
    case OPTION_ALLOW:
        r = check_rules(value, ROLE_ALLOW, error);
        break;
    case OPTION_ALLOW_PRIVATE:
        r = check_rules(value, ROLE_ALLOW_PRIVATE, error);
        break;
    case OPTION_PASSTHROUGH:
        r = check_rules(value, ROLE_PASSTHROUGH, error);
        break;
    case OPTION_DENY:
        r = check_rules(value, ROLE_DENY, error);
        break;
    case OPTION_PROTECT:
        if (!network_parse(value, &network))
            r = error_refuse(error, "'%.*s' is not a network; write one such as 10.96.0.0/12", SPAN_ARG(value));
        break;
    case OPTION_UPSTREAM_PROXY:
        r = proxy_parse(value, &proxy, error);
        secret_free(proxy.login);
        break;
    case OPTION_HOST:
        r = host_parse(value, &(struct host){ 0 }, error);
        break;
    case OPTION_HOME:
        if (!spec_name_is_valid(value))
            r = error_refuse(error,
                             "'%.*s' is not a volume's name; use letters, digits and '_.-', or share a host "
                             "folder with -v DIR:$HOME",
                             SPAN_ARG(value));
        break;
    case OPTION_NAME:
        return spec_check_name(value, error);
    case OPTION_FROM:
    case OPTION_FORK:
        r = spec_check_name(value, error);
        break;
    case OPTION_LABEL:
        if (span_until(value, "=").len == 0 || value.len > LABEL_MAX_BYTES)
            r = error_refuse(error, "write KEY=VALUE, in at most %d bytes", LABEL_MAX_BYTES);
        break;
    case OPTION_VM_ACCEL:
        if (!span_among(value, "kvm tcg"))
            r = error_refuse(error, "write kvm or tcg");
        break;
    case OPTION_PUBLISH:
        return syntax_port(value, &port, error);
    default:
        break;
    }
    return r < 0 ? error_wrap(error, r, "--%s", option_table[id].name) : 0;
}

static int normalise_source(const struct spec *spec, struct span value, const char *base, struct buf *out,
                            struct error *error)
{
    struct span source = value, detail;
    enum source_kind kind;

    span_next(&source, '=');
    int r = syntax_source(source, &kind, &detail, error);
    if (r < 0)
        return r;
    buf_add(out, kind == SOURCE_FILE ? span_head(value, value.len - detail.len) : value);
    return kind == SOURCE_FILE ? add_path(spec, detail, base, out, error) : 0;
}

static int normalise_volume(const struct spec *spec, struct span value, const char *base, struct buf *out,
                            struct error *error)
{
    struct span source, target;
    bool read_only;
    int r = syntax_volume(value, &source, &target, &read_only, error);

    if (r < 0)
        return r;
    if (spec_name_is_valid(source))
        buf_add(out, source);
    else if ((r = add_path(spec, source, base, out, error)) < 0)
        return r;
    buf_add_char(out, ':');
    r = add_path(spec, target, "/", out, error);
    buf_add_string(out, read_only ? ":ro" : ":rw");
    return r;
}

static int normalise(const struct spec *spec, enum option_id id, struct span value, const char *base, struct buf *out,
                     struct error *error)
{
    const struct hushbox_option *option = &option_table[id];

    if (!option->argument) {
        if (!span_among_nocase(value, "true yes on false no off"))
            return error_refuse(error, "--%s is a switch; give it no value, or true or false", option->name);
        buf_add_string(out, span_among_nocase(value, "true yes on") ? "true" : "false");
        return 0;
    }
    if (id == OPTION_SECRET_FROM)
        return normalise_source(spec, value, base, out, error);
    if (id == OPTION_VOLUME)
        return normalise_volume(spec, value, base, out, error);
    if (id == OPTION_WORKSPACE) {
        enum workspace_mode mode = syntax_take_mode(&value);
        int r = add_path(spec, value, base, out, error);

        buf_add_string(out, mode == WORKSPACE_COW ? ":cow" : mode == WORKSPACE_READ_ONLY ? ":ro" : ":rw");
        return r;
    }
    if (id == OPTION_IMAGE) {
        struct reference reference;
        int r = reference_parse(value, &reference, error);

        buf_add_string(out, reference.text);
        return r;
    }
    if (option->flags & OPTION_IS_PATH)
        return add_path(spec, value, base, out, error);
    buf_add(out, value);
    return 0;
}

int spec_set(struct spec *spec, enum option_id id, struct span value, const char *base, struct error *error)
{
    const struct hushbox_option *option = &option_table[id];
    AUTO_BUF struct buf normal = { 0 };
    int r;

    if (id != OPTION_ENV && !(option->flags & OPTION_IS_PATH))
        value = span_trim(value);
    if (value.len == 0 && id != OPTION_ENTRYPOINT)
        return error_refuse(error, "--%s is empty; write --%s %s", option->name, option->name,
                            option->argument ? option->argument : "alone");
    if (span_has(value, '\0'))
        return error_refuse(error, "--%s holds a NUL byte; remove it", option->name);
    if ((r = check(id, value, error)) < 0 || (r = normalise(spec, id, value, base, &normal, error)) < 0)
        return r;
    if (!(option->flags & HUSHBOX_OPTION_LIST))
        strv_free(&spec->options[id]);
    return normal.failed || strv_add(&spec->options[id], buf_span(&normal)) < 0 ? error_memory(error) : 0;
}
