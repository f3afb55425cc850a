/*
 * The messages of a refresh (RFC 6749, section 6). No I/O.
 *
 * The guest's request is never passed on, since a scope or another field of its choosing would change the host's login.
 * Nor is the server's reply, which may have tokens that the file has no place for.
 */
#pragma once

#include "credential/login/tokens.h"
#include "net/http_head.h"

#define OAUTH_REQUEST_MAX_BYTES (64 * KIB)
#define OAUTH_USUAL_LIFETIME_SECONDS 3600

/* Adds the first member or parameter of that name in a JSON object or a form, if it is a string or a number. */
void oauth_get(struct span body, const char *name, struct buf *out);

/* All that is taken from a guest's refresh. A zeroed one is empty. */
struct oauth_wish {
    struct buf authority, path, user_agent;
    struct buf client_id, client_secret;
    bool is_json, uses_basic;
};

void oauth_wish_free(struct oauth_wish *wish);
/* Returns 1 for a refresh of this login, 0 for another request, -EINVAL for another use of its token, or -ENOMEM. */
int oauth_read_wish(const struct spec_secret *secret, const struct http_head *head, struct span path, struct span body,
                    struct oauth_wish *out);
/* Whether the login may be refreshed there. Otherwise adds where it may be. `host` is canonical. */
bool oauth_is_endpoint(const struct spec *spec, const struct spec_secret *secret, const struct login_file *file,
                       const char *host, const struct oauth_wish *wish, struct buf *where);
/* Adds a whole request in HTTP/1.1. */
void oauth_write_request(const struct login_file *file, const char *host, const struct oauth_wish *wish,
                         struct buf *out);

/* A zeroed reply is empty. */
struct oauth_reply {
    struct buf tokens[TOKEN_COUNT], scope;
    uint32_t lifetime_seconds, refresh_lifetime_seconds;
};

void oauth_reply_free(struct oauth_reply *reply);
/* Returns whether the body has a token. */
bool oauth_read_reply(struct span body, uint64_t wall_ms, struct oauth_reply *out);
/* Adds the server's error code and description, and nothing else of its reply. */
void oauth_write_error(struct span body, struct buf *out);

/* How long the file's access token lasts yet: 0 if it has expired or there is none, and a guess if nothing tells. */
uint32_t oauth_seconds_left(const struct login_file *file, uint64_t wall_ms);
/* Adds the guest's answer, with the placeholders of the file's tokens, or `access` unless that is empty. */
void oauth_write_answer(const struct spec_secret *secret, const struct login_file *file,
                        const struct oauth_reply *reply, struct span access, uint64_t wall_ms, struct buf *out);
