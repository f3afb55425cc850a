/* What the two stages for GitHub share: their state in an exchange, reading a body, and refusing as GitHub would. */
#pragma once

#include "credential/github/graphql_reply.h"
#include "credential/github/graphql_request.h"
#include "credential/github/rest_reply.h"
#include "credential/github/routes.h"
#include "credential/hook.h"

struct github_trial {
    struct buf reason;
    struct github_tree tree;

    /* For the reply, when the path is gone. */
    struct buf repository, rest; /* as in the route, and empty unless it is listed */
    enum github_reply reply;
    struct graphql_request graphql; /* with no `selection` for any other request */
    unsigned generation;            /* of seen.h */
    bool has_token;                 /* the request went with it */
    bool lacks_token;               /* the token was kept from the request, and `reason` says why */
};

/* Makes the call's state, or returns the one that it has. Without memory: NULL, and the request will be refused. */
struct github_trial *github_trial_of(struct hook_call *call);
void github_trial_free(void *state);
void github_trial_keep_route(struct github_trial *trial, const struct github_route *route);

bool github_is_host(const struct hook_call *call, const char *name);
/* REST has a second host, for uploads. */
bool github_is_api(const struct hook_call *call);
/* Without the "?". */
struct span github_query_string(const struct hook_call *call);

/*
 * Gives the request's body, once it is there, and sees to it that the server can read nothing else in its place. An
 * empty one is an empty object. `*out` is set only with HOOK_PASS.
 */
enum hook_verdict github_read_body(struct hook_call *call, const struct github_node **out);
/* Does github_read_body() for a request to GraphQL, and fills the trial's `graphql`. */
enum hook_verdict github_read_graphql(struct hook_call *call);
/* Shows the reply's body, once it is there, to the visitor for its API. That of REST gets the trial as its context. */
enum hook_verdict github_read_reply(struct hook_call *call, void (*visit_object)(const struct graphql_object *object),
                                    github_rest_visitor *visit_item);

/* Refuses with the trial's `reason`, in the form that git, REST or GraphQL has for errors. */
enum hook_verdict github_refuse(struct hook_call *call);
/* The same for the fault of the trial's `tree`. */
enum hook_verdict github_refuse_unread(struct hook_call *call);
