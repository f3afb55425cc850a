/*
 * URL paths as rules see them. Servers disagree on what a path means, so each path has two readings. An allow rule must
 * match both readings, and a deny rule either.
 */
#pragma once

#include "base/buf.h"

struct url_path {
    struct buf strict; /* RFC 3986: unreserved bytes decoded, dot segments removed. This is what gets forwarded */
    struct buf loose;  /* then fully decoded, "\" as "/", without ";parameters" and repeated slashes */
    bool ambiguous;    /* hides dot segments, control bytes or a slash in a parameter, so may lead anywhere */
};

#define AUTO_URL_PATH AUTO(url_path_free)

/* Fills a zeroed `out` from a path without its query. Returns 0 or -ENOMEM. */
int url_path_parse(struct span text, struct url_path *out);
/*
 * The same for a server to which "." and ".." are names. The path may be forwarded with them only if the rules allow
 * both this and what url_path_parse() gives. It is ambiguous if other servers could differ on where a ".." leads.
 */
int url_path_parse_literally(struct span text, struct url_path *out);
void url_path_free(struct url_path *path);

/* For allow rules: both readings must match. In a pattern, "*" stands for any run of bytes, slashes included. */
bool url_path_surely_matches(const struct url_path *pattern, const struct url_path *path);
/* For deny rules: either reading may match, ignoring case and a trailing slash. An ambiguous path always matches. */
bool url_path_may_match(const struct url_path *pattern, const struct url_path *path);
