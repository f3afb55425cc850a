/*
 * Which replies may mint a credential. A name such as "token" is in much data that must pass unchanged, so the request
 * and the reply's head decide how closely the body is read. docs/credentials/minted.md states the rule.
 */
#pragma once

#include "net/http_head.h"
#include "policy/url_path.h"

/* A body of known length up to this may be held on a mere suspicion. */
#define LIMIT_MINTED_SMALL_BODY_BYTES (64 * KIB)

/* What a request shows of itself. */
struct purpose {
    bool is_get;           /* or HEAD */
    bool is_read;          /* the same, unless it is for a token endpoint */
    bool is_about_login;   /* its path has a word such as "auth" or "token" */
    bool ends_in_login;    /* the last segment has */
    bool is_only_login;    /* every segment has, or is "api" or a version, so none is a name that the guest chose */
    bool asks_for_token;   /* beyond doubt, so a reply that cannot be read is refused */
    bool asks_registry;    /* for a bearer token */
    bool asks_aws;         /* a service or an operation that gives out keys */
    bool asks_lasting_key; /* of IAM, which shows a new key only once */
    bool names_repository; /* as GitHub's API does, with a path that ends in repos/OWNER/NAME or repositories/ID */
    bool is_signed_for_aws, has_form;
    bool has_only_aws_keys; /* the caller sets this: no secret went into it but by a signature */
};

enum reply_reading {
    REPLY_PASSED,
    REPLY_WATCHED, /* it streams, unless an outermost member of its JSON is a token */
    REPLY_HELD,
    REPLY_UNREADABLE, /* it lacks its start, or is in a format that would hide its token */
};

struct purpose purpose_of(const struct http_head *request, const struct url_path *path, const char *host);
/* Adds the host and the path, without a last slash. Adds nothing if servers differ on where the path leads. */
void purpose_add_endpoint(struct buf *out, const struct url_path *path, const char *host);
/* Whether the request's body should be read. With `has_tokens`, any small form may hold a minted one. */
bool purpose_needs_body(const struct purpose *purpose, const struct http_head *request, bool has_tokens);
void purpose_add_body(struct purpose *purpose, struct span body);

enum reply_reading purpose_choose_reading(const struct purpose *purpose, const struct http_head *reply);
