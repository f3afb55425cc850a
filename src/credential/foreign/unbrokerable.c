#include "credential/foreign/unbrokerable.h"

#include "base/encoding.h"
#include "credential/guess.h"
#include "spec/key_shapes.h"

#include <stdio.h>

#define SCHEME_MAX_BYTES 24
#define AZURE_KEY_BYTES 88
#define AZURE_MARK_AT 76

#define PASSWORD_WORDS "password passwd pass pwd"
#define SERVER_WORDS "mysql mariadb mssql redis valkey mongo mongodb amqp smtp imap ldap ftp sftp ssh"
/* These services also have APIs that take the password as it is. */
#define WEB_WORDS "api http https rest web upstash planetscale atlas sendgrid mailgun postmark resend"

const char *unbrokerable_protocol_of_port(uint16_t port)
{
    static const struct {
        const char *name;
        uint16_t ports[4];
    } protocols[] = {
        { "FTP", { 21, 990 } },
        { "SSH", { 22 } },
        { "Telnet", { 23 } },
        { "SMTP", { 25, 465, 587 } },
        { "POP3", { 110, 995 } },
        { "IMAP", { 143, 993 } },
        { "LDAP", { 389, 636 } },
        { "SMB", { 445 } },
        { "SQL Server", { 1433 } },
        { "Oracle", { 1521 } },
        { "MQTT", { 1883, 8883 } },
        { "MySQL", { 3306, 33060 } },
        { "NATS", { 4222 } },
        { "AMQP", { 5671, 5672 } },
        { "Redis", { 6379, 6380, 26379 } },
        { "Bolt", { 7687 } },
        { "Cassandra", { 9042 } },
        { "Kafka", { 9092 } },
        { "Memcached", { 11211 } },
        { "MongoDB", { 27017, 27018, 27019 } },
    };

    for (size_t i = 0; i < COUNT(protocols); i++)
        for (size_t j = 0; j < COUNT(protocols[i].ports) && protocols[i].ports[j]; j++)
            if (protocols[i].ports[j] == port)
                return protocols[i].name;
    return NULL;
}

/* `why` follows the secret's name. */
static int refuse(const struct spec_secret *secret, const char *why, struct error *error)
{
    return error_refuse(error,
                        "%s cannot be brokered: %s; hand it to the guest with --mount-secret %s or -e %s in place of "
                        "--secret, or if it is sent as it is in HTTPS, say where, as with --secret-in "
                        "%s=header:Authorization",
                        secret->name, why, secret->name, secret->name, secret->name);
}

static bool has_private_key(struct span value)
{
    return span_contains(value, SPAN("PRIVATE KEY-----")) || span_contains(value, SPAN("PRIVATE KEY BLOCK-----")) ||
           span_starts(value, "PuTTY-User-Key-File") || span_starts(value, "AGE-SECRET-KEY-");
}

static bool has_setting(struct span value, const char *names)
{
    while (value.len) {
        struct span setting = span_next_of(&value, "; ,"), name = span_next(&setting, '=');

        if (setting.len && span_among_nocase(name, names))
            return true;
    }
    return false;
}

static bool is_azure_key(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    if (value.len != AZURE_KEY_BYTES || !span_ends(value, "==") || !span_is_word(value, "+/="))
        return false;
    for (size_t i = 0; i < secret->target_count; i++) {
        struct span host = span_of(spec->policy.rules[secret->targets[i]].name.text);

        if (span_eat_ending(&host, ".core.windows.net .documents.azure.com"))
            return true;
    }
    return span_starts(span_skip(value, AZURE_MARK_AT), "+ASt") ||
           span_contains_nocase(span_of(secret->name), "storage");
}

static const char *judge_value(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    AUTO_BUF struct buf decoded = { 0 };

    /* Many keep a key's file in base64, to have it on one line. */
    if (has_private_key(value) || (base64_decode(&decoded, value) && has_private_key(buf_span(&decoded))))
        return "it holds a private key, with which a client signs";
    if (has_setting(value, "accountkey sharedaccesskey") || is_azure_key(spec, secret, value))
        return "it holds an Azure account key, with which a client signs (a SAS token works, with --secret-in "
               "NAME=query)";
    if ((has_setting(value, "password pwd") && span_until(value, "; ,").len < value.len) ||
        span_starts(value, "jdbc:") || span_contains(value, SPAN("@tcp(")))
        return "it is a connection string for a protocol that is neither HTTPS nor Postgres";
    if (span_starts(value, "whsec_"))
        return "it is a webhook's secret, with which a server checks signatures";
    if (span_starts(value, "{") && span_contains(value, SPAN("\"refresh_token\"")))
        return "it is a login file, which a client parses (--login FILE@TARGET brokers one)";
    return NULL;
}

static bool has_word(struct span name, const char *words)
{
    for (struct span word; (word = guess_take_word(&name)).len;)
        if (span_among_nocase(word, words))
            return true;
    return false;
}

/* Names that services use for a key that is sent as it is, such as CONSUMER_SECRET and MUX_TOKEN_SECRET, must pass. */
static const char *judge_name(struct span name)
{
    struct span start = name, last = span_take_last(&start, '_'), stem = name;

    if (span_among_nocase(name, "REDISCLI_AUTH SSHPASS SQLCMDPASSWORD") ||
        (span_among_nocase(last, PASSWORD_WORDS) && has_word(start, SERVER_WORDS) && !has_word(start, WEB_WORDS)))
        return "its name is that of a password for a protocol that is neither HTTPS nor Postgres";
    if (span_eat_ending(&stem, "ACCESS_TOKEN_SECRET OAUTH_TOKEN_SECRET") ||
        (span_is_nocase(last, "secret") && span_contains_nocase(start, "oauth1")))
        return "its name is that of an OAuth 1 secret, with which a client signs";
    if (span_eat_ending(&stem, "SIGNING_SECRET SIGNING_KEY HMAC_SECRET HMAC_KEY WEBHOOK_SECRET JWT_SECRET "
                               "JWT_SECRET_KEY SESSION_SECRET COOKIE_SECRET NEXTAUTH_SECRET SECRET_KEY_BASE "
                               "ENCRYPTION_KEY"))
        return "its name is that of a key with which a program signs, checks or encrypts";
    return NULL;
}

/* A client parses a URL, and would find none in a placeholder. */
static int check_url(const struct spec_secret *secret, struct span value, struct error *error)
{
    struct span scheme = span_word(value, "+-"), rest = span_skip(value, scheme.len);
    char why[128];

    if (scheme.len == 0 || scheme.len > SCHEME_MAX_BYTES || !span_eat(&rest, "://"))
        return 0;
    if (!span_among_nocase(scheme, "http https ws wss")) {
        snprintf(why, sizeof(why), "it is a %.*s:// URL, and only HTTPS and Postgres can be read", SPAN_ARG(scheme));
        return refuse(secret, why, error);
    }

    bool has_login = span_has(span_until(rest, "/?#"), '@');
    return error_refuse(error,
                        "%s cannot be brokered whole: it is a URL, and a client would find none in a placeholder; make "
                        "its %s a secret of its own, as in --secret TOKEN@HOST %s-e '%s=https://%s'",
                        secret->name, has_login ? "password" : "token",
                        has_login ? "" : "--secret-in TOKEN=path,query ", secret->name,
                        has_login ? "USER:{{TOKEN}}@HOST/" : "HOST/{{TOKEN}}");
}

static int check_targets(const struct spec *spec, const struct spec_secret *secret, struct error *error)
{
    char why[128];

    for (size_t i = 0; i < secret->target_count; i++) {
        const struct port_range *ports = &spec->policy.rules[secret->targets[i]].ports[0];
        const char *protocol = ports->first == ports->last ? unbrokerable_protocol_of_port(ports->first) : NULL;

        if (!protocol)
            continue;
        snprintf(why, sizeof(why), "its target's port %u is that of %s, and only HTTPS and Postgres can be read%s",
                 ports->first, protocol, strcmp(protocol, "SSH") == 0 ? " (--ssh-agent brokers a key)" : "");
        return refuse(secret, why, error);
    }
    return 0;
}

int unbrokerable_check(const struct spec *spec, const struct spec_secret *secret, struct span value,
                       struct error *error)
{
    const char *why;
    int r;

    if (secret->places || secret->headers.count)
        return 0;
    if ((r = check_url(secret, value, error)) < 0)
        return r;
    if ((why = judge_value(spec, secret, value)))
        return refuse(secret, why, error);
    if ((r = check_targets(spec, secret, error)) < 0)
        return r;
    return (why = judge_name(span_of(secret->name))) ? refuse(secret, why, error) : 0;
}
