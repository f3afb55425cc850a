#include "credential/foreign/replies.h"

#include "base/encoding.h"
#include "base/json_scan.h"
#include "credential/foreign/field_name.h"
#include "credential/guess.h"
#include "spec/key_shapes.h"

#define NAMED_MIN_BYTES 6
#define UNNAMED_MIN_BYTES 16
#define TOKEN_SIGNS "-._~+/=:|!*$%"
/* A word of a credential's name ends in one of these. */
#define ISSUED_ENDINGS "token key secret password auth authorization bearer credential jwt session sessionid ticket"

static void take(struct issued_search *search, struct span value)
{
    if ((value = key_shapes_bare(value)).len && search->count++ < LIMIT_ISSUED_PER_REPLY)
        search->take(search->context, value);
}

static void take_decoded(struct issued_search *search, struct span value)
{
    AUTO_BUF struct buf decoded = { 0 };

    take(search, value);
    if (span_has(value, '%')) {
        percent_decode(&decoded, value);
        take(search, buf_span(&decoded));
    }
}

static bool names_credential(struct span name)
{
    for (struct span word; (word = guess_take_word(&name)).len;)
        if (span_among_nocase(word, "access sid") || span_eat_ending(&word, ISSUED_ENDINGS))
            return true;
    return false;
}

static bool may_be_login(const struct issued_search *search)
{
    return search->was_post && !search->had_secret;
}

void replies_search_head(struct issued_search *search, const struct http_head *head)
{
    FOR_EACH (const struct http_field, field, head->fields, head->field_count) {
        struct span cookie = span_until(field->value, ";");

        if (span_is_nocase(field->name, "set-cookie")) {
            span_next(&cookie, '=');
            take_decoded(search, span_unquote(span_trim(cookie)));
        } else if (foreign_role_of_field(field->name) != FIELD_PLAIN) {
            take(search, field->value);
        }
    }
}

static enum reply_syntax syntax_of_type(const struct issued_search *search, struct span type)
{
    if (span_is_nocase(type, "application/x-www-form-urlencoded"))
        return REPLY_FORM;
    if (span_is_nocase(type, "application/vnd.git-lfs+json"))
        return REPLY_LFS_BATCH;
    /* GitHub's type for a file's own bytes ends in "raw+json". */
    if (span_contains_nocase(type, "json") && !span_contains_nocase(type, "raw") &&
        !span_contains_nocase(type, "ndjson"))
        return REPLY_JSON;
    if (span_is_nocase(type, "application/jwt") ||
        (may_be_login(search) && (type.len == 0 || span_is_nocase(type, "text/plain") || span_ends(type, "xml"))))
        return REPLY_WORDS;
    return REPLY_UNREAD;
}

size_t replies_max_bytes(enum reply_syntax syntax)
{
    return syntax == REPLY_LFS_BATCH ? LIMIT_LFS_BATCH_BYTES : LIMIT_ISSUING_BODY_BYTES;
}

enum reply_syntax replies_syntax_of_body(const struct issued_search *search, const struct http_head *head)
{
    enum reply_syntax syntax = syntax_of_type(search, span_trim(span_until(http_head_get(head, "content-type"), ";")));
    uint64_t len;

    /* An error quotes what was wrong, and a file has whatever was stored in it, perhaps by the guest. */
    if (head->status >= 400 || head->status == 206 || (!search->was_post && http_head_count(head, "last-modified")) ||
        (span_to_number(http_head_get(head, "content-length"), UINT64_MAX, &len) && len > replies_max_bytes(syntax)))
        return REPLY_UNREAD;
    return syntax;
}

static bool is_issued(const struct issued_search *search, const struct json_token *member, struct span parent,
                      struct span value)
{
    if (!(may_be_login(search) && value.len >= UNNAMED_MIN_BYTES && span_is_word(value, TOKEN_SIGNS)) &&
        !names_credential(span_among_nocase(member->key, "id value") ? parent : member->key))
        return false;
    /* APIs give back what a request put in "metadata" and the like, so a vendor's key counts only in plain sight. */
    return !search->had_secret || key_shapes_prefix(key_shapes_bare(value)).len == 0 ||
           (member->depth == 1 && guess_name_kind(member->key) == NAME_SURE);
}

/* Lists are passed over: a model's output and stored records come in them. */
static void search_json(struct issued_search *search, struct span body, bool is_lfs_batch)
{
    AUTO_BUF struct buf value = { 0 };
    struct json_scanner scanner = { .rest = body };
    struct span parent = SPAN("");
    size_t list_depth = SIZE_MAX;

    for (struct json_token token; json_scan_next(&scanner, &token) > 0;) {
        if (token.depth > list_depth)
            continue;
        list_depth = token.type == JSON_TOKEN_ARRAY && !is_lfs_batch ? token.depth : SIZE_MAX;
        if (token.type == JSON_TOKEN_OBJECT || token.type == JSON_TOKEN_END)
            parent = token.key;
        if (token.type != JSON_TOKEN_STRING || token.text.len < NAMED_MIN_BYTES)
            continue;
        buf_clear(&value);
        json_unescape(&value, token.text);
        if (is_lfs_batch ? span_is(parent, "header") : is_issued(search, &token, parent, buf_span(&value)))
            take(search, buf_span(&value));
    }
}

void replies_search_body(struct issued_search *search, enum reply_syntax syntax, struct span body)
{
    span_eat(&body, BYTE_ORDER_MARK);
    if (syntax == REPLY_JSON || syntax == REPLY_LFS_BATCH)
        search_json(search, body, syntax == REPLY_LFS_BATCH);
    while (syntax == REPLY_FORM && body.len) {
        struct span value = span_trim(span_next(&body, '&')), name = span_next(&value, '=');

        if (names_credential(name))
            take_decoded(search, value);
    }
    while (syntax == REPLY_WORDS && body.len) {
        struct span word = span_word(body, TOKEN_SIGNS);

        if (word.len >= UNNAMED_MIN_BYTES && !key_shapes_is_words(word))
            take(search, word);
        body = span_skip(body, word.len + 1);
    }
}
