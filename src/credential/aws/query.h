/* The parameters of a request's query, in which a presigned URL has its signature. */
#pragma once

#include "net/http_head.h"

/* The spans are as written, with their escapes. */
struct aws_parameter {
    struct span whole, name, value;
};

struct span aws_query_of(const struct http_head *head);
/* Takes the next parameter out of `rest`, passing over empty ones. */
bool aws_query_next(struct span *rest, struct aws_parameter *out);

/* In the functions below, a name matches in any case and however it is escaped, since it does for some server. */
bool aws_parameter_is(const struct aws_parameter *parameter, const char *name);
/* Returns how many have that name. Unless `value` is NULL, it gets the first one's, decoded. */
size_t aws_query_get(const struct http_head *head, const char *name, struct buf *value);
/* Leaves one of that name, in the place and the spelling of the first that was there. */
void aws_query_set(struct http_head *head, const char *name, struct span value);
void aws_query_remove(struct http_head *head, const char *name);
