#include "credential/github/routes.h"

#define READ "GET HEAD"
/* GitHub takes POST for PATCH. */
#define EDIT "PATCH POST"

/* In a pattern, "a|b" is either word, "#" a number, "*" one segment, and "**" any number of them. */
struct listed_route {
    const char *methods, *pattern;
    enum github_reply reply;
    enum github_effect effect;
};

/*
 * The first row that matches counts. Left out on purpose are all settings, whatever grants or shows access (keys,
 * hooks, secrets, variables, invitations, runners, secret scanning), and what shows other repositories (forks,
 * timelines, sub-issues, CodeQL's variant analyses).
 */
static const struct listed_route routes[] = {
    { READ, "", GITHUB_REPLY_REPOSITORY },
    { READ, "activity|assignees|attestations|branches|codeowners|collaborators|community|contributors/**" },
    { READ, "commits|contents|languages|license|readme|stats|tags|tarball|topics|zipball/**" },
    { READ, "check-runs|check-suites|deployments|rules|rulesets|statuses/**" },
    { READ, "code-scanning/alerts|analyses|sarifs/**" },
    { READ, "dependency-graph/sbom/**" },
    { READ, "dependency-graph/compare/**", .effect = GITHUB_COMPARES },
    { READ, "environments|stargazers|subscribers" },
    { READ, "dependabot/alerts/**" },
    { READ, "compare/**", .effect = GITHUB_COMPARES },

    { READ, "actions/artifacts|cache|caches|jobs|runs|workflows/**" },
    { "POST", "actions/runs|jobs/#/cancel|force-cancel|rerun|rerun-failed-jobs" },
    { "POST", "actions/workflows/*/dispatches" },
    { "POST", "statuses/*" },

    { "POST", "issues", GITHUB_REPLY_NODES, GITHUB_WRITES_ISSUE },
    { EDIT, "issues/#", GITHUB_REPLY_NODES, GITHUB_WRITES_ISSUE },
    { READ " POST", "issues|labels|milestones", GITHUB_REPLY_NODES },
    { READ, "issues/#", GITHUB_REPLY_NODES },
    { READ " " EDIT " DELETE", "labels|milestones/**", GITHUB_REPLY_NODES },
    { READ " POST PUT DELETE", "issues/#/assignees|labels|lock|reactions/**" },
    { READ, "issues/#/events" },
    { READ, "issues/events/**" },

    { READ " POST", "issues|pulls/#/comments", GITHUB_REPLY_NODES },
    { READ, "issues|pulls/comments", GITHUB_REPLY_NODES },
    { READ " " EDIT " DELETE", "issues|pulls/comments/#", GITHUB_REPLY_NODES },
    { READ " POST DELETE", "issues|pulls/comments/#/reactions/**" },
    { "POST", "pulls/#/comments/#/replies", GITHUB_REPLY_NODES },
    { "POST", "commits/*/comments" },
    { READ " " EDIT " DELETE", "comments/**" },

    { READ, "pulls", GITHUB_REPLY_PULLS },
    { READ, "pulls/#", GITHUB_REPLY_PULLS },
    { "POST", "pulls", GITHUB_REPLY_PULLS, GITHUB_OPENS_PULL },
    { EDIT, "pulls/#", GITHUB_REPLY_PULLS, GITHUB_EDITS_PULL },
    { READ " POST", "pulls/#/reviews", GITHUB_REPLY_NODES },
    { READ " PUT DELETE", "pulls/#/reviews/#", GITHUB_REPLY_NODES },
    { "POST", "pulls/#/reviews/#/events" },
    { "POST DELETE", "pulls/#/requested_reviewers" },
    { READ, "pulls/#/commits|files|merge|requested_reviewers|reviews/**" },
    { "PUT", "pulls/#/merge", .effect = GITHUB_MERGES_PULL },
    { "PUT", "pulls/#/update-branch", .effect = GITHUB_UPDATES_PULL },

    { READ, "git/matching-refs|ref|refs/**", GITHUB_REPLY_REFS },
    { READ, "git/blobs|commits|tags|trees/**" },
    { "POST", "git/blobs|commits|tags|trees" },
    { "POST", "git/refs", GITHUB_REPLY_REFS, GITHUB_CREATES_REF },
    { EDIT " DELETE", "git/refs/**", GITHUB_REPLY_REFS, GITHUB_CHANGES_REF },
    { "PUT DELETE", "contents/**", .effect = GITHUB_WRITES_BRANCH },
    { "POST", "merge-upstream", .effect = GITHUB_WRITES_BRANCH },
    { "POST", "merges", .effect = GITHUB_WRITES_BASE },
    { "POST", "branches/**/rename", .effect = GITHUB_RENAMES_BRANCH },

    { READ, "releases", GITHUB_REPLY_RELEASES },
    { READ " DELETE", "releases/#|latest", GITHUB_REPLY_RELEASES },
    { READ, "releases/tags/**", GITHUB_REPLY_RELEASES },
    { "POST", "releases", GITHUB_REPLY_RELEASES, GITHUB_CREATES_RELEASE },
    { EDIT, "releases/#", GITHUB_REPLY_RELEASES, GITHUB_EDITS_RELEASE },
    { "POST", "releases/generate-notes" },
    { READ " POST", "releases/#/assets|reactions" },
    { READ " " EDIT " DELETE", "releases/assets/#" },
};

static bool is_number(struct span text)
{
    return span_to_number(text, INT64_MAX, &(uint64_t){ 0 });
}

static bool segment_matches(struct span choices, struct span segment, struct span *varying)
{
    FOR_EACH_PART (choice, choices, '|') {
        if (span_is(choice, "#") ? is_number(segment) : span_is(choice, "*") && segment.len) {
            *varying = segment;
            return true;
        }
        if (span_equal(choice, segment))
            return true;
    }
    return false;
}

static bool pattern_matches(struct span pattern, struct span path, struct span *varying)
{
    while (pattern.len) {
        struct span choices = span_next(&pattern, '/');

        if (span_is(choices, "**")) {
            /* At most one word follows. */
            bool ends_well = pattern.len == 0 || span_equal(span_take_last(&path, '/'), pattern);

            *varying = path;
            return ends_well;
        }
        if (!segment_matches(choices, span_next(&path, '/'), varying))
            return false;
    }
    return path.len == 0;
}

static const struct listed_route *read_path(struct span method, struct span path, struct github_route *out)
{
    struct span rest = span_skip(path, 1), top = span_next(&rest, '/');

    *out = (struct github_route){ 0 };
    if (span_is(top, "repos")) {
        out->owner = span_next(&rest, '/');
        out->name = span_next(&rest, '/');
    } else if (span_is(top, "repositories")) {
        out->number = span_next(&rest, '/');
    }
    if (out->name.len == 0 && out->number.len == 0)
        return NULL;
    out->repository = span_without_suffix(span_head(path, path.len - rest.len), "/");
    out->rest = span_without_suffix(rest, "/");
    for (size_t i = 0; i < COUNT(routes); i++)
        if (span_among(method, routes[i].methods) &&
            pattern_matches(span_of(routes[i].pattern), out->rest, &out->varying))
            return &routes[i];
    return NULL;
}

struct github_route github_route_find(struct span method, const struct url_path *path)
{
    struct github_route strict, loose;
    const struct listed_route *listed = read_path(method, buf_span(&path->strict), &strict);

    if (read_path(method, buf_span(&path->loose), &loose) != listed || !listed || path->ambiguous ||
        !span_equal(strict.repository, loose.repository))
        return strict;
    loose.is_listed = true;
    loose.effect = listed->effect;
    loose.reply = listed->reply;
    return loose;
}

bool github_method_reads(struct span method)
{
    return span_among(method, READ);
}
