#include "credential/login/oauth.h"

#include "base/encoding.h"
#include "base/json_scan.h"
#include "base/json_writer.h"
#include "credential/login/expiry.h"
#include "credential/login/issuers.h"
#include "credential/login/paths.h"
#include "credential/minted/jwt.h"

#define USER_AGENT_MAX_BYTES 256
#define DESCRIPTION_MAX_BYTES KIB

static const char *const token_names[TOKEN_COUNT] = { "access_token", "refresh_token", "id_token" };

static bool is_json(struct span body)
{
    span_eat(&body, BYTE_ORDER_MARK);
    return span_starts(span_trim(body), "{");
}

static void get_member(struct span body, size_t depth, const char *name, struct buf *out)
{
    struct json_scanner scanner = { .rest = body };
    struct json_token token;

    span_eat(&scanner.rest, BYTE_ORDER_MARK);
    while (json_scan_next(&scanner, &token) > 0) {
        if (token.depth != depth || !json_text_is(token.key, name))
            continue;
        if (token.type == JSON_TOKEN_STRING || (token.type == JSON_TOKEN_OTHER && ascii_is_digit(token.text.data[0])))
            json_unescape(out, token.text);
        return;
    }
}

static void add_form_decoded(struct buf *out, struct span text)
{
    while (text.len) {
        percent_decode(out, span_take_until(&text, "+"));
        if (span_eat(&text, "+"))
            buf_add_char(out, ' ');
    }
}

void oauth_get(struct span body, const char *name, struct buf *out)
{
    if (is_json(body)) {
        get_member(body, 1, name, out);
        return;
    }
    FOR_EACH_PART (pair, span_trim(body), '&') {
        if (span_is(span_next(&pair, '='), name)) {
            add_form_decoded(out, pair);
            return;
        }
    }
}

void oauth_wish_free(struct oauth_wish *wish)
{
    buf_free(&wish->authority);
    buf_free(&wish->path);
    buf_free(&wish->user_agent);
    buf_free(&wish->client_id);
    buf_free(&wish->client_secret);
}

static void read_client(const struct http_head *head, struct span body, struct oauth_wish *out)
{
    struct span basic = http_head_get(head, "authorization");
    AUTO_BUF struct buf login = { 0 };

    out->uses_basic = span_eat(&basic, "Basic ") && base64_decode(&login, basic);
    out->client_id.failed |= login.failed;
    if (out->uses_basic) {
        struct span rest = buf_span(&login);

        percent_decode(&out->client_id, span_next(&rest, ':'));
        percent_decode(&out->client_secret, rest);
    } else {
        oauth_get(body, "client_id", &out->client_id);
        oauth_get(body, "client_secret", &out->client_secret);
    }
}

/* If the server echoed such text, it could read as a member of a grant, and be saved in place of the host's tokens. */
static void drop_if_structured(struct buf *text)
{
    struct span padding = buf_span(text);

    span_take_until(&padding, "=&\"");
    span_eat_all(&padding, "=");
    if (padding.len)
        buf_clear(text);
}

int oauth_read_wish(const struct spec_secret *secret, const struct http_head *head, struct span path, struct span body,
                    struct oauth_wish *out)
{
    AUTO_BUF struct buf token = { 0 };
    AUTO_BUF struct buf type = { 0 };

    oauth_get(body, "refresh_token", &token);
    oauth_get(body, "grant_type", &type);
    if (token.failed || type.failed)
        return -ENOMEM;
    if (!login_find_placeholder(secret, TOKEN_REFRESH, buf_span(&token)).len)
        return login_find_placeholder(secret, TOKEN_REFRESH, body).len ? -EINVAL : 0;
    if ((buf_len(&type) && !span_is(buf_span(&type), "refresh_token")) || body.len > OAUTH_REQUEST_MAX_BYTES)
        return -EINVAL;
    out->is_json = is_json(body);
    buf_add(&out->authority, head->authority);
    buf_add(&out->path, path);
    buf_add(&out->user_agent, span_head(http_head_get(head, "user-agent"), USER_AGENT_MAX_BYTES));
    read_client(head, body, out);
    drop_if_structured(&out->user_agent);
    drop_if_structured(&out->client_id);
    drop_if_structured(&out->client_secret);
    return out->authority.failed || out->path.failed || out->user_agent.failed || out->client_id.failed ||
                   out->client_secret.failed
               ? -ENOMEM
               : 1;
}

static bool is_named_url(struct span url, const char *host, const struct oauth_wish *wish)
{
    bool is_secure = span_eat(&url, "https://");
    struct span authority = span_take_until(&url, "/"), wanted = buf_span(&wish->authority);

    /* The host is "" where the guest has reached the server by its address. */
    return is_secure && span_equal(span_until(url, "?#"), buf_span(&wish->path)) &&
           (host[0] ? span_is_nocase(span_until(authority, ":"), host) : span_equal_nocase(authority, wanted));
}

bool oauth_is_endpoint(const struct spec *spec, const struct spec_secret *secret, const struct login_file *file,
                       const char *host, const struct oauth_wish *wish, struct buf *where)
{
    const struct login_issuer *known = login_issuer_find(spec, secret, host);
    const char *issuer = known ? known->host : NULL;
    struct span path = buf_span(&wish->path);
    bool is_below_wildcard = false, names_host = issuer, names_path = false;

    login_file_get(file, HOLDS_ENDPOINT, where);
    if (buf_len(where) || where->failed)
        return is_named_url(buf_span(where), host, wish);
    if (issuer && strcmp(issuer, host) != 0) {
        buf_add_string(where, issuer);
        return false;
    }
    for (size_t t = 0; t < secret->target_count; t++) {
        const struct rule *target = &spec->policy.rules[secret->targets[t]];

        if (target->kind == RULE_WILDCARD) {
            is_below_wildcard |= rule_has_name(target, host);
        } else if (target->kind != RULE_NAME || rule_has_name(target, host)) {
            names_host |= target->kind == RULE_NAME;
            names_path |= target->has_path && span_equal(buf_span(&target->path.strict), path) && !span_has(path, '*');
        }
    }
    if ((names_host || !is_below_wildcard) && (names_path || login_path_is_plain(path)))
        return true;
    buf_add_string(where, "a token endpoint; if this is the vendor's, add its HOST/PATH to the targets of --login");
    return false;
}

static void get_claim(const struct login_file *file, unsigned role, const char *name, struct buf *out)
{
    AUTO_BUF struct buf token = { 0 };
    AUTO_BUF struct buf claims = { 0 };

    login_file_get(file, role, &token);

    struct span rest = buf_span(&token);
    if (buf_len(out) || !jwt_signature(rest).len)
        return;
    span_next(&rest, '.');
    if (base64_decode(&claims, span_next(&rest, '.')))
        get_member(buf_span(&claims), 1, name, out);
    out->failed |= token.failed || claims.failed;
}

/* The guest's id is the last resort. It can only make the refresh fail: a token is bound to the client that got it. */
static void choose_client_id(const struct login_file *file, const char *host, const struct oauth_wish *wish,
                             struct buf *out)
{
    const struct login_issuer *issuer = login_issuer_at(host);

    login_file_get(file, HOLDS_CLIENT_ID, out);
    if (issuer && !buf_len(out))
        buf_add_string(out, issuer->client_id);
    get_claim(file, TOKEN_ACCESS, "client_id", out);
    get_claim(file, TOKEN_ID, "azp", out);
    get_claim(file, TOKEN_ID, "aud", out);
    if (!buf_len(out))
        buf_add(out, buf_span(&wish->client_id));
}

static void add_parameter(struct buf *body, bool as_json, const char *name, struct span value)
{
    if (!value.len)
        return;
    if (as_json) {
        buf_printf(body, "%s\"%s\":\"", buf_len(body) ? "," : "{", name);
        json_escape(body, value);
        buf_add_char(body, '"');
    } else {
        buf_printf(body, "%s%s=", buf_len(body) ? "&" : "", name);
        percent_encode(body, value);
    }
}

static void add_basic(struct buf *out, struct span id, struct span secret)
{
    AUTO_BUF struct buf login = { 0 };

    percent_encode(&login, id);
    buf_add_char(&login, ':');
    percent_encode(&login, secret);
    buf_add_string(out, "Authorization: Basic ");
    base64_encode(out, buf_span(&login));
    buf_add_string(out, "\r\n");
    out->failed |= login.failed;
}

void oauth_write_request(const struct login_file *file, const char *host, const struct oauth_wish *wish,
                         struct buf *out)
{
    AUTO_BUF struct buf token = { 0 };
    AUTO_BUF struct buf id = { 0 };
    AUTO_BUF struct buf secret = { 0 };
    AUTO_BUF struct buf body = { 0 };
    bool has_agent = buf_len(&wish->user_agent) && span_fits_in_header(buf_span(&wish->user_agent));

    login_file_get(file, TOKEN_REFRESH, &token);
    choose_client_id(file, host, wish, &id);
    login_file_get(file, HOLDS_CLIENT_SECRET, &secret);
    if (!buf_len(&secret))
        buf_add(&secret, buf_span(&wish->client_secret));

    buf_printf(out,
               "POST %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nAccept: application/json\r\n"
               "Accept-Encoding: identity\r\nConnection: close\r\n",
               buf_string(&wish->path), buf_string(&wish->authority),
               has_agent ? buf_string(&wish->user_agent) : "hushbox");
    add_parameter(&body, wish->is_json, "grant_type", SPAN("refresh_token"));
    add_parameter(&body, wish->is_json, "refresh_token", buf_span(&token));
    if (wish->uses_basic) {
        add_basic(out, buf_span(&id), buf_span(&secret));
    } else {
        add_parameter(&body, wish->is_json, "client_id", buf_span(&id));
        add_parameter(&body, wish->is_json, "client_secret", buf_span(&secret));
    }
    buf_add_string(&body, wish->is_json ? "}" : "");
    buf_printf(out, "Content-Type: application/%s\r\nContent-Length: %zu\r\n\r\n",
               wish->is_json ? "json" : "x-www-form-urlencoded", buf_len(&body));
    buf_add(out, buf_span(&body));
    out->failed |= token.failed || id.failed || secret.failed || body.failed;
}

void oauth_reply_free(struct oauth_reply *reply)
{
    for (size_t i = 0; i < TOKEN_COUNT; i++)
        buf_free(&reply->tokens[i]);
    buf_free(&reply->scope);
    *reply = (struct oauth_reply){ 0 };
}

static uint32_t get_seconds(struct span body, const char *name)
{
    AUTO_BUF struct buf text = { 0 };
    uint64_t seconds;

    oauth_get(body, name, &text);
    return span_to_number(span_until(buf_span(&text), "."), UINT64_MAX, &seconds)
               ? (uint32_t)MIN(seconds, LOGIN_LIFETIME_MAX_SECONDS)
               : 0;
}

static uint32_t seconds_until(uint64_t end_ms, uint64_t wall_ms)
{
    return end_ms > wall_ms ? (uint32_t)MIN((end_ms - wall_ms) / 1000, LOGIN_LIFETIME_MAX_SECONDS) : 0;
}

bool oauth_read_reply(struct span body, uint64_t wall_ms, struct oauth_reply *out)
{
    for (size_t i = 0; i < TOKEN_COUNT; i++) {
        oauth_get(body, token_names[i], &out->tokens[i]);
        if (out->tokens[i].failed || !login_token_is_valid(buf_span(&out->tokens[i])))
            buf_free(&out->tokens[i]);
    }
    oauth_get(body, "scope", &out->scope);
    if (!(out->lifetime_seconds = get_seconds(body, "expires_in")))
        out->lifetime_seconds = seconds_until(jwt_expiry(buf_span(&out->tokens[TOKEN_ACCESS])) * 1000, wall_ms);
    if (!(out->refresh_lifetime_seconds = get_seconds(body, "refresh_token_expires_in")))
        out->refresh_lifetime_seconds = get_seconds(body, "refresh_expires_in");
    return buf_len(&out->tokens[TOKEN_ACCESS]) || buf_len(&out->tokens[TOKEN_REFRESH]);
}

void oauth_write_error(struct span body, struct buf *out)
{
    struct json_writer json = { .out = out };
    AUTO_BUF struct buf code = { 0 };
    AUTO_BUF struct buf description = { 0 };

    oauth_get(body, "error", &code);
    oauth_get(body, "error_description", &description);
    /* OpenAI and Anthropic may make the error an object. */
    if (!buf_len(&code)) {
        get_member(body, 2, "code", &code);
        get_member(body, 2, "message", &description);
    }
    if (!buf_len(&code))
        get_member(body, 2, "type", &code);
    json_begin_object(&json, NULL);
    json_add_span(&json, "error", span_is_word(buf_span(&code), "_-.") ? buf_span(&code) : SPAN("server_error"));
    /* It is not cut, as the scrubber might then miss the start of a token. */
    if (buf_len(&description) && buf_len(&description) <= DESCRIPTION_MAX_BYTES)
        json_add_span(&json, "error_description", buf_span(&description));
    json_end(&json);
}

static bool find_end(const struct login_file *file, unsigned role, uint64_t *end_ms)
{
    const struct login_field *field = login_file_find(file, role);

    return field && expiry_read(field, end_ms);
}

uint32_t oauth_seconds_left(const struct login_file *file, uint64_t wall_ms)
{
    AUTO_BUF struct buf token = { 0 };
    uint64_t end_ms;

    login_file_get(file, TOKEN_ACCESS, &token);
    if (!buf_len(&token))
        return 0;
    if (find_end(file, HOLDS_EXPIRY, &end_ms) || (end_ms = jwt_expiry(buf_span(&token)) * 1000))
        return seconds_until(end_ms, wall_ms);
    return OAUTH_USUAL_LIFETIME_SECONDS;
}

static void add_unless_empty(struct json_writer *json, const char *key, const struct buf *text)
{
    json->out->failed |= text->failed;
    if (buf_len(text))
        json_add_span(json, key, buf_span(text));
}

void oauth_write_answer(const struct spec_secret *secret, const struct login_file *file,
                        const struct oauth_reply *reply, struct span access, uint64_t wall_ms, struct buf *out)
{
    struct json_writer json = { .out = out };
    AUTO_BUF struct buf scope = { 0 };
    uint32_t seconds = reply->lifetime_seconds ? reply->lifetime_seconds : oauth_seconds_left(file, wall_ms);
    uint64_t end_ms;

    json_begin_object(&json, NULL);
    for (unsigned role = 0; role < TOKEN_COUNT; role++) {
        AUTO_BUF struct buf placeholder = { 0 };

        if (role == TOKEN_ACCESS && access.len)
            buf_add(&placeholder, access);
        else
            login_add_placeholder(secret, role, &placeholder);
        add_unless_empty(&json, token_names[role], &placeholder);
    }
    json_add_string(&json, "token_type", "Bearer");
    json_add_uint(&json, "expires_in", seconds ? seconds : OAUTH_USUAL_LIFETIME_SECONDS);
    if (find_end(file, HOLDS_REFRESH_EXPIRY, &end_ms) && end_ms > wall_ms)
        json_add_uint(&json, "refresh_token_expires_in", seconds_until(end_ms, wall_ms));
    /* Claude Code drops a login whose scopes it is not told. */
    login_file_get(file, HOLDS_SCOPE, &scope);
    add_unless_empty(&json, "scope", buf_len(&reply->scope) ? &reply->scope : &scope);
    json_end(&json);
}
