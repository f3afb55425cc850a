#include "credential/github/reply_tokens.h"

#include "base/encoding.h"
#include "base/json_scan.h"

/* These take the secret's token in place of a link's. The storage hosts do not, and their links stay as they are. */
#define LINK_HOSTS "raw.githubusercontent.com codeload.github.com"
#define LINK_PARAMETER "token="

bool github_reply_may_have_tokens(const struct http_head *reply, struct span rest)
{
    struct span type = span_until(http_head_get(reply, "content-type"), ";");

    /* A file has to stay as it is, whatever it holds, and these two may be too large to hold. */
    if (span_starts(rest, "git/blobs") || span_starts(rest, "code-scanning/analyses") ||
        (span_among(span_until(rest, "/"), "contents license readme") &&
         (span_contains_nocase(type, ".raw") || span_contains_nocase(type, ".html"))))
        return false;
    return reply->status / 100 == 2 && (span_contains_nocase(type, "json") || span_contains_nocase(type, ".object"));
}

/* The value of the parameter, within `url`. Empty if there is none. */
static struct span find_token(struct span url)
{
    span_next(&url, '?');
    FOR_EACH_PART (parameter, span_until(url, "#"), '&') {
        struct span value = parameter;

        if (span_eat(&value, LINK_PARAMETER))
            return value;
    }
    return SPAN("");
}

/* Adds nothing, and returns false, unless the URL has a token for one of LINK_HOSTS. */
static bool add_link(struct buf *out, struct span url, const char *placeholder)
{
    struct span rest = url, token = find_token(url);

    if (token.len == 0 || !span_eat(&rest, "https://") || !span_among_nocase(span_until(rest, "/"), LINK_HOSTS))
        return false;

    size_t at = (size_t)(token.data - url.data);
    buf_add(out, span_head(url, at));
    buf_add_string(out, placeholder);
    buf_add(out, span_skip(url, at + token.len));
    return true;
}

bool github_withhold_in_json(struct span json, const char *placeholder, struct buf *out)
{
    struct json_scanner scanner = { .rest = json };
    struct json_token token;
    int r;

    while ((r = json_scan_next(&scanner, &token)) > 0) {
        AUTO_BUF struct buf url = { 0 };
        AUTO_BUF struct buf shown = { 0 };

        if (token.type != JSON_TOKEN_STRING)
            continue;
        if (json_text_is(token.key, "download_url"))
            json_unescape(&url, token.text);
        out->failed |= url.failed;
        if (!add_link(&shown, buf_span(&url), placeholder) && !json_text_is(token.key, "temp_clone_token"))
            continue;

        size_t at = (size_t)(token.text.data - json.data);
        buf_add(out, span_head(json, at));
        json_escape(out, buf_span(&shown));
        out->failed |= shown.failed;
        json = span_skip(json, at + token.text.len);
    }
    buf_add(out, json);
    return r == 0;
}

void github_withhold_in_redirect(struct http_head *reply, const char *placeholder)
{
    FOR_EACH (struct http_field, field, reply->fields, reply->field_count) {
        AUTO_BUF struct buf shown = { 0 };

        if (span_is_nocase(field->name, "location") && add_link(&shown, field->value, placeholder))
            field->value = http_head_keep(reply, &shown);
    }
}

void github_redeem_link(struct http_head *request, const char *placeholder)
{
    struct span query = request->target, path = span_next(&query, '?');
    AUTO_BUF struct buf target = { 0 };
    AUTO_BUF struct buf login = { 0 };

    if (!span_is(find_token(request->target), placeholder))
        return;
    buf_add(&target, path);
    FOR_EACH_PART (parameter, query, '&')
        if (!span_starts(parameter, LINK_PARAMETER))
            buf_printf(&target, "%c%.*s", buf_len(&target) == path.len ? '?' : '&', SPAN_ARG(parameter));
    request->target = http_head_keep(request, &target);
    buf_printf(&login, "token %s", placeholder);
    http_head_remove(request, "authorization");
    http_head_add(request, SPAN("Authorization"), http_head_keep(request, &login));
}
