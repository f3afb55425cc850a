#include "credential/github/rest_reply.h"

#include "base/json_scan.h"

bool github_reply_is_json(const struct http_head *head)
{
    struct span type = span_trim(span_until(http_head_get(head, "content-type"), ";"));

    return head->status / 100 == 2 && (span_is_nocase(type, "application/json") || span_ends(type, "+json"));
}

static struct span *find_member(struct github_rest_item *item, struct span key)
{
    return span_is(key, "node_id")    ? &item->node_id
           : span_is(key, "id")       ? &item->id
           : span_is(key, "number")   ? &item->number
           : span_is(key, "tag_name") ? &item->tag_name
           : span_is(key, "ref")      ? &item->ref
                                      : NULL;
}

void github_rest_reply_visit(struct span json, github_rest_visitor *visit, void *context)
{
    size_t item_depth = span_starts(span_trim(json), "[");
    struct json_scanner scanner = { .rest = json };
    struct github_rest_item item = { 0 };
    struct span open_key = SPAN("");
    struct json_token token;

    while (json_scan_next(&scanner, &token) > 0) {
        bool is_scalar = token.type == JSON_TOKEN_STRING || token.type == JSON_TOKEN_OTHER;
        struct span *member = NULL;

        if (token.depth == item_depth && token.type == JSON_TOKEN_END) {
            visit(context, &item);
            item = (struct github_rest_item){ 0 };
        } else if (token.depth == item_depth + 1) {
            open_key = token.key;
            member = find_member(&item, token.key);
        } else if (token.depth == item_depth + 2 && span_is(token.key, "ref")) {
            member = span_is(open_key, "base") ? &item.base : span_is(open_key, "head") ? &item.head : NULL;
        }
        if (member && is_scalar && !(token.type == JSON_TOKEN_OTHER && span_is(token.text, "null")))
            *member = token.text;
    }
}
