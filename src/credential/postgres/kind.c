/* A Postgres password, alone or in a connection string. The gateway logs in with it: see gateway/postgres/. */
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "credential/postgres/connection_string.h"
#include "credential/postgres/facts.h"
#include "credential/postgres/ports.h"
#include "credential/postgres/saslprep.h"
#include "proto/channel.h"
#include "spec/key_shapes.h"

#define DEFAULT_PORT 5432
#define MYSQL_PORT 3306
#define GUEST_CA GUEST_FILES_PATH "/" GUEST_FILE_CA

static struct span trim(const struct spec_secret *secret, struct span value)
{
    (void)secret;
    span_eat(&value, BYTE_ORDER_MARK);
    return span_trim(value);
}

static bool is_named_for_postgres(struct span name)
{
    bool names_postgres = false, names_password = false;

    FOR_EACH_PART (word, name, '_') {
        names_postgres |= span_among_nocase(word, "pg pgsql postgres postgresql pgbouncer pgpassword");
        names_password |= span_among_nocase(word, "password passwd pass pwd pgpassword");
    }
    return names_postgres && names_password;
}

static bool is_for_https(const struct rule *target)
{
    return rule_is_http(target) || span_has(span_of(target->text), '/') ||
           (!secret_target_lacks_port(target) && target->ports[0].first == 443);
}

static bool recognise(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    AUTO_CONNECTION_STRING struct connection_string string = { 0 };
    bool has_usual_ports = secret->target_count, has_mysql_port = false;

    /* A database's password may also be meant for a web API, as one that deploys an application. */
    if (secret->places || secret->headers.count)
        return false;
    for (size_t i = 0; i < secret->target_count; i++) {
        const struct rule *target = &spec->policy.rules[secret->targets[i]];

        if (is_for_https(target))
            return false;
        has_usual_ports &= postgres_is_usual_target(target);
        has_mysql_port |= target->ports[0].first == MYSQL_PORT;
    }
    connection_string_parse(span_unquote(trim(secret, value)), &string);
    /* Some of MySQL's drivers take the same keywords. */
    if (string.syntax != CONNECTION_URL && (has_mysql_port || span_is(connection_string_get(&string, "port"), "3306")))
        string.is_surely_postgres = false;
    return string.is_surely_postgres || has_usual_ports || is_named_for_postgres(span_of(secret->name));
}

static struct span password_of(const struct connection_string *string, struct span value)
{
    return string->syntax == CONNECTION_NONE ? value : connection_string_get(string, "password");
}

/* A password that is searched for gets a placeholder of its own length, as lengths in results must stay. */
static int make_placeholder(const struct secret *value, char **out)
{
    AUTO_CONNECTION_STRING struct connection_string string = { 0 };

    connection_string_parse(secret_expose(value), &string);

    struct span password = password_of(&string, secret_expose(value));
    return placeholder_make_like(password.len >= KEY_SHAPES_MIN_BYTES ? password : SPAN(""), out);
}

static int check_password(const struct spec_secret *secret, struct span password, struct error *error)
{
    if (password.len == 0)
        return error_refuse(error,
                            "%s has no password; pass it with -e %s, and bind the password as --secret "
                            "PGPASSWORD@HOST:PORT",
                            secret->name, secret->name);
    if (!span_fits_in_header(password))
        return error_refuse(error, "the password in %s has a line break or a control byte; give the password alone",
                            secret->name);
    if (!saslprep_leaves_alone(password))
        return error_refuse(error,
                            "the password in %s has a character that Postgres may rewrite before it checks it, which "
                            "hushbox cannot do; change the password, or hand it to the guest with --mount-secret %s",
                            secret->name, secret->name);
    return 0;
}

static bool is_another_credential(struct span key)
{
    return span_contains(key, SPAN("password")) || span_contains(key, SPAN("secret")) ||
           span_contains(key, SPAN("token")) || span_ends(key, "_key") || span_is(key, "apikey");
}

static bool allows_scram(struct span methods)
{
    return span_starts(methods, "!") != span_contains_nocase(methods, "scram");
}

/* Why a setting cannot work through the gateway, and the cure; or NULL. */
static const char *find_obstacle(const struct spec *spec, struct span key, struct span value)
{
    if (span_among(key, "sslcert sslkey sslidentity sslpassword") ||
        (span_is(key, "sslcertmode") && span_is(value, "require")))
        return "the gateway has no client certificate to present; leave that out, or give the guest the login with "
               "--mount-secret";
    if (span_is(key, "sslrootcert") && !span_among(value, "system " SPEC_TRUST_BUNDLES) &&
        !spec_get(spec, OPTION_UPSTREAM_CA))
        return "it is the gateway that verifies the server; add --upstream-ca with that file";
    if (span_among(key, "sslcrl sslcrldir"))
        return "the gateway reads no lists of revoked certificates; leave that out";
    if (span_is(key, "service"))
        return "the guest has no file of services; write its settings out";
    if ((span_is(key, "gssencmode") && span_is_nocase(value, "require")) ||
        (span_among(key, "require_auth requireauth") && !allows_scram(value)))
        return "the guest logs in to the gateway with SCRAM; leave that out";
    if (!span_is(key, "password") && is_another_credential(key))
        return "the guest would see it, as only the password is kept from it; leave that out";
    return NULL;
}

static int check_settings(const struct spec *spec, const struct spec_secret *secret,
                          const struct connection_string *string, struct error *error)
{
    struct span password = connection_string_get(string, "password");

    FOR_EACH (const struct connection_setting, setting, string->settings, string->count) {
        struct span key = span_of(setting->key), value = buf_span(&setting->value);
        const char *obstacle = value.len ? find_obstacle(spec, key, value) : NULL;

        if (obstacle)
            return error_refuse(error, "%s sets %s, and %s", secret->name, setting->key, obstacle);
        if (span_is(key, "password") && value.len && !span_equal(value, password))
            return error_refuse(error, "%s has two passwords; leave one out", secret->name);
        if (!span_is(key, "password") && password.len >= KEY_SHAPES_MIN_BYTES && span_contains(value, password))
            return error_refuse(error, "%s has its password in its %s too, which the guest would see; change one",
                                secret->name, setting->key);
    }
    return 0;
}

static bool is_loopback(const struct authority *server)
{
    return server->name.text[0] ? span_among(span_of(server->name.text), "localhost " NAME_OF_HOST)
                                : address_is_loopback(&server->address);
}

/* Whether a target covers the server, once those that name no port have `default_port`. */
static bool is_target(const struct spec *spec, const struct spec_secret *secret, const struct query *server,
                      uint16_t default_port)
{
    for (size_t i = 0; i < secret->target_count; i++) {
        struct rule target = spec->policy.rules[secret->targets[i]];

        if (secret_target_lacks_port(&target))
            target.ports[0] = (struct port_range){ default_port, default_port };
        if (policy_target_matches(&target, server))
            return true;
    }
    return false;
}

/* Checks that each of the string's servers is a target. `*first_port` gets the port of the first. */
static int check_servers(const struct spec *spec, const struct spec_secret *secret,
                         const struct connection_string *string, uint16_t *first_port, struct error *error)
{
    struct span hosts = connection_string_get(string, "hostaddr"), ports = connection_string_get(string, "port");
    bool shares_port = !span_has(ports, ',');

    if (hosts.len == 0)
        hosts = connection_string_get(string, "host");
    *first_port = 0;
    do {
        struct span host = span_trim(span_next(&hosts, ',')), port = shares_port ? ports : span_next(&ports, ',');
        AUTO_BUF struct buf target = { 0 };
        struct authority server;
        uint64_t number = DEFAULT_PORT;

        if (!authority_parse(host, &server) || (port.len && !span_to_number(port, UINT16_MAX, &number)) || !number)
            return error_refuse(error,
                                "%s names no host and port that the guest could reach; write them as in "
                                "db.example.com:5432, or localhost:5432 in place of a socket",
                                secret->name);

        bool has_name = server.name.text[0], to_host = is_loopback(&server);
        struct query query = { .name = has_name && !to_host ? server.name.text : NULL,
                               .address = has_name || to_host ? NULL : &server.address,
                               .to_host = to_host,
                               .port = server.port ? server.port : (uint16_t)number };
        if (*first_port == 0)
            *first_port = query.port;
        policy_describe_target(&query, false, &target);
        if (!is_target(spec, secret, &query, *first_port))
            return error_refuse(error, "%s is for %s, which is not among its targets; write --secret %s@%s",
                                secret->name, buf_string(&target), secret->name, buf_string(&target));
    } while (hosts.len);
    return 0;
}

/* The guest's string has the placeholder, and trusts the sandbox's CA, which signs all that the gateway presents. */
static void add_shown(const struct spec *spec, const struct spec_secret *secret, const struct connection_string *string,
                      struct buf *out)
{
    struct span rest = secret_expose(secret->value);
    bool has_roots = false;

    FOR_EACH (const struct connection_setting, setting, string->settings, string->count) {
        bool names_roots = strcmp(setting->key, "sslrootcert") == 0;

        has_roots |= names_roots;
        if (buf_len(&setting->value) == 0 ||
            (names_roots ? span_is(buf_span(&setting->value), "system") : strcmp(setting->key, "password") != 0))
            continue;

        size_t before = (size_t)(setting->written.data - rest.data);
        buf_add(out, span_head(rest, before));
        buf_add_string(out, names_roots ? GUEST_CA : secret->placeholder);
        rest = span_skip(rest, before + setting->written.len);
    }
    buf_add(out, rest);
    /* Some drivers refuse the setting, so PGSSLROOTCERT is preferred where that is set and read. */
    if (!has_roots && span_starts(connection_string_get(string, "sslmode"), "verify-") &&
        string->syntax != CONNECTION_SEMICOLONS && (string->is_jdbc || !postgres_is_all_brokered(spec)))
        buf_printf(out, "%csslrootcert=" GUEST_CA, string->syntax == CONNECTION_URL ? '&' : ' ');
}

static void add_facts(const struct spec *spec, struct spec_secret *secret, const struct connection_string *string)
{
    static const char kept[] =
        POSTGRES_FACT_USER " " POSTGRES_FACT_DATABASE " " POSTGRES_FACT_OPTIONS " " POSTGRES_GUARDED_SETTINGS;
    AUTO_BUF struct buf shown = { 0 };

    FOR_EACH (const struct connection_setting, setting, string->settings, string->count)
        if (buf_len(&setting->value) && span_among(span_of(setting->key), kept))
            strv_set(&secret->facts, span_of(setting->key), buf_span(&setting->value));
    if (span_among_nocase(connection_string_get(string, "sslmode"),
                          "require verify-ca verify-full verifyca verifyfull"))
        strv_set(&secret->facts, SPAN(POSTGRES_FACT_NEEDS_TLS), SPAN(""));
    if (span_is_nocase(connection_string_get(string, "channel_binding"), "require"))
        strv_set(&secret->facts, SPAN(POSTGRES_FACT_NEEDS_BINDING), SPAN(""));
    add_shown(spec, secret, string, &shown);
    secret->facts.failed |= shown.failed;
    strv_set(&secret->facts, SPAN(SECRET_FACT_SHOWN), buf_span(&shown));
}

/* A URL's "user:password@", widened if that is too short to be sought. Of any other string, the whole. */
static struct span context_of(struct span text, const struct connection_string *string,
                              const struct connection_setting *password)
{
    struct span user = string->settings[0].written;
    size_t end = (size_t)(password->written.data - text.data) + password->written.len;

    if (string->syntax != CONNECTION_URL || !span_starts(span_skip(text, end), "@"))
        return text;

    size_t start = (size_t)(user.data - text.data), len = end + 1 - start;
    /* Other copies may have another scheme or another host, but all have the "://". */
    if (len < KEY_SHAPES_MIN_BYTES)
        start -= MIN(KEY_SHAPES_MIN_BYTES - len, strlen("://"));
    return span_head(span_skip(text, start), MAX(len, KEY_SHAPES_MIN_BYTES));
}

static int add_context(struct spec_secret *secret, struct span context)
{
    AUTO_BUF struct buf placeholder = { 0 };

    placeholder_add_for_part(&placeholder, secret, SECRET_PART_IN_CONTEXT, SPAN(""));
    return placeholder.failed ? -ENOMEM
                              : secret_add_part(secret, SECRET_PART_IN_CONTEXT, context, buf_span(&placeholder));
}

/* Such a password is the first that a guest would guess, and a project's own files have it, as in compose.yaml. */
static bool is_stock_password(const struct connection_string *string, struct span password)
{
    return span_among(password, "postgres password secret changeme example dev test") ||
           span_equal(password, connection_string_get(string, "user")) ||
           span_equal(password, connection_string_get(string, "dbname"));
}

/* Whatever the password's length or escapes, a copy of the string must be found. */
static int add_parts(struct spec_secret *secret, const struct connection_string *string, struct span password)
{
    int r = secret_add_part(secret, POSTGRES_PART_PASSWORD, password, span_of(secret->placeholder));

    FOR_EACH (const struct connection_setting, setting, string->settings, string->count) {
        if (r < 0 || strcmp(setting->key, "password") != 0 || buf_len(&setting->value) == 0)
            continue;
        if (password.len < KEY_SHAPES_MIN_BYTES && !is_stock_password(string, password))
            r = add_context(secret, context_of(secret_expose(secret->value), string, setting));
        else if (password.len >= KEY_SHAPES_MIN_BYTES && !span_contains(setting->written, password))
            r = secret_add_part(secret, "written", span_unquote(setting->written), span_of(secret->placeholder));
    }
    return r;
}

/* It would pass for a password, and the guest's client would take the placeholder for a database's name. */
static bool is_quoted_string(struct span value)
{
    AUTO_CONNECTION_STRING struct connection_string string = { 0 };
    struct span inner = span_unquote(value);

    if (inner.len < value.len)
        connection_string_parse(inner, &string);
    return string.syntax != CONNECTION_NONE;
}

static int split(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO_CONNECTION_STRING struct connection_string string = { 0 };
    uint16_t port = DEFAULT_PORT;
    int r;

    if (is_quoted_string(secret_expose(secret->value)))
        return error_refuse(error, "the connection string in %s has quotes around it; remove them", secret->name);
    connection_string_parse(secret_expose(secret->value), &string);
    if (string.fault)
        return error_refuse(error, "the connection string in %s %s", secret->name, string.fault);

    struct span password = password_of(&string, secret_expose(secret->value));
    if ((r = check_password(secret, password, error)) < 0)
        return r;
    if (string.syntax != CONNECTION_NONE) {
        if ((r = check_settings(spec, secret, &string, error)) < 0 ||
            (r = check_servers(spec, secret, &string, &port, error)) < 0)
            return r;
        add_facts(spec, secret, &string);
    }
    secret_set_default_port(spec, secret, port);
    if ((r = add_parts(secret, &string, password)) < 0)
        return error_set(error, r, "lock %s in memory; raise the limit that 'ulimit -l' shows", secret->name);
    return 0;
}

static void give(const struct spec_secret *secret, const struct credential_guest *guest)
{
    guest->set_variable(guest->context, secret->name, secret_shown(secret));
}

const struct credential_kind postgres_kind = {
    .description = "logs in to Postgres at",
    .recognise = recognise,
    .trim = trim,
    .make_placeholder = make_placeholder,
    .split = split,
    .give = give,
};
