/* Whether a GraphQL request keeps within the repositories of --github. */
#pragma once

#include "credential/github/graphql_request.h"
#include "spec/spec.h"

/*
 * Sets `is_inside` in the request's fields. For a refusal, goes on with the sentence in `reason` that states the rule.
 * The result counts only if the request's tree has no fault afterwards.
 */
bool graphql_is_within_scope(const struct spec *spec, struct graphql_request *request, struct buf *reason);
