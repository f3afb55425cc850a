/*
 * What a tool's JSON login file holds, and where. No I/O.
 *
 * The login is the outermost object that has an access token or a refresh token. Any other credential in the file, such
 * as an API key or the tokens of an MCP server, is for some other host: it is kept from the guest, and never sent.
 */
#pragma once

#include "proto/login_messages.h"

#include "base/error.h"

enum login_role {
    /* The first roles are those of enum login_token. */
    HOLDS_CLIENT_SECRET = TOKEN_COUNT,
    HOLDS_OTHER_SECRET,
    HOLDS_MAYBE_SECRET, /* random text under a name that says nothing */
    HOLDS_CLIENT_ID,
    HOLDS_ENDPOINT,
    HOLDS_SCOPE,
    HOLDS_EXPIRY,
    HOLDS_LIFETIME,
    HOLDS_REFRESH_EXPIRY,
    HOLDS_REFRESH_LIFETIME,
    HOLDS_REFRESH_TIME,
    HOLDS_PLAIN,
};

/* A string, a number, true, false or null. The spans lie in the file's text, as those of base/json_scan.h do. */
struct login_field {
    struct span key; /* for an element of an array, the array's */
    struct span text;
    bool is_string, is_element, is_for_mcp;
    size_t depth;
    uint64_t place; /* a hash of the keys and indexes that lead to the object around it */
    unsigned role;  /* an enum login_token or enum login_role. A copy of a token has the token's */
};

struct login_file {
    struct span text;
    struct login_field *fields;
    size_t field_count;
    uint64_t place; /* of the login; it changes if the file comes to hold another kind of login */
};

#define AUTO_LOGIN_FILE AUTO(login_file_free)

void login_file_free(struct login_file *file);
/* Fills a zeroed `out`, which borrows `text`. -ENOKEY for JSON without a login, -EINVAL or -ENOMEM. */
int login_file_parse(struct span text, struct login_file *out, struct error *error);

/* The first field of that role, or NULL. A token's field may be empty or null. */
const struct login_field *login_file_find(const struct login_file *file, unsigned role);
/* Adds the strings of that role without their escapes: the first, or for HOLDS_SCOPE all, with spaces between them. */
void login_file_get(const struct login_file *file, unsigned role, struct buf *out);

/* Adds a field's new JSON to `out` and returns true, or returns false to keep the field. */
typedef bool login_rewriter(void *context, const struct login_field *field, struct buf *out);
/* Adds the file's text, in which every byte stays but those of the fields that are rewritten. */
void login_file_rewrite(const struct login_file *file, login_rewriter *rewrite, void *context, struct buf *out);
/* Adds the file's text with the tokens and the expiry of `grant`, where the file has fields for them. */
void login_file_renew(const struct login_file *file, const struct login_grant *grant, uint64_t wall_ms,
                      struct buf *out);
