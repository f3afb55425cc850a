/*
 * The stage that holds the token of --github to its repositories. It runs before the swap. A request that it passes is
 * either about one of them, or has lost its placeholder.
 */
#include "credential/github/graphql_scope.h"
#include "credential/github/reply_tokens.h"
#include "credential/github/repositories.h"
#include "credential/github/search.h"
#include "credential/github/seen.h"
#include "credential/github/trial.h"
#include "credential/mention.h"

/* These say whose token it is, or nothing about anyone. */
#define ACCOUNT_PATHS "/ /meta /rate_limit /user /versions /zen"
#define SEARCH_PATHS "/search/code /search/commits /search/issues"
#define NUMBERED_URL "https://" GITHUB_API_HOST "/repositories/"

static bool serves(const struct spec_secret *secret)
{
    return secret->kind == SECRET_KIND_github;
}

static bool has_token(const struct hook_call *call)
{
    return credential_is_mentioned(call->secret, call->head);
}

/* Starts the reason with the rule, and returns it for the rest. */
static struct buf *begin_reason(struct hook_call *call)
{
    struct github_trial *trial = call->state;

    buf_clear(&trial->reason);
    github_state_rule(call->spec, &trial->reason);
    return &trial->reason;
}

static enum hook_verdict refuse(struct hook_call *call, const char *why)
{
    buf_printf(begin_reason(call), ", and %s", why);
    return github_refuse(call);
}

/* The secret's targets are whole hosts, but they do not allow all that is there. */
static bool another_rule_allows(const struct hook_call *call)
{
    struct policy others = call->spec->policy;
    AUTO_FREE struct rule *rules = calloc(others.rule_count, sizeof(*rules));
    size_t count = 0;

    for (size_t i = 0, own = 0; rules && i < others.rule_count; i++) {
        if (own < call->secret->target_count && call->secret->targets[own] == i)
            own++;
        else
            rules[count++] = others.rules[i];
    }
    others.rules = rules;
    others.rule_count = count;
    return decision_allows(policy_decide(&others, call->query));
}

/* The trial's reason says why the token does not go along. */
static enum hook_verdict pass_without_token(struct hook_call *call)
{
    struct github_trial *trial = call->state;

    trial->lacks_token = has_token(call);
    if (trial->lacks_token)
        http_head_remove(call->head, "authorization");
    /* A cookie that was minted for the token counts as the token. */
    if (has_token(call))
        http_head_remove(call->head, "cookie");
    return has_token(call) ? github_refuse(call) : HOOK_PASS;
}

/* For what is about no named repository. The trial has its reason. */
static enum hook_verdict judge_other(struct hook_call *call, bool reads)
{
    struct github_trial *trial = call->state;

    if (reads && another_rule_allows(call))
        return pass_without_token(call);
    if (reads)
        buf_printf(&trial->reason, "; to read what is public, add --allow %s", call->query->name);
    return github_refuse(call);
}

static bool is_git_download(const struct hook_call *call, struct span rest)
{
    struct span query = github_query_string(call);

    if (span_is(call->head->method, "POST"))
        return span_is(rest, "git-upload-pack");
    /* A push starts with a GET, and git shows the reason for refusing that best. */
    return !span_is(rest, "info/refs") || !span_is(query, "service=git-receive-pack");
}

/* On github.com, codeload.github.com and raw.githubusercontent.com, a path starts with /OWNER/REPO. */
static enum hook_verdict judge_site(struct hook_call *call)
{
    struct span rest = span_skip(buf_span(&call->query->path->strict), 1);
    struct span owner = span_next(&rest, '/'), name = span_next(&rest, '/');
    bool is_git_host = github_is_host(call, "github.com");
    const struct github_node *batch = NULL;

    if (is_git_host)
        name = span_without_suffix(name, ".git");
    if (github_is_named(call->spec, owner, name) && !call->query->path->ambiguous) {
        if (!is_git_host)
            github_redeem_link(call->head, call->secret->placeholder);
        if (!is_git_host || span_among(rest, "info/refs git-upload-pack git-receive-pack") ||
            span_starts(rest, "info/lfs/"))
            return HOOK_PASS;
        if (!github_method_reads(call->head->method))
            return refuse(call, "there only to git and the API");
        if (span_among(span_until(rest, "/"), "archive raw releases"))
            return HOOK_PASS;
        buf_add_string(begin_reason(call), ", and there only to git and the API");
        return pass_without_token(call);
    }
    github_advise_naming(owner, name, begin_reason(call));
    if (!span_is(rest, "info/lfs/objects/batch") || !another_rule_allows(call))
        return judge_other(call, is_git_download(call, rest));

    enum hook_verdict verdict = github_read_body(call, &batch);
    if (verdict != HOOK_PASS)
        return verdict;
    return judge_other(call, span_is(github_node_string(github_node_get(batch, SPAN("operation"))), "download"));
}

static bool compares_named(const struct spec *spec, struct span ends)
{
    for (struct span end; span_cut(&ends, SPAN(".."), &end); span_eat(&ends, "."))
        if (!github_head_is_named(spec, end))
            return false;
    return github_head_is_named(spec, ends);
}

static bool has_named_head(const struct spec *spec, const struct github_route *route, const struct github_node *body)
{
    const struct github_node *fork = github_node_get(body, SPAN("head_repo"));
    struct span name = github_node_string(fork), head = github_node_string(github_node_get(body, SPAN("head")));
    struct span owner = span_has(head, ':') ? span_until(head, ":") : route->owner;

    return head.len && github_head_is_named(spec, head) &&
           (!github_node_is_given(fork) || github_is_named_in_full(spec, name) || github_is_named(spec, owner, name));
}

/* Such an id may be of an issue anywhere, which then shows the tie, and whose title can be read through it. */
static bool ties_to_an_issue(const struct github_node *body)
{
    FOR_EACH_CHILD (member, body)
        if (span_ends(member->name, "issue_id") && github_node_is_given(member))
            return true;
    return false;
}

static enum hook_verdict judge_route(struct hook_call *call, const struct github_route *route)
{
    const struct github_node *body = NULL;
    bool has_head = route->effect == GITHUB_OPENS_PULL || route->effect == GITHUB_WRITES_BASE;
    enum hook_verdict verdict;

    if (!route->is_listed)
        return refuse(call, "there to work on code, issues, pull requests, releases and runs, which this is not");
    if ((has_head || route->effect == GITHUB_WRITES_ISSUE) && (verdict = github_read_body(call, &body)) != HOOK_PASS)
        return verdict;
    if (ties_to_an_issue(body))
        return refuse(call, "the id of a parent or a duplicate may be from elsewhere; set that through GraphQL");
    if ((has_head && !has_named_head(call->spec, route, body)) ||
        (route->effect == GITHUB_COMPARES && !compares_named(call->spec, route->varying)))
        return refuse(call, "this names no branch there; for a fork's, add --github OWNER/REPO");
    github_trial_keep_route(call->state, route);
    return HOOK_PASS;
}

static enum hook_verdict judge_graphql(struct hook_call *call)
{
    struct github_trial *trial = call->state;
    enum hook_verdict verdict = github_read_graphql(call);

    if (verdict != HOOK_PASS)
        return verdict;

    bool is_within = graphql_is_within_scope(call->spec, &trial->graphql, begin_reason(call));
    return trial->tree.fault ? github_refuse_unread(call) : is_within ? HOOK_PASS : github_refuse(call);
}

static enum hook_verdict judge_api(struct hook_call *call)
{
    struct github_route route = github_route_find(call->head->method, call->query->path);
    struct span path = buf_span(&call->query->path->strict);
    bool reads = github_method_reads(call->head->method);

    if (span_is(path, GITHUB_GRAPHQL_PATH) && span_is(call->head->method, "POST"))
        return judge_graphql(call);
    if (route.number.len ? github_seen_get(GITHUB_NUMBER_IS_INSIDE, route.number) != NULL
                         : github_is_named(call->spec, route.owner, route.name))
        return judge_route(call, &route);
    if (reads && span_among(path, ACCOUNT_PATHS))
        return HOOK_PASS;
    if (reads && span_among(path, SEARCH_PATHS)) {
        /* A body could hold a second search. */
        if (!call->has_body && github_search_url_is_confined(call->spec, github_query_string(call)))
            return HOOK_PASS;
        buf_add_string(begin_reason(call), ", so " GITHUB_SEARCH_RULE);
    } else if (route.number.len) {
        buf_add_string(begin_reason(call), ", and no reply has given that number for it; use /repos/OWNER/REPO");
    } else {
        github_advise_naming(route.owner, route.name, begin_reason(call));
    }
    return judge_other(call, reads);
}

static enum hook_verdict judge(struct hook_call *call)
{
    /* Another secret that is bound here has its own rules. */
    if (call->bound->count > 1 && !has_token(call))
        return HOOK_PASS;

    struct github_trial *trial = github_trial_of(call);
    if (!trial)
        return HOOK_PASS;
    trial->generation = github_seen_follow(call->spec);

    enum hook_verdict verdict = github_is_api(call) ? judge_api(call) : judge_site(call);
    trial->has_token = has_token(call);
    return verdict;
}

/* Links to further pages, and redirects after a rename, give the repository by its number. */
static void learn_number_from_head(const struct github_trial *trial, const struct http_head *head)
{
    bool has_moved = head->status == 301 || head->status == 307;
    struct span url = http_head_get(head, has_moved ? "location" : "link"), rest = buf_span(&trial->rest);

    /* Only the start of the field is surely GitHub's own: a link repeats the guest's query. */
    if (!has_moved && !(head->status == 200 && span_eat(&url, "<")))
        return;
    /* An issue that was transferred redirects to another repository. */
    if (!span_eat(&url, NUMBERED_URL) || (has_moved && span_starts(rest, "issues/")))
        return;
    url = span_until(url, "?>");

    struct span number = span_next(&url, '/');
    if (!has_moved || span_equal(url, rest))
        github_seen_add(GITHUB_NUMBER_IS_INSIDE, number, SPAN(""));
}

static void learn_item(void *context, const struct github_rest_item *item)
{
    const struct github_trial *trial = context;

    github_seen_add(GITHUB_NODE_IS_INSIDE, item->node_id, SPAN(""));
    if (trial->reply == GITHUB_REPLY_REPOSITORY)
        github_seen_add(GITHUB_NUMBER_IS_INSIDE, item->id, SPAN(""));
}

static void learn_object(const struct graphql_object *object)
{
    if (object->field->is_inside)
        github_seen_add(GITHUB_NODE_IS_INSIDE, object->id, SPAN(""));
}

static enum hook_verdict learn(struct hook_call *call)
{
    struct github_trial *trial = call->state;

    if (trial->generation != github_seen_follow(call->spec))
        return HOOK_PASS;
    /* The client would report a wrong password, and git would erase it. */
    if (trial->lacks_token && call->head->status == 401)
        return hook_refuse(call, 403, buf_string(&trial->reason));
    if (buf_len(&trial->repository))
        learn_number_from_head(trial, call->head);
    if ((trial->reply == GITHUB_REPLY_OTHER && !trial->graphql.selection) || !github_reply_is_json(call->head))
        return HOOK_PASS;
    return github_read_reply(call, learn_object, learn_item);
}

/* GraphQL's replies have no tokens, as the fields for those are refused. */
static enum hook_verdict withhold_tokens(struct hook_call *call)
{
    const struct github_trial *trial = call->state;
    AUTO_BUF struct buf clean = { 0 };

    github_withhold_in_redirect(call->head, call->secret->placeholder);
    if (!call->has_body || !github_is_api(call) || trial->graphql.selection)
        return HOOK_PASS;
    /* This wraps the JSON, and has the head in its body. */
    if (span_contains_nocase(http_head_get(call->head, "content-type"), "javascript"))
        return hook_refuse(call, 502, "it is JSONP, which may hide a token; ask without a callback");
    if (!github_reply_may_have_tokens(call->head, buf_span(&trial->rest)))
        return HOOK_PASS;
    if (!call->body)
        return HOOK_NEEDS_BODY;
    if (buf_len(call->body) && !github_withhold_in_json(buf_span(call->body), call->secret->placeholder, &clean))
        return hook_refuse(call, 502, "it may have a token, and is not whole, uncompressed JSON");
    call->head->scratch.failed |= clean.failed;
    buf_clear(call->body);
    buf_add(call->body, buf_span(&clean));
    return HOOK_PASS;
}

static enum hook_verdict take_reply(struct hook_call *call)
{
    const struct github_trial *trial = call->state;
    enum hook_verdict verdict = trial && trial->has_token ? withhold_tokens(call) : HOOK_PASS;

    return trial && verdict == HOOK_PASS ? learn(call) : verdict;
}

const struct credential_hooks github_hooks = {
    .serves = serves, .request = judge, .reply = take_reply, .free_state = github_trial_free
};
