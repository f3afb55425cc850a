/* What must hold for any text as a login file, a guest's refresh or a server's reply. Shared with the fuzzer. */
#pragma once

#include "base/json_scan.h"
#include "credential/login/oauth.h"
#include "credential/login/paths.h"

#define LOGIN_NOW_MS 1800000000000ULL

static inline bool is_whole_json(struct span text)
{
    struct json_scanner scanner = { .rest = text };
    struct json_token token;
    int r;

    span_eat(&scanner.rest, BYTE_ORDER_MARK);
    while ((r = json_scan_next(&scanner, &token)) > 0)
        continue;
    return r == 0;
}

/* The guest's version is JSON without a token, in which each placeholder is found again. */
static inline bool guests_file_is_sound(const struct login_file *file)
{
    AUTO(secret_free_value)
    struct spec_secret secret = { .kind = SECRET_KIND_login, .placeholder = "hushbox0123456789abcdef" };
    struct spec spec = { 0 };

    if (login_split(&spec, &secret, file, NULL) < 0)
        return true;

    struct span text = span_of(login_guest_text(&secret));
    for (unsigned role = 0; role < TOKEN_COUNT; role++) {
        AUTO_BUF struct buf token = { 0 };
        AUTO_BUF struct buf kept = { 0 };
        AUTO_BUF struct buf placeholder = { 0 };

        login_file_get(file, role, &token);
        login_add_token(&secret, role, &kept);
        login_add_placeholder(&secret, role, &placeholder);
        if (!span_equal(buf_span(&token), buf_span(&kept)) ||
            (buf_len(&token) &&
             (span_contains(text, buf_span(&token)) || !span_contains(text, buf_span(&placeholder)) ||
              !login_find_placeholder(&secret, role, buf_span(&placeholder)).len)))
            return false;
    }
    return is_whole_json(text);
}

/* Whatever the tokens are, a renewal changes only them and the times. */
static inline bool renewal_is_sound(const struct login_file *file, struct span token)
{
    struct login_grant grant = { token, { token, token, token }, 3600, 86400 };
    AUTO_LOGIN_FILE struct login_file after = { 0 };
    AUTO_BUF struct buf text = { 0 };

    login_file_renew(file, &grant, LOGIN_NOW_MS, &text);
    login_file_parse(buf_span(&text), &after, NULL);
    if (!is_whole_json(buf_span(&text)) || after.field_count != file->field_count)
        return false;
    for (size_t i = 0; i < file->field_count; i++) {
        const struct login_field *was = &file->fields[i], *is = &after.fields[i];
        bool may_change = was->role < TOKEN_COUNT || (was->role >= HOLDS_EXPIRY && was->role < HOLDS_PLAIN);

        if (!span_equal(was->key, is->key) || (!may_change && !span_equal(was->text, is->text)))
            return false;
    }
    return true;
}

static inline bool login_properties_hold(struct span text)
{
    AUTO_LOGIN_FILE struct login_file file = { 0 };
    AUTO(oauth_reply_free) struct oauth_reply reply = { 0 };
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_BUF struct buf error = { 0 };
    struct login_ask ask;

    oauth_read_reply(text, LOGIN_NOW_MS, &reply);
    for (size_t i = 0; i < TOKEN_COUNT; i++)
        if (buf_len(&reply.tokens[i]) && !login_token_is_valid(buf_span(&reply.tokens[i])))
            return false;
    if (login_ask_get(text, &ask) == 0 && ask.grant.spent.len && !login_token_is_valid(ask.grant.spent))
        return false;
    if (url_path_parse(text, &path) == 0 && login_path_logs_out(SPAN("GET"), false, &path) &&
        !login_path_logs_out(SPAN("POST"), false, &path))
        return false;
    oauth_write_error(text, &error);
    if (!is_whole_json(buf_span(&error)))
        return false;
    return login_file_parse(text, &file, NULL) < 0 ||
           (oauth_seconds_left(&file, LOGIN_NOW_MS) <= LOGIN_LIFETIME_MAX_SECONDS && guests_file_is_sound(&file) &&
            renewal_is_sound(&file, SPAN("\",\"scope\":\"a\\")));
}
