/* What a request's head may mean to a server of git, however it is spelt. Without memory, it means the worst. */
#pragma once

#include "net/http_head.h"
#include "policy/git_ref.h"

enum push_route {
    ROUTE_NO_PUSH,
    ROUTE_MAYBE_PUSH, /* receive-pack is in the URL, which may also be that of a file or a search */
    ROUTE_PUSH,       /* it is in the content type */
};

enum push_route push_route_of(const struct http_head *head);
/* Whether the body has an encoding other than one gzip. */
bool push_route_is_encoded(const struct http_head *head);

/*
 * Whether the request may change a ref that its URL names, as WebDAV and some APIs do. Unless it is a plain PATCH or
 * DELETE of one ref, `ref` stays empty.
 */
bool push_route_changes_ref(const struct http_head *head, struct buf *ref, enum ref_change *change);
