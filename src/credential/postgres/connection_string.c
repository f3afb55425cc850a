#include "credential/postgres/connection_string.h"

#include "base/encoding.h"

#define BLANKS " \t\r\n"
#define SCHEMES "postgres postgresql pgsql postgis cockroachdb"
#define FAULT_QUOTE "has a quote that is not closed; close it"

void connection_string_free(struct connection_string *string)
{
    FOR_EACH (struct connection_setting, setting, string->settings, string->count)
        buf_free(&setting->value);
    memset(string, 0, sizeof(*string));
}

struct span connection_string_get(const struct connection_string *string, const char *key)
{
    for (size_t i = string->count; i--;)
        if (strcmp(string->settings[i].key, key) == 0)
            return buf_span(&string->settings[i].value);
    return SPAN("");
}

static struct span libpq_name(struct span key)
{
    return span_is(key, "server")                   ? SPAN("host")
           : span_among(key, "username userid uid") ? SPAN("user")
           : span_among(key, "pwd psw")             ? SPAN("password")
           : span_among(key, "database db")         ? SPAN("dbname")
           : span_is(key, "channelbinding")         ? SPAN("channel_binding")
           : span_is(key, "rootcertificate")        ? SPAN("sslrootcert")
           : span_is(key, "sslcertificate")         ? SPAN("sslcert")
                                                    : key;
}

static void add_setting(struct connection_string *out, struct span key, const struct buf *value, struct span written)
{
    char plain[sizeof(out->settings[0].key)];
    size_t len = 0;

    for (size_t i = 0; i < key.len && len < sizeof(plain); i++)
        if (key.data[i] != ' ')
            plain[len++] = ascii_lower(key.data[i]);
    if (out->count == CONNECTION_STRING_MAX_SETTINGS) {
        out->fault = "has more than 64 settings; leave some out";
        return;
    }

    struct connection_setting *setting = &out->settings[out->count++];
    setting->written = written;
    buf_add(&setting->value, buf_span(value));
    if (!span_copy(libpq_name(span_make(plain, len)), setting->key, sizeof(setting->key)) || len == 0)
        out->fault = "has a setting whose name is empty or too long; correct it";
    else if (span_has(buf_span(value), '\0'))
        out->fault = "has a NUL, which Postgres does not take; remove it";
    else if (value->failed || setting->value.failed)
        out->fault = "cannot be read for want of memory; free some";
}

static void add_escaped(struct connection_string *out, struct span key, struct span written)
{
    AUTO_BUF struct buf escaped = { 0 };
    AUTO_BUF struct buf value = { 0 };

    buf_add(&escaped, written);
    if (out->is_jdbc)
        buf_replace(&escaped, SPAN("+"), SPAN(" "));
    percent_decode(&value, buf_span(&escaped));
    value.failed |= escaped.failed;
    add_setting(out, key, &value, written);
}

/* Turns HOST[:PORT],... into two lists, as libpq does, since the query may replace either. */
static void add_hosts(struct connection_string *out, struct span list)
{
    AUTO_BUF struct buf hosts = { 0 };
    AUTO_BUF struct buf ports = { 0 };

    while (list.len) {
        struct span rest = span_next(&list, ',');

        percent_decode(&hosts, span_take_until(&rest, span_starts(rest, "[") ? "]" : ":"));
        buf_add_string(&hosts, span_eat(&rest, "]") ? "]" : "");
        span_eat(&rest, ":");
        buf_add(&ports, rest);
        buf_add_string(&hosts, list.len ? "," : "");
        buf_add_string(&ports, list.len ? "," : "");
    }
    add_setting(out, SPAN("host"), &hosts, SPAN(""));
    add_setting(out, SPAN("port"), &ports, SPAN(""));
}

static void add_query(struct connection_string *out, struct span query)
{
    while (query.len && !out->fault) {
        AUTO_BUF struct buf key = { 0 };
        struct span value = span_next(&query, '&');

        if (value.len == 0)
            continue;
        /* It may be the rest of a password with an "&", which the guest must not be shown. */
        if (!span_has(value, '=')) {
            out->fault = "has a part of its query without '='; write an '&' in a value as %26";
            return;
        }
        percent_decode(&key, span_next(&value, '='));
        add_escaped(out, buf_span(&key), value);
    }
}

/* `rest` is what follows "://". */
static void parse_url(struct span rest, struct connection_string *out)
{
    struct span login = span_until(rest, "/"), hosts = span_take_last(&login, '@');
    bool has_login = hosts.data != rest.data;

    rest = span_skip(rest, (size_t)(hosts.data - rest.data));
    /* Clients disagree on where such a password ends, and a wrong guess would show the guest a piece of it. */
    if (span_has(has_login ? rest : span_until(rest, "?"), '@')) {
        out->fault = "has an '@' after its host; percent-encode the password, as with %2F for '/' and %40 for '@'";
        return;
    }
    if (has_login) {
        bool has_password = span_has(login, ':');

        add_escaped(out, SPAN("user"), span_next(&login, ':'));
        if (has_password)
            add_escaped(out, SPAN("password"), login);
    }
    add_hosts(out, span_take_until(&rest, "/?"));
    if (span_eat(&rest, "/"))
        add_escaped(out, SPAN("dbname"), span_take_until(&rest, "?"));
    add_query(out, span_skip(rest, 1));
}

/* Takes a value of libpq's off `rest`. False if its quote is not closed. */
static bool take_keyword_value(struct span *rest, struct buf *value)
{
    bool is_quoted = span_eat(rest, "'");

    for (; rest->len && !ascii_in(rest->data[0], is_quoted ? "'" : BLANKS); *rest = span_skip(*rest, 1)) {
        span_eat(rest, "\\");
        buf_add(value, span_head(*rest, 1));
    }
    return !is_quoted || span_eat(rest, "'");
}

/* As take_keyword_value(), for a value that a semicolon ends. Inside quotes, a quote is written twice. */
static bool take_semicolon_value(struct span *rest, struct buf *value)
{
    const char *quote = span_eat(rest, "'") ? "'" : span_eat(rest, "\"") ? "\"" : NULL;

    if (!quote) {
        struct span plain = span_trim(span_until(*rest, ";"));

        buf_add(value, plain);
        *rest = span_skip(*rest, plain.len);
        return true;
    }
    for (;; buf_add_string(value, quote)) {
        buf_add(value, span_take_until(rest, quote));
        if (!span_eat(rest, quote))
            return false;
        if (!span_eat(rest, quote))
            return true;
    }
}

/* Leaves `out` empty unless the text has two of the keys that every login has, which no password does by chance. */
static void parse_pairs(struct span rest, enum connection_syntax syntax, struct connection_string *out)
{
    bool has_semicolons = syntax == CONNECTION_SEMICOLONS;
    size_t basic_count = 0;

    out->syntax = syntax;
    out->is_surely_postgres = span_eat(&rest, "pgsql:");
    while (rest.len && !out->fault) {
        AUTO_BUF struct buf value = { 0 };
        struct span key = span_trim(span_take_until(&rest, "="));

        if (!span_eat(&rest, "=") || !span_is_word(key, has_semicolons ? "_ " : "_")) {
            out->fault = "has a setting that is not KEY=VALUE; put a value with blanks or ';' in single quotes";
            break;
        }
        span_eat_all(&rest, BLANKS);

        struct span from = rest;
        bool is_closed = (has_semicolons ? take_semicolon_value : take_keyword_value)(&rest, &value);
        add_setting(out, key, &value, span_head(from, from.len - rest.len));
        if (!is_closed)
            out->fault = FAULT_QUOTE;
        basic_count += span_among(span_of(out->settings[out->count - 1].key), "host port user password dbname");
        /* The strings of SQL Server and MySQL name a "Server". */
        out->is_surely_postgres |= span_is_nocase(key, "host");
        span_eat_all(&rest, has_semicolons ? ";" BLANKS : BLANKS);
    }
    if (basic_count < 2)
        connection_string_free(out);
}

void connection_string_parse(struct span text, struct connection_string *out)
{
    struct span rest = text;
    bool is_jdbc = span_eat(&rest, "jdbc:");

    span_eat(&rest, "r2dbc:");

    struct span scheme = span_word(rest, "+-._");
    rest = span_skip(rest, scheme.len);
    if (scheme.len && span_eat(&rest, "://")) {
        out->syntax = CONNECTION_URL;
        out->is_jdbc = is_jdbc;
        out->is_surely_postgres = span_among_nocase(span_until(scheme, "+"), SCHEMES);
        parse_url(rest, out);
        return;
    }
    parse_pairs(text, CONNECTION_SEMICOLONS, out);
    if (out->syntax == CONNECTION_NONE)
        parse_pairs(text, CONNECTION_KEYWORDS, out);
}
