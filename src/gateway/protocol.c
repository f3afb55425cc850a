#include "gateway/protocol.h"

#include "base/wire.h"
#include "gateway/http/session.h"
#include "gateway/relay.h"
#include "gateway/tls/tls.h"

#define RECORD_HANDSHAKE 22
#define HANDSHAKE_CLIENT_HELLO 1
#define HANDSHAKE_SERVER_HELLO 2
#define EXTENSION_SERVER_NAME 0
#define EXTENSION_PROTOCOLS 16
#define METHOD_MAX_BYTES 32
#define SSH_GREETING "SSH-2.0-"
#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

#define ROW(id, row) &(row),
const struct protocol *const protocol_table[] = { PROTOCOL_ROWS(ROW) NULL };

static struct reader take_vector(struct reader *outer, size_t length_bytes)
{
    struct reader inner =
        reader_of(wire_get_bytes(outer, length_bytes == 1 ? wire_get_u8(outer) : wire_get_u16(outer)));

    inner.failed = outer->failed;
    return inner;
}

/* Accepts exactly one server name: with two, a server might use the name that the gateway did not check. */
static bool read_server_name(struct reader extension, struct hello *hello)
{
    struct reader list = take_vector(&extension, 2);
    uint8_t type = wire_get_u8(&list);
    struct reader name = take_vector(&list, 2);
    struct address address;

    return !name.failed && type == 0 && list.rest.len + extension.rest.len == 0 &&
           (name_parse(name.rest, &hello->server_name) || address_parse(name.rest, &address));
}

static void read_protocols(struct reader extension, struct hello *hello)
{
    for (struct reader list = take_vector(&extension, 2); list.rest.len;) {
        struct span protocol = take_vector(&list, 1).rest;

        hello->offers_http1 |= span_is(protocol, "http/1.1");
        hello->offers_http2 |= span_is(protocol, "h2");
        if (protocol.len && protocol.len < sizeof(hello->protocols) - hello->protocols_len) {
            hello->protocols[hello->protocols_len++] = (char)protocol.len;
            memcpy(hello->protocols + hello->protocols_len, protocol.data, protocol.len);
            hello->protocols_len += protocol.len;
        }
    }
}

static bool read_hello(struct span body, struct hello *hello)
{
    struct reader reader = reader_of(body);
    bool has_name = false;

    wire_get_bytes(&reader, 2 + 32); /* version and random */
    take_vector(&reader, 1);         /* session */
    take_vector(&reader, 2);         /* cipher suites */
    take_vector(&reader, 1);         /* compression */
    if (reader.failed || reader.rest.len == 0)
        return !reader.failed;

    struct reader extensions = take_vector(&reader, 2);
    while (extensions.rest.len) {
        uint16_t type = wire_get_u16(&extensions);
        struct reader extension = take_vector(&extensions, 2);

        if (type == EXTENSION_PROTOCOLS)
            read_protocols(extension, hello);
        if (type == EXTENSION_SERVER_NAME && (has_name || !read_server_name(extension, hello)))
            return false;
        has_name |= type == EXTENSION_SERVER_NAME;
    }
    return !extensions.failed && reader.rest.len == 0;
}

static bool begins_like_tls(struct span bytes)
{
    return bytes.len && bytes.data[0] == RECORD_HANDSHAKE && (bytes.len == 1 || bytes.data[1] == 3);
}

/* A hello may be spread over records. */
static enum protocol_match match_tls(const struct first_bytes *first)
{
    struct span bytes = first->bytes;
    char handshake[LIMIT_HELLO_BYTES];
    size_t len = 0;

    if (!begins_like_tls(bytes))
        return MATCH_NO;
    for (struct reader records = reader_of(span_head(bytes, sizeof(handshake)));;) {
        uint8_t type = wire_get_u8(&records);

        wire_get_u16(&records);
        struct span fragment = take_vector(&records, 2).rest;
        if (records.failed)
            return bytes.len < LIMIT_HELLO_BYTES ? MATCH_MAYBE : MATCH_NO;
        if (type != RECORD_HANDSHAKE || fragment.len == 0)
            return MATCH_NO;
        memcpy(handshake + len, fragment.data, fragment.len);
        len += fragment.len;

        struct reader message = reader_of(span_make(handshake, len));
        uint32_t header = wire_get_u32(&message);
        struct span body = wire_get_bytes(&message, header & 0xffffff);
        if (handshake[0] != HANDSHAKE_CLIENT_HELLO)
            return MATCH_NO;
        if (!message.failed)
            return message.rest.len == 0 && read_hello(body, first->hello) ? MATCH_YES : MATCH_NO;
    }
}

static enum protocol_match match_broken_tls(const struct first_bytes *first)
{
    return begins_like_tls(first->bytes) ? MATCH_YES : MATCH_NO;
}

static enum protocol_match match_http2(const struct first_bytes *first)
{
    return span_starts(first->bytes, HTTP2_PREFACE) ? MATCH_YES : MATCH_NO;
}

/* A server opens with SETTINGS: type 4, no flags, and stream 0. */
static bool is_http2_greeting(struct span bytes)
{
    return span_equal(span_head(bytes, 1), SPAN("\0")) &&
           span_equal(span_head(span_skip(bytes, 3), 6), SPAN("\4\0\0\0\0\0"));
}

static bool begins_usual_method(struct span word, bool is_whole)
{
    FOR_EACH_PART (method, SPAN("GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE PRI"), ' ')
        if (span_equal(is_whole ? method : span_head(method, word.len), word))
            return true;
    return false;
}

static enum protocol_match match_http1(const struct first_bytes *first)
{
    struct span rest = first->bytes;

    /* Servers pass over empty lines before a request. */
    while (span_eat(&rest, "\r") || span_eat(&rest, "\n"))
        continue;

    struct span line = span_until(rest, "\n"), word = span_until(line, " ");
    /* SSH's greeting is also a valid method name, so only the whole line tells SSH from HTTP. */
    bool may_be_ssh = span_starts(first->bytes, SSH_GREETING);

    if (line.len < rest.len)
        return span_contains_nocase(line, "HTTP/") ? MATCH_YES : MATCH_NO;
    for (size_t i = 0; i < word.len && !may_be_ssh; i++)
        if (i == METHOD_MAX_BYTES || !(ascii_is_alnum(word.data[i]) || ascii_in(word.data[i], "-._")))
            return MATCH_NO;
    if (!first->is_web_port && (rest.len == 0 || !begins_usual_method(word, word.len < line.len)))
        return MATCH_NO;
    return first->bytes.len < LIMIT_HELLO_BYTES ? MATCH_MAYBE : MATCH_YES;
}

static enum protocol_match match_ssh(const struct first_bytes *first)
{
    return span_starts(first->bytes, SSH_GREETING) && span_has(first->bytes, '\n') ? MATCH_YES : MATCH_NO;
}

static enum protocol_match match_anything(const struct first_bytes *first)
{
    (void)first;
    return MATCH_YES;
}

static enum sniffed find_protocol(const struct first_bytes *first, bool may_get_more)
{
    *first->hello = (struct hello){ 0 };
    for (enum sniffed id = 0;; id++) {
        enum protocol_match match = protocol_table[id]->match(first);

        if (match == MATCH_YES)
            return id;
        if (match == MATCH_MAYBE && may_get_more)
            return SNIFFED_TOO_LITTLE;
    }
}

enum sniffed sniff(struct span bytes, bool is_web_port, struct hello *hello)
{
    enum sniffed id = find_protocol(&(struct first_bytes){ bytes, is_web_port, hello }, true);

    return bytes.len ? id : SNIFFED_TOO_LITTLE;
}

enum sniffed sniff_connection(const struct connection *connection, struct span bytes, bool may_get_more,
                              struct hello *hello)
{
    const struct first_bytes first = { bytes, protocol_is_web_port(connection), hello, connection };

    return bytes.len || !may_get_more ? find_protocol(&first, may_get_more) : SNIFFED_TOO_LITTLE;
}

bool sniff_first_line(struct first_line *line, struct span bytes)
{
    for (size_t i = 0; i < bytes.len && !line->is_over; i++) {
        char c = bytes.data[i];

        line->is_over = c == '\n' && line->start_len;
        if (line->start_len < sizeof(line->start) && !ascii_in(c, " \t\r\n\v\f"))
            line->start[line->start_len++] = c;
        memmove(line->end, line->end + 1, sizeof(line->end) - 1);
        line->end[sizeof(line->end) - 1] = c;

        struct span start = span_make(line->start, line->start_len), end = span_make(line->end, sizeof(line->end));
        line->names_http |= span_is_nocase(span_skip(end, end.len - strlen("HTTP/")), "HTTP/");
        /* A request of HTTP/0.9 names no version. */
        if (span_starts(start, "GET/") || span_starts(start, "GEThttp") ||
            (span_is_nocase(span_head(end, 5), "HTTP/") && ascii_is_digit(end.data[5]) && end.data[6] == '.'))
            return true;
    }
    return false;
}

bool sniff_answer_is_web(struct span bytes)
{
    return span_starts(bytes, "HTTP/") || (bytes.len >= SNIFF_ANSWER_BYTES && bytes.data[0] == RECORD_HANDSHAKE &&
                                           bytes.data[1] == 3 && bytes.data[5] == HANDSHAKE_SERVER_HELLO);
}

const struct protocol *protocol_by_alpn(struct span name)
{
    const struct protocol *const *row = protocol_table;

    while (*row && !((*row)->alpn && span_is(name, (*row)->alpn)))
        row++;
    return *row;
}

const struct protocol *protocol_by_greeting(struct span bytes)
{
    const struct protocol *const *row = protocol_table;

    while (*row && !((*row)->is_greeting && (*row)->is_greeting(bytes)))
        row++;
    return *row;
}

const struct engine *protocol_choose_engine(const struct protocol *protocol, const struct connection *connection)
{
    if (protocol && protocol->engine)
        return protocol->engine;
    return decision_needs_http(connection->decision) ? &http1_engine : NULL;
}

bool protocol_is_web_port(const struct connection *connection)
{
    return connection->destination.at.port == 80 || connection->destination.at.port == 443;
}

struct decision protocol_decide_by_address(const struct connection *connection)
{
    struct query query = destination_query(&connection->destination);

    query.name_is_claimed = true;
    if (connection->destination.is_synthetic)
        return (struct decision){ .cause = CAUSE_NO_RULE };
    return gateway_decide(connection->gateway, &query);
}

static const char *judge_tls(struct connection *connection, const struct hello *hello)
{
    bool is_nameless = !hello->server_name.text[0] && !connection->destination.to_host;

    destination_claim(connection->gateway, &connection->destination, &hello->server_name);
    connection->decision = destination_decide(connection->gateway, &connection->destination);
    if (is_nameless && !decision_allows(connection->decision))
        return "its TLS names no server, so a name rule cannot apply; use the name, or give --allow the address";
    if (is_nameless)
        connection->destination.name = (struct name){ "" };
    return NULL;
}

/* Judges a protocol that names no server. `unless_by_address` is the refusal, or NULL, if only a name is allowed. */
static const char *judge_nameless(const struct connection *connection, const char *unless_by_address)
{
    struct decision by_address = protocol_decide_by_address(connection);

    if (connection->decision.per_request)
        return "rules for its methods or paths apply, and this is neither TLS nor HTTP";
    if ((decision_allows(by_address) && !by_address.per_request) || connection->destination.to_host)
        return NULL;
    return unless_by_address;
}

static const char *judge_broken_tls(struct connection *connection, const struct hello *hello)
{
    (void)hello;
    /* A server might accept the hello, and what it then sent would not be scrubbed. */
    if (connection->decision.is_read && !connection->decision.per_request)
        return "its TLS hello is malformed or too long, so its requests cannot be read";
    return judge_nameless(connection, "its TLS hello is malformed or too long, so the server's name cannot be checked");
}

static const char *judge_other(struct connection *connection, const struct hello *hello)
{
    static const char on_web_port[] =
        "it is neither TLS nor HTTP, so the server's name cannot be checked; to allow any "
        "protocol, give --allow its address";

    (void)hello;
    return judge_nameless(connection, protocol_is_web_port(connection) ? on_web_port : NULL);
}

/* Some hosts offer SSH on 443. To a server of plain HTTP, SSH's greeting could be the start of a request. */
static const char *judge_ssh(struct connection *connection, const struct hello *hello)
{
    return connection->destination.at.port == 443 ? judge_nameless(connection, NULL) : judge_other(connection, hello);
}

static void start_tls(struct connection *connection, const struct hello *hello)
{
    (connection->decision.is_read ? tls_terminate : relay_start)(connection, hello);
}

const struct protocol tls_protocol = {
    .match = match_tls,
    .dial_purpose = DIAL_TUNNEL,
    .judge = judge_tls,
    .start = start_tls,
};

const struct protocol broken_tls_protocol = {
    .match = match_broken_tls,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_broken_tls,
    .start = relay_start,
};

const struct protocol http2_protocol = {
    .match = match_http2,
    .dial_purpose = DIAL_TUNNEL,
    .engine = &http2_engine,
    .alpn = "h2",
    .is_greeting = is_http2_greeting,
};

const struct protocol http1_protocol = {
    .match = match_http1,
    .dial_purpose = DIAL_HTTP,
    .engine = &http1_engine,
    .alpn = "http/1.1",
};

const struct protocol ssh_protocol = {
    .match = match_ssh,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_ssh,
    .start = relay_start,
};

const struct protocol other_protocol = {
    .match = match_anything,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_other,
    .start = relay_start,
};
