/* Picks out of a REST reply what seen.h keeps. */
#pragma once

#include "net/http_head.h"

/* Members of one object, as they are written. Those that it lacks are empty. */
struct github_rest_item {
    struct span node_id, id, number, tag_name, ref;
    struct span base, head; /* the "ref" of each */
};

typedef void github_rest_visitor(void *context, const struct github_rest_item *item);

/* Whether a reply is a success in JSON. A diff or a raw file is not, and the guest may have written those. */
bool github_reply_is_json(const struct http_head *head);
/* Visits the outermost object, or each object of the outermost array. What lies deeper may be anyone's. */
void github_rest_reply_visit(struct span json, github_rest_visitor *visit, void *context);
