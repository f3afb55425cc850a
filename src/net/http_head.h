/* The head of a request or a response, or its trailers, in any version of HTTP. */
#pragma once

#include "base/strv.h"

#define LIMIT_HEAD_FIELDS 512
/* Room for the fields that the gateway adds. */
#define HEAD_SPARE_FIELDS 4
#define HTTP_STATUS_DIGITS 3

struct http_field {
    struct span name, value;
    bool holds_secret;    /* a brokered secret, or marked so by its sender; kept out of compression tables */
    bool is_for_this_hop; /* the gateway reads the field, but does not pass it on */
};

/* The spans borrow from the parsed text, or lie in `scratch`. The struct is large, so use http_head_init() on it. */
struct http_head {
    struct span method, authority;
    struct span target; /* the path and the query, or "*" */
    bool is_absolute;   /* the target was written as a full URL */
    bool target_holds_secret;
    unsigned status;
    struct span reason;
    bool is_http10;
    struct strv scratch; /* `failed` says that the head is incomplete */
    size_t field_count;
    struct http_field fields[LIMIT_HEAD_FIELDS + HEAD_SPARE_FIELDS];
};

#define AUTO_HEAD AUTO(http_head_free)

void http_head_init(struct http_head *head);
void http_head_free(struct http_head *head);
/* Starts `to` as a copy that borrows only from `text`. That buffer starts empty, and must not be written again. */
void http_head_copy(struct http_head *to, const struct http_head *from, struct buf *text);
/* Returns a copy of `text` that lasts as long as the head. */
struct span http_head_keep(struct http_head *head, const struct buf *text);

/* Writes the status into `digits`, and returns them. */
struct span http_head_status(const struct http_head *head, char digits[HTTP_STATUS_DIGITS]);

/* In the functions below, field names match in any case. */
size_t http_head_count(const struct http_head *head, const char *name);
/* The value of the first field with that name, or the empty span. */
struct span http_head_get(const struct http_head *head, const char *name);
/* Whether any field of that name has `token` in its comma-separated list. */
bool http_head_lists(const struct http_head *head, const char *name, const char *token);
void http_head_add(struct http_head *head, struct span name, struct span value);
void http_head_remove(struct http_head *head, const char *name);

bool http_is_token(struct span text);
