/* The routes of GitHub's REST API that keep within one repository, and what each does to refs. */
#pragma once

#include "policy/url_path.h"

#define GITHUB_API_HOST "api.github.com"
#define GITHUB_GRAPHQL_PATH "/graphql"

enum github_effect {
    GITHUB_MOVES_NO_REF,
    GITHUB_OPENS_PULL,      /* moves none, but reads the body's "head" */
    GITHUB_WRITES_ISSUE,    /* moves none, but the body may tie it to another by an id */
    GITHUB_COMPARES,        /* moves none, but reads the two ends that `varying` names */
    GITHUB_CREATES_REF,     /* the body's "ref" */
    GITHUB_CHANGES_REF,     /* refs/ and `varying` */
    GITHUB_WRITES_BRANCH,   /* the body's "branch" */
    GITHUB_WRITES_BASE,     /* the body's "base" */
    GITHUB_RENAMES_BRANCH,  /* from `varying` to the body's "new_name" */
    GITHUB_MERGES_PULL,     /* this and the next two have the number in `varying` */
    GITHUB_UPDATES_PULL,    /* moves its head */
    GITHUB_EDITS_PULL,      /* may give it another base */
    GITHUB_CREATES_RELEASE, /* and with it the body's "tag_name" */
    GITHUB_EDITS_RELEASE,   /* `varying` is the number. Publishing a draft makes its tag */
};

/* What a successful reply holds, alone or in an array. Each of these belongs to the repository. */
enum github_reply {
    GITHUB_REPLY_OTHER,
    GITHUB_REPLY_REPOSITORY,
    GITHUB_REPLY_PULLS,
    GITHUB_REPLY_RELEASES,
    GITHUB_REPLY_REFS,
    GITHUB_REPLY_NODES,
};

/* The spans borrow from the path. */
struct github_route {
    struct span repository; /* "/repos/OWNER/REPO" or "/repositories/NUMBER"; empty if the path has neither */
    struct span owner, name, number;
    struct span rest; /* what follows, without the slashes at its ends */

    bool is_listed; /* the members below are set only then */
    enum github_effect effect;
    enum github_reply reply;
    struct span varying; /* the last part of the path that the route leaves open, decoded */
};

/* A route is listed only if it is the same in both readings of the path. */
struct github_route github_route_find(struct span method, const struct url_path *path);
bool github_method_reads(struct span method);
