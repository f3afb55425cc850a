/*
 * The stage that holds GitHub's API to --git-push, whatever token a request has. The API moves refs in many ways, and
 * some name the ref only by an id, which seen.h then has to know.
 */
#include "base/encoding.h"
#include "base/json_scan.h"
#include "credential/git_push/patterns.h"
#include "credential/github/seen.h"
#include "credential/github/trial.h"

#define TAG_PREFIX "refs/tags/"
/* A route or a mutation with one of these words is refused, unless it is known what it does. */
#define ROUTE_WORDS "branches contents git import merge-upstream merges pulls releases stacks"
#define MUTATION_WORDS "branch branches commit commits enqueue merge ref refs revert stack stacks tag tags"

#define READ_PULL \
    "this pull request's branches are not known now; read it, with its id, baseRefName and headRefName, first"

/* The may_ functions give the trial its reason if they return false. */

static bool refuse(struct hook_call *call, const char *why)
{
    struct github_trial *trial = call->state;

    git_push_state_rule(call->spec, &trial->reason);
    buf_printf(&trial->reason, ", and %s", why);
    return false;
}

static bool may_change(struct hook_call *call, struct span ref, enum ref_change change)
{
    struct github_trial *trial = call->state;

    if (git_push_allows(call->spec, ref, change))
        return true;
    git_push_explain(call->spec, ref, change, &trial->reason);
    return false;
}

/* For a branch or a tag that is given by its short name, or by its full one. */
static bool may_change_under(struct hook_call *call, const char *prefix, struct span name, enum ref_change change)
{
    AUTO_BUF struct buf ref = { 0 };

    if (span_starts(name, prefix))
        name = span_skip(name, strlen(prefix));
    /* git would look for heads/main in refs/ too. */
    if (name.len == 0 || span_among(span_until(name, "/"), "HEAD heads refs tags"))
        return refuse(call, "this does not name its branch or tag plainly");
    buf_add_string(&ref, prefix);
    buf_add(&ref, span_head(name, GIT_REF_MAX_BYTES));
    return may_change(call, ref.failed ? SPAN("") : buf_span(&ref), change);
}

static bool may_write_branch(struct hook_call *call, const struct github_node *name)
{
    return may_change_under(call, GIT_BRANCH_PREFIX, github_node_string(name), REF_WRITE);
}

/* The fact is a ref's full name. */
static bool may_change_seen(struct hook_call *call, enum github_fact fact, struct span subject, enum ref_change change)
{
    const char *ref = github_seen_get(fact, subject);

    if (ref)
        return may_change(call, span_of(ref), change);
    return refuse(call, fact == GITHUB_NAME_OF_REF      ? "this ref is not known; read its id, prefix and name first"
                        : fact == GITHUB_TAG_OF_RELEASE ? "this release's tag is not known; read the release first"
                                                        : READ_PULL);
}

/* Else the base could change between the reply that told of it and the merge. */
static bool may_retarget(struct hook_call *call, const struct github_node *base)
{
    return !github_node_is_given(base) || may_write_branch(call, base);
}

static bool has_mutation_word(struct span name)
{
    for (size_t start = 0, end = 1; start < name.len; end++) {
        if (end < name.len && ascii_lower(name.data[end]) == name.data[end])
            continue;
        if (span_among_nocase(span_make(name.data + start, end - start), MUTATION_WORDS))
            return true;
        start = end;
    }
    return false;
}

static bool may_update_refs(struct hook_call *call, struct graphql_request *request, const struct github_node *updates)
{
    GRAPHQL_FOR_EACH_ITEM (item, updates) {
        const struct github_node *update = graphql_resolve(request, item);
        struct span after = github_node_string(graphql_get(request, update, "afterOid"));

        span_eat_all(&after, "0");
        if (!may_change(call, github_node_string(graphql_get(request, update, "name")),
                        span_is_word(after, "") ? REF_WRITE : REF_DELETE))
            return false;
    }
    return true;
}

static bool may_commit(struct hook_call *call, struct graphql_request *request, const struct github_node *branch)
{
    const struct github_node *id = graphql_get(request, branch, "id"),
                             *name = graphql_get(request, branch, "branchName");

    if (id && !may_change_seen(call, GITHUB_NAME_OF_REF, github_node_string(id), REF_WRITE))
        return false;
    return (id && !name) || may_write_branch(call, name);
}

static bool may_mutate(struct hook_call *call, struct graphql_request *request, const struct github_node *field)
{
    const struct github_node *input = graphql_get(request, field->arguments, "input");
    struct span pull = github_node_string(graphql_get(request, input, "pullRequestId")), name = field->text;

    if (span_is(name, "createRef"))
        return may_change(call, github_node_string(graphql_get(request, input, "name")), REF_WRITE);
    if (span_among(name, "updateRef deleteRef"))
        return may_change_seen(call, GITHUB_NAME_OF_REF, github_node_string(graphql_get(request, input, "refId")),
                               span_is(name, "deleteRef") ? REF_DELETE : REF_WRITE);
    if (span_is(name, "updateRefs"))
        return may_update_refs(call, request, graphql_get(request, input, "refUpdates"));
    if (span_is(name, "createCommitOnBranch"))
        return may_commit(call, request, graphql_get(request, input, "branch"));
    if (span_is(name, "createLinkedBranch"))
        return may_write_branch(call, graphql_get(request, input, "name"));
    if (span_is(name, "mergeBranch"))
        return may_write_branch(call, graphql_get(request, input, "base"));
    if (span_is(name, "mergePullRequest"))
        return may_change_seen(call, GITHUB_BASE_OF_PULL, pull, REF_WRITE);
    if (span_is(name, "updatePullRequestBranch"))
        return may_change_seen(call, GITHUB_HEAD_OF_PULL, pull, REF_WRITE);
    if (span_is(name, "updatePullRequest"))
        return may_retarget(call, graphql_get(request, input, "baseRefName"));
    if (span_among(name, "enablePullRequestAutoMerge enqueuePullRequest"))
        return refuse(call, "this would merge later, into whichever branch is the base by then");
    return span_is(name, "disablePullRequestAutoMerge") || !has_mutation_word(name) ||
           refuse(call, "it cannot be told which ref this mutation would change");
}

static enum hook_verdict judge_graphql(struct hook_call *call)
{
    struct github_trial *trial = call->state;
    enum hook_verdict verdict = github_read_graphql(call);
    bool is_allowed = true;

    if (verdict != HOOK_PASS || !trial->graphql.is_mutation)
        return verdict;
    FOR_EACH_CHILD (field, trial->graphql.selection)
        is_allowed = is_allowed && may_mutate(call, &trial->graphql, field);
    return trial->tree.fault ? github_refuse_unread(call) : is_allowed ? HOOK_PASS : github_refuse(call);
}

/* The name under which seen.h has a pull request or a release of REST's. */
static struct span name_subject(struct buf *out, const struct github_trial *trial, struct span number)
{
    buf_printf(out, "%s/%.*s", buf_string(&trial->repository), SPAN_ARG(number));
    return out->failed || trial->repository.failed || number.len == 0 ? SPAN("") : buf_span(out);
}

static bool may_release(struct hook_call *call, struct span subject, const struct github_node *body, bool is_new)
{
    const struct github_node *tag = github_node_get(body, SPAN("tag_name"));

    if (is_new || github_node_is_given(tag))
        return may_change_under(call, TAG_PREFIX, github_node_string(tag), REF_WRITE);
    return !github_node_get(body, SPAN("draft")) || may_change_seen(call, GITHUB_TAG_OF_RELEASE, subject, REF_WRITE);
}

/* The route has the path's loose reading, which drops what follows a ";" and decodes more than once. */
static bool is_plain_path(struct hook_call *call)
{
    AUTO_BUF struct buf decoded = { 0 };

    percent_decode(&decoded, buf_span(&call->query->path->strict));
    return span_equal(buf_span(&decoded), buf_span(&call->query->path->loose)) ||
           refuse(call, "the ref in this path can be read in two ways");
}

static bool may_have_effect(struct hook_call *call, const struct github_route *route, const struct github_node *body)
{
    AUTO_BUF struct buf text = { 0 };

    switch (route->effect) {
    case GITHUB_CREATES_REF:
        return may_change(call, github_node_string(github_node_get(body, SPAN("ref"))), REF_WRITE);
    case GITHUB_CHANGES_REF:
        buf_printf(&text, "refs/%.*s", SPAN_ARG(route->varying));
        return is_plain_path(call) &&
               may_change(call, buf_span(&text), span_is(call->head->method, "DELETE") ? REF_DELETE : REF_WRITE);
    case GITHUB_WRITES_BRANCH:
        return may_write_branch(call, github_node_get(body, SPAN("branch")));
    case GITHUB_WRITES_BASE:
        return may_write_branch(call, github_node_get(body, SPAN("base")));
    case GITHUB_RENAMES_BRANCH:
        return is_plain_path(call) && may_change_under(call, GIT_BRANCH_PREFIX, route->varying, REF_DELETE) &&
               may_write_branch(call, github_node_get(body, SPAN("new_name")));
    case GITHUB_MERGES_PULL:
        return may_change_seen(call, GITHUB_BASE_OF_PULL, name_subject(&text, call->state, route->varying), REF_WRITE);
    case GITHUB_UPDATES_PULL:
        return may_change_seen(call, GITHUB_HEAD_OF_PULL, name_subject(&text, call->state, route->varying), REF_WRITE);
    case GITHUB_EDITS_PULL:
        return may_retarget(call, github_node_get(body, SPAN("base")));
    case GITHUB_CREATES_RELEASE:
    case GITHUB_EDITS_RELEASE:
        return may_release(call, name_subject(&text, call->state, route->varying), body,
                           route->effect == GITHUB_CREATES_RELEASE);
    case GITHUB_MOVES_NO_REF:
    case GITHUB_OPENS_PULL:
    case GITHUB_WRITES_ISSUE:
    case GITHUB_COMPARES:
        break;
    }
    return true;
}

/* For a write that is no listed route. A server may ignore case, an ending such as ".json", or a version before it. */
static bool may_move_a_ref(struct span path)
{
    struct span rest = span_skip(path, 1), top = span_until(span_next(&rest, '/'), ".");

    if (!span_among_nocase(top, "repos repositories"))
        return span_among_nocase(top, "api graphql v3 v4");
    span_next(&rest, '/');
    if (span_is_nocase(top, "repos"))
        span_next(&rest, '/');

    struct span word = span_until(span_next(&rest, '/'), ".");
    if (span_is_nocase(word, "pulls") && span_ends(rest, "/dismissals"))
        return false;
    /* A fix from code scanning is committed at .../autofix/commits. */
    return word.len == 0 || span_among_nocase(word, ROUTE_WORDS) || span_contains_nocase(rest, "/commits");
}

/* Without a rule for methods or paths, the gateway neither looks for these nor normalises the path. */
static bool may_be_overridden(const struct hook_call *call)
{
    struct span target = span_until(call->head->target, "?");

    FOR_EACH (const struct http_field, field, call->head->fields, call->head->field_count)
        if (span_is_nocase(span_head(field->name, 1), "x") &&
            (span_contains_nocase(field->name, "method") || span_contains_nocase(field->name, "url")))
            return true;
    FOR_EACH_PART (segment, target, '/')
        if (span_among_nocase(segment, ". .. %2e .%2e %2e. %2e%2e"))
            return true;
    return call->query->path->ambiguous;
}

static enum hook_verdict judge(struct hook_call *call)
{
    struct github_trial *trial = github_is_host(call, GITHUB_API_HOST) ? github_trial_of(call) : NULL;
    const struct url_path *path = call->query->path;
    bool reads = github_method_reads(call->head->method);
    const struct github_node *body = NULL;

    if (!trial || span_is(call->head->method, "OPTIONS"))
        return HOOK_PASS;
    if (may_be_overridden(call)) {
        refuse(call, "this request's method or path can be read in two ways");
        return github_refuse(call);
    }
    if (span_is(buf_span(&path->strict), GITHUB_GRAPHQL_PATH) &&
        (!reads || call->has_body || github_query_string(call).len))
        return judge_graphql(call);

    struct github_route route = github_route_find(call->head->method, path);
    if (!route.is_listed && !reads &&
        (may_move_a_ref(buf_span(&path->strict)) || may_move_a_ref(buf_span(&path->loose)))) {
        refuse(call, "it cannot be told which ref this request would change");
        return github_refuse(call);
    }
    /* Also where the path says all: a body that went unread might be a form that overrides the method. */
    if (!reads && route.effect != GITHUB_MOVES_NO_REF) {
        enum hook_verdict verdict = github_read_body(call, &body);

        if (verdict != HOOK_PASS)
            return verdict;
    }
    if (route.is_listed)
        github_trial_keep_route(trial, &route);
    return may_have_effect(call, &route, body) ? HOOK_PASS : github_refuse(call);
}

static void learn_ref(enum github_fact fact, struct span subject, struct span prefix, struct span name)
{
    AUTO_BUF struct buf ref = { 0 };

    json_unescape(&ref, prefix);
    json_unescape(&ref, name);
    if (prefix.len && name.len)
        github_seen_add(fact, subject, ref.failed ? SPAN("") : buf_span(&ref));
}

static void learn_pull(struct span subject, struct span base, struct span head)
{
    learn_ref(GITHUB_BASE_OF_PULL, subject, SPAN(GIT_BRANCH_PREFIX), base);
    learn_ref(GITHUB_HEAD_OF_PULL, subject, SPAN(GIT_BRANCH_PREFIX), head);
}

static void learn_object(const struct graphql_object *object)
{
    learn_pull(object->id, object->base_ref_name, object->head_ref_name);
    learn_ref(GITHUB_NAME_OF_REF, object->id, object->prefix, object->name);
}

static void learn_item(void *context, const struct github_rest_item *item)
{
    const struct github_trial *trial = context;
    AUTO_BUF struct buf subject = { 0 };

    if (trial->reply == GITHUB_REPLY_PULLS) {
        learn_pull(item->node_id, item->base, item->head);
        learn_pull(name_subject(&subject, trial, item->number), item->base, item->head);
    } else if (trial->reply == GITHUB_REPLY_RELEASES) {
        learn_ref(GITHUB_TAG_OF_RELEASE, name_subject(&subject, trial, item->id), SPAN(TAG_PREFIX), item->tag_name);
    } else if (span_starts(item->ref, "refs")) {
        learn_ref(GITHUB_NAME_OF_REF, item->node_id, SPAN("refs"), span_skip(item->ref, strlen("refs")));
    }
}

static enum hook_verdict learn(struct hook_call *call)
{
    struct github_trial *trial = call->state;

    if (!trial || !github_reply_is_json(call->head) ||
        (!trial->graphql.selection && trial->reply != GITHUB_REPLY_PULLS && trial->reply != GITHUB_REPLY_RELEASES &&
         trial->reply != GITHUB_REPLY_REFS))
        return HOOK_PASS;
    return github_read_reply(call, learn_object, learn_item);
}

const struct credential_hooks github_branches_hooks = {
    .guards = git_push_is_limited, .request = judge, .reply = learn, .free_state = github_trial_free
};
