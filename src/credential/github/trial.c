#include "credential/github/trial.h"

#include "base/encoding.h"
#include "base/json_scan.h"
#include "base/json_writer.h"
#include "credential/git_push/refusal.h"

struct github_trial *github_trial_of(struct hook_call *call)
{
    if (!call->state && !(call->state = calloc(1, sizeof(struct github_trial))))
        call->head->scratch.failed = true;
    return call->state;
}

void github_trial_free(void *state)
{
    struct github_trial *trial = state;

    buf_free(&trial->reason);
    github_tree_free(&trial->tree);
    buf_free(&trial->repository);
    buf_free(&trial->rest);
    free(trial);
}

void github_trial_keep_route(struct github_trial *trial, const struct github_route *route)
{
    for (size_t i = 0; i < route->repository.len; i++)
        buf_add_char(&trial->repository, ascii_lower(route->repository.data[i]));
    buf_add(&trial->rest, route->rest);
    trial->reply = route->reply;
}

bool github_is_host(const struct hook_call *call, const char *name)
{
    return span_is(span_of(call->query->name), name);
}

bool github_is_api(const struct hook_call *call)
{
    return github_is_host(call, GITHUB_API_HOST) || github_is_host(call, "uploads.github.com");
}

struct span github_query_string(const struct hook_call *call)
{
    struct span target = call->head->target;

    span_next(&target, '?');
    return target;
}

enum hook_verdict github_read_body(struct hook_call *call, const struct github_node **out)
{
    struct github_trial *trial = call->state;

    /* GitHub merges a query's parameters with the body's. */
    if (github_query_string(call).len)
        github_tree_fail(&trial->tree, "it has parameters in its URL; put them in its body");
    else if (http_head_count(call->head, "content-encoding"))
        github_tree_fail(&trial->tree, "its body is compressed");
    else if (!call->body)
        return HOOK_NEEDS_BODY;
    else
        *out = github_tree_read_json(&trial->tree, buf_len(call->body) ? buf_span(call->body) : SPAN("{}"));
    if (trial->tree.fault)
        return github_refuse_unread(call);
    /* Under another type, the same bytes could be read as a form. git-lfs has a type of its own for JSON. */
    if (call->has_body && github_is_host(call, GITHUB_API_HOST)) {
        http_head_remove(call->head, "content-type");
        http_head_add(call->head, SPAN("content-type"), SPAN("application/json; charset=utf-8"));
    }
    return HOOK_PASS;
}

static void replace_document(struct buf *body, struct span plain)
{
    struct json_scanner scanner = { .rest = buf_span(body) };
    struct buf changed = { 0 };
    struct json_token token;

    while (json_scan_next(&scanner, &token) > 0 && !(token.depth == 1 && json_text_is(token.key, "query")))
        continue;
    buf_add(&changed, span_head(buf_span(body), (size_t)(token.text.data - buf_string(body))));
    json_escape(&changed, plain);
    buf_add_char(&changed, '"');
    buf_add(&changed, scanner.rest);
    buf_free(body);
    *body = changed;
}

enum hook_verdict github_read_graphql(struct hook_call *call)
{
    struct github_trial *trial = call->state;
    const struct github_node *body = NULL;
    AUTO_BUF struct buf plain = { 0 };
    enum hook_verdict verdict = github_read_body(call, &body);

    if (verdict != HOOK_PASS)
        return verdict;
    if (!graphql_request_read(&trial->graphql, &trial->tree, body, &plain))
        return github_refuse_unread(call);
    if (!span_equal(buf_span(&plain), github_node_string(github_node_get(body, SPAN("query")))))
        replace_document(call->body, buf_span(&plain));
    call->head->scratch.failed |= call->body->failed;
    return HOOK_PASS;
}

enum hook_verdict github_refuse(struct hook_call *call)
{
    struct github_trial *trial = call->state;
    struct json_writer json = { .out = &call->answer.body };
    AUTO_BUF struct buf message = { 0 };

    if (!github_is_api(call))
        return git_refuse(call, buf_string(&trial->reason));

    /* GitHub's own refusals of GraphQL have the status of a success. */
    bool is_graphql = span_is(buf_span(&call->query->path->strict), GITHUB_GRAPHQL_PATH);
    buf_printf(&message, "hushbox: %s", buf_string(&trial->reason));
    strv_add(&call->answer.fields, SPAN("content-type: application/json; charset=utf-8"));
    json_begin_object(&json, NULL);
    if (is_graphql) {
        json_begin_array(&json, "errors");
        json_begin_object(&json, NULL);
        json_add_string(&json, "type", "FORBIDDEN");
        json_add_span(&json, "message", buf_span(&message));
        json_end(&json);
        json_end(&json);
    } else {
        json_add_span(&json, "message", buf_span(&message));
        json_add_string(&json, "status", "403");
    }
    json_end(&json);
    call->answer.body.failed |= message.failed || trial->reason.failed;
    return hook_refuse(call, is_graphql ? 200 : 403, buf_string(&trial->reason));
}

enum hook_verdict github_refuse_unread(struct hook_call *call)
{
    struct github_trial *trial = call->state;

    buf_clear(&trial->reason);
    buf_printf(&trial->reason, "it cannot be judged, as %s", trial->tree.fault);
    return github_refuse(call);
}

enum hook_verdict github_read_reply(struct hook_call *call, void (*visit_object)(const struct graphql_object *object),
                                    github_rest_visitor *visit_item)
{
    struct github_trial *trial = call->state;

    if (!call->body)
        return HOOK_NEEDS_BODY;
    if (trial->graphql.selection)
        graphql_reply_visit(buf_span(call->body), trial->graphql.selection, visit_object);
    else
        github_rest_reply_visit(buf_span(call->body), visit_item, trial);
    return HOOK_PASS;
}
