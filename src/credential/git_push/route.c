#include "credential/git_push/route.h"

#include "base/encoding.h"
#include "policy/url_path.h"

#define DECODE_MAX_ROUNDS 4
#define URL_OVERRIDES "x-original-url x-rewrite-url"
#define METHOD_OVERRIDES "x-http-method-override x-http-method x-method-override"

/* CGI and its descendants treat "_" and "-" in a field's name alike. */
static bool is_among(const struct http_field *field, const char *names)
{
    char name[32];

    if (!span_copy(field->name, name, sizeof(name)))
        return false;
    for (char *c = name; (c = strchr(c, '_'));)
        *c = '-';
    return span_among_nocase(span_of(name), names);
}

/* Whether `word` is in `text` once that is decoded, in any case, and with anything but letters and digits left out. */
static bool mentions(struct span text, const char *word)
{
    AUTO_BUF struct buf decoded = { 0 };
    AUTO_BUF struct buf letters = { 0 };

    for (int round = 0; span_has(text, '%'); round++) {
        struct buf next = { 0 };

        percent_decode(&next, text);
        bool has_changed = buf_len(&next) != text.len;
        buf_free(&decoded);
        decoded = next;
        text = buf_span(&decoded);
        if (decoded.failed || (has_changed && round == DECODE_MAX_ROUNDS))
            return true;
        if (!has_changed)
            break;
    }
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_alnum(text.data[i]))
            buf_add_char(&letters, text.data[i]);
    return letters.failed || span_contains_nocase(buf_span(&letters), word);
}

static bool has_mention(const struct http_head *head, const char *names, const char *word)
{
    FOR_EACH (const struct http_field, field, head->fields, head->field_count)
        if (is_among(field, names) && mentions(field->value, word))
            return true;
    return false;
}

enum push_route push_route_of(const struct http_head *head)
{
    static const char service[] = "receivepack";

    if (has_mention(head, "content-type", service))
        return ROUTE_PUSH;
    return mentions(head->target, service) || has_mention(head, URL_OVERRIDES, service) ? ROUTE_MAYBE_PUSH
                                                                                        : ROUTE_NO_PUSH;
}

bool push_route_is_encoded(const struct http_head *head)
{
    size_t count = 0;

    FOR_EACH (const struct http_field, field, head->fields, head->field_count)
        if (is_among(field, "content-encoding") && field->value.len &&
            (count++ || !span_among_nocase(field->value, "identity gzip x-gzip")))
            return true;
    return false;
}

/* Whether a URL leads to where a repository has its refs. If it surely names one of them, that is added to `ref`. */
static bool leads_to_refs(struct span url, struct buf *ref)
{
    AUTO_URL_PATH struct url_path path = { 0 };

    if (url_path_parse(span_until(url, "?"), &path) < 0)
        return true;
    for (struct span rest = buf_span(&path.loose); rest.len;) {
        struct span from_here = rest, name = span_until(span_next(&rest, '/'), "?#");

        if (span_among_nocase(name, "packed-refs reftable"))
            return true;
        if (!span_is_nocase(name, "refs"))
            continue;
        if (path.ambiguous || !span_starts(span_skip(from_here, name.len), "/") || rest.len == 0)
            return true;
        if (!span_among_nocase(span_until(rest, "/?#"), "heads tags notes remotes replace for meta"))
            continue;
        if (ref && !span_has(url, ';') && !span_has(from_here, '#'))
            buf_add(ref, from_here);
        return true;
    }
    return false;
}

static bool overrides_method(const struct http_head *head)
{
    return has_mention(head, METHOD_OVERRIDES, "") ||
           (span_is(head->method, "POST") &&
            mentions(span_skip(head->target, span_until(head->target, "?").len), "method"));
}

bool push_route_changes_ref(const struct http_head *head, struct buf *ref, enum ref_change *change)
{
    bool is_overridden = overrides_method(head);

    if (!is_overridden && span_among(head->method, "GET HEAD OPTIONS PROPFIND POST"))
        return false;
    FOR_EACH (const struct http_field, field, head->fields, head->field_count)
        if (is_among(field, "destination " URL_OVERRIDES) && leads_to_refs(field->value, NULL))
            return true;
    *change = span_is(head->method, "DELETE") ? REF_DELETE : REF_WRITE;
    return leads_to_refs(head->target, !is_overridden && span_among(head->method, "PATCH DELETE") ? ref : NULL);
}
