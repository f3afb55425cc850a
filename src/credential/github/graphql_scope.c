/*
 * GitHub's schema is one graph, in which nearly every type leads to every repository. So a request is walked through a
 * few places, along listed fields only. The lists go by names, whatever the type. The tests walk them over the
 * published schema, and show which types each place then holds.
 */
#include "credential/github/graphql_scope.h"

#include "credential/github/repositories.h"
#include "credential/github/search.h"
#include "credential/github/seen.h"

enum graphql_place {
    AT_NO_PLACE,
    AT_QUERY,
    AT_PAYLOAD, /* what a mutation returns */
    AT_INSIDE,  /* of a named repository. Only an id from here is remembered */
    AT_EVENT,   /* in a timeline, where the same names lead to other repositories */
    AT_END,     /* has plain values, and leads nowhere */
    AT_ACCOUNT, /* a user, a team, an organisation or an app */
    AT_LINK,    /* may be anywhere, and the guest can make one by mentioning it */
    AT_KIN,     /* may be anywhere, but someone else tied it to the repository: a fork's parent, a sub-issue */
    AT_SCHEMA,
};

#define ACCOUNT_FIELDS \
    "actor app assignableUsers assignedActors assignee assignees author authors collaborators committer creator " \
    "editor enabledBy headRepositoryOwner mentionableUsers mergedBy owner participants reactors requestedReviewer " \
    "resolvedBy reviewer stargazers suggestedActors tagger user users watchers"
#define LINK_VALUES "databaseId id isFork isPrivate name nameWithOwner number resourcePath state url"

/* The fields that have a selection of their own. Those of a connection are in follow(). */
static const struct {
    enum graphql_place from, to;
    const char *fields;
} ways[] = {
    { AT_QUERY, AT_ACCOUNT, "organization repositoryOwner user viewer" },
    { AT_QUERY, AT_END, "rateLimit" },
    { AT_QUERY, AT_SCHEMA, "__schema __type" },

    { AT_PAYLOAD, AT_INSIDE,
      "assignable blockingIssue comment commentEdge commit discussion issue label labelable lockedRecord mergeCommit "
      "mergeQueueEntry pullRequest pullRequestReview pullRequestReviewComment reaction reactionGroups ref "
      "revertPullRequest reviewEdge subIssue thread unlockedRecord" },
    { AT_PAYLOAD, AT_ACCOUNT, "actor" },
    { AT_PAYLOAD, AT_LINK, "linkedBranch subject" },
    { AT_PAYLOAD, AT_END, "minimizedComment unminimizedComment" },

    { AT_INSIDE, AT_INSIDE,
      /* Code. */
      "baseRef blame commit commits defaultBranchRef entries file history latestRelease mergeCommit object "
      "originalCommit parents potentialMergeCommit ranges ref refs release releaseAssets releases tag tagCommit target "
      "tree "
      /* Issues, pull requests and discussions. */
      "answer autoMergeRequest category comments discussion discussionCategories discussionCategory discussions files "
      "issue issueOrPullRequest issues label labels latestOpinionatedReviews latestReviews mergeQueue mergeQueueEntry "
      "milestone milestones pinnedIssues pullRequest pullRequestReview pullRequests reactionGroups reactions replies "
      "replyTo repositoryTopics reviewRequests reviewThreads reviews suggestedReviewerActors suggestedReviewers "
      "viewerLatestReview "
      /* Checks. */
      "annotations checkRuns checkSuite checkSuites context contexts status statusCheckRollup workflowRun" },
    { AT_INSIDE, AT_END,
      "branchProtectionRule checkRunCountsByState codeOfConduct compare contactLinks fundingLinks "
      "issueDependenciesSummary issueTemplates issueType issueTypes languages licenseInfo primaryLanguage "
      "pullRequestTemplates refUpdateRule signature stack stackEntry statusContextCountsByState steps "
      "subIssuesSummary submodule submodules topic workflow" },
    { AT_INSIDE, AT_ACCOUNT, ACCOUNT_FIELDS },
    { AT_INSIDE, AT_EVENT, "timelineItems" },
    { AT_INSIDE, AT_LINK,
      "associatedPullRequests baseRepository closedByPullRequestsReferences closingIssuesReferences duplicateOf "
      "headRef headRepository linkedBranches repository" },
    { AT_INSIDE, AT_KIN, "blockedBy blocking parent projectCards projectItems subIssues templateRepository" },

    { AT_EVENT, AT_ACCOUNT, ACCOUNT_FIELDS },
    { AT_EVENT, AT_END, "label" },
    { AT_EVENT, AT_LINK, "closer commit source subject" },

    { AT_ACCOUNT, AT_ACCOUNT, "organization team user" },
    { AT_LINK, AT_LINK, "ref repository" },
    { AT_LINK, AT_ACCOUNT, "owner" },
    { AT_KIN, AT_KIN, "column fieldValueByName project" },
    { AT_KIN, AT_LINK, "defaultBranchRef repository" },
    { AT_KIN, AT_ACCOUNT, "owner" },
};

/* The fields with a plain value. A place that has no row has all of its own, but for WITHHELD_VALUES. */
static const char *const values[AT_SCHEMA + 1] = {
    [AT_QUERY] = "",
    [AT_ACCOUNT] = "avatarUrl combinedSlug databaseId date displayName email id login name resourcePath slug url",
    [AT_LINK] = LINK_VALUES,
    [AT_KIN] = LINK_VALUES " description hasIssuesEnabled hasWikiEnabled optionId sshUrl title viewerPermission",
};
/* The links to archives have tokens too. */
#define WITHHELD_VALUES "tarballUrl tempCloneToken viewerDefaultCommitEmail viewerPossibleCommitEmails zipballUrl"

static const char mutations[] =
    "addAssigneesToAssignable addBlockedBy addComment addDiscussionComment addLabelsToLabelable addPullRequestReview "
    "addPullRequestReviewComment addPullRequestReviewThread addPullRequestReviewThreadReply addReaction addSubIssue "
    "clearLabelsFromLabelable closeDiscussion closeIssue closePullRequest convertPullRequestToDraft "
    "createCommitOnBranch createDiscussion createIssue createLabel createLinkedBranch createPullRequest createRef "
    "deleteDiscussionComment deleteIssueComment deleteLabel deletePullRequestReview deletePullRequestReviewComment "
    "deleteRef dequeuePullRequest disablePullRequestAutoMerge enablePullRequestAutoMerge enqueuePullRequest "
    "lockLockable markPullRequestReadyForReview mergeBranch mergePullRequest minimizeComment pinIssue "
    "removeAssigneesFromAssignable removeBlockedBy removeLabelsFromLabelable removeReaction removeSubIssue "
    "reopenDiscussion reopenIssue reopenPullRequest replaceActorsForAssignable reprioritizeSubIssue requestReviews "
    "requestReviewsByLogin resolveReviewThread revertPullRequest submitPullRequestReview unlockLockable "
    "unminimizeComment unpinIssue unresolveReviewThread updateDiscussion updateDiscussionComment updateIssue "
    "updateIssueComment updateIssueIssueType updateLabel updatePullRequest updatePullRequestBranch "
    "updatePullRequestReview updatePullRequestReviewComment updateRef updateRefs";

/* The members of their inputs, at any depth. These hold ids, which must be of a named repository: */
static const char id_inputs[] =
    "afterId assignableId beforeId blockingIssueId categoryId commentId discussionId duplicateIssueId "
    "headRepositoryId id inReplyTo issueId labelId labelIds labelableId lockableId milestoneId parentIssueId "
    "projectIds projectV2Ids pullRequestId pullRequestReviewCommentId pullRequestReviewId pullRequestReviewThreadId "
    "refId replyToId repositoryId subIssueId subjectId threadId";
/* These change nothing that they name. */
static const char plain_inputs[] =
    "actorId actorIds actorLogins additions afterOid assigneeIds assignees authorEmail base baseRefName beforeOid body "
    "botIds botLogins branch branchName classifier clientMutationId color comments commitBody commitHeadline "
    "commitMessage commitOID content contents deletions description draft event expectedHeadOid fileChanges force "
    "headline input issueTemplate issueTypeId jump labels line lockReason maintainerCanModify mergeMethod message name "
    "oid path position reason refUpdates replaceParent side startLine startSide state stateInput stateReason "
    "subjectType teamIds teamSlugs threads title union updateMethod userIds userLogins value";

struct graphql_walk {
    const struct spec *spec;
    struct graphql_request *request;
    struct buf *reason;
};

/* `name` is a GraphQL name, or on one of the lists. */
static bool refuse(const struct graphql_walk *walk, const char *before, struct span name, const char *after)
{
    buf_printf(walk->reason, ", and %s%.*s%s", before, SPAN_ARG(name), after);
    return false;
}

static bool are_known_ids(const struct graphql_walk *walk, const struct github_node *member)
{
    const struct github_node *ids = graphql_resolve(walk->request, member);

    GRAPHQL_FOR_EACH_ITEM (id, ids)
        if (!github_seen_get(GITHUB_NODE_IS_INSIDE, github_node_string(graphql_resolve(walk->request, id))))
            return refuse(walk, "no reply from there has given the id in '", member->name,
                          "'; ask for it through repository(owner:, name:) first");
    return true;
}

static bool is_allowed_input(const struct graphql_walk *walk, const struct github_node *value);

static bool is_allowed_member(const struct graphql_walk *walk, const struct github_node *member)
{
    if (span_among(member->name, id_inputs))
        return are_known_ids(walk, member);

    const struct github_node *value = graphql_resolve(walk->request, member);
    if (!value || span_among(member->name, plain_inputs))
        return is_allowed_input(walk, value);
    if (span_among(member->name, "head headRefName repositoryNameWithOwner")) {
        bool is_named = span_is(member->name, "repositoryNameWithOwner")
                            ? github_is_named_in_full(walk->spec, github_node_string(value))
                            : value->type == GITHUB_STRING && github_head_is_named(walk->spec, value->text);

        return is_named || refuse(walk, "'", member->name, "' is of another; for that, add --github OWNER/REPO");
    }
    return refuse(walk, "the input '", span_word(span_head(member->name, NAME_MAX), "_"), "' may reach beyond it");
}

static bool is_allowed_input(const struct graphql_walk *walk, const struct github_node *value)
{
    FOR_EACH_CHILD (child, value) {
        if (walk->request->tree->fault)
            return false;
        if (value->type == GITHUB_OBJECT ? !is_allowed_member(walk, child)
                                         : !is_allowed_input(walk, graphql_resolve(walk->request, child)))
            return false;
    }
    return true;
}

static struct span get_argument(const struct graphql_walk *walk, const struct github_node *field, const char *name)
{
    return github_node_string(graphql_get(walk->request, field->arguments, name));
}

static bool is_named_repository(const struct graphql_walk *walk, const struct github_node *field)
{
    struct span owner = get_argument(walk, field, "owner"), name = get_argument(walk, field, "name");

    if (github_is_named(walk->spec, owner, name))
        return true;
    github_advise_naming(owner, name, walk->reason);
    return false;
}

static bool is_confined_search(const struct graphql_walk *walk, const struct github_node *field)
{
    const struct github_node *type = graphql_get(walk->request, field->arguments, "type");

    if (!type || !span_among(type->text, "ISSUE ISSUE_ADVANCED DISCUSSION"))
        return refuse(walk, "only issues, pull requests and discussions can be searched", SPAN(""), "");
    return github_search_is_confined(walk->spec, get_argument(walk, field, "query")) ||
           refuse(walk, GITHUB_SEARCH_RULE, SPAN(""), "");
}

/* For the fields of a query whose arguments say where they lead. */
static bool leads_inside(const struct graphql_walk *walk, const struct github_node *field)
{
    if (span_is(field->text, "repository"))
        return is_named_repository(walk, field);
    if (span_is(field->text, "search"))
        return is_confined_search(walk, field);
    FOR_EACH_CHILD (argument, field->arguments)
        if (!are_known_ids(walk, argument))
            return false;
    return true;
}

static enum graphql_place follow(enum graphql_place from, struct span name)
{
    if (from == AT_SCHEMA || (from > AT_PAYLOAD && span_among(name, "edges node nodes")))
        return from;
    if (span_is(name, "pageInfo"))
        return AT_END;
    for (size_t i = 0; i < COUNT(ways); i++)
        if (ways[i].from == from && span_among(name, ways[i].fields))
            return ways[i].to;
    return AT_NO_PLACE;
}

static bool has_value(enum graphql_place place, struct span name)
{
    return span_among(name, "__typename cursor totalCount") ||
           (values[place] ? span_among(name, values[place]) : !span_among(name, WITHHELD_VALUES));
}

static bool keeps_within(const struct graphql_walk *walk, struct github_node *parent, enum graphql_place place)
{
    parent->is_inside = place == AT_INSIDE;
    FOR_EACH_CHILD (field, parent) {
        bool is_entrance = place == AT_QUERY && span_among(field->text, "node nodes repository search");
        enum graphql_place next = is_entrance ? AT_INSIDE : follow(place, field->text);

        if (field->first ? next == AT_NO_PLACE : !has_value(place, field->text)) {
            buf_printf(walk->reason, ", and the field '%.*s%s%.*s' may lead beyond it; ask without that",
                       SPAN_ARG(parent->text), parent->text.len ? "." : "", SPAN_ARG(field->text));
            return false;
        }
        if ((is_entrance && !leads_inside(walk, field)) || (field->first && !keeps_within(walk, field, next)))
            return false;
    }
    return true;
}

bool graphql_is_within_scope(const struct spec *spec, struct graphql_request *request, struct buf *reason)
{
    const struct graphql_walk walk = { spec, request, reason };

    if (!request->is_mutation)
        return keeps_within(&walk, request->selection, AT_QUERY);
    FOR_EACH_CHILD (field, request->selection) {
        if (!span_among(field->text, mutations) && !span_is(field->text, "__typename"))
            return refuse(&walk, "there to work on code, issues and pull requests, which '", field->text, "' is not");
        if (!is_allowed_input(&walk, field->arguments) || !keeps_within(&walk, field, AT_PAYLOAD))
            return false;
    }
    return true;
}
