#include "image/request.h"
#include "image/worker/work.h"
#include "proto/helper.h"
#include "proto/helper_requests.h"

#include <limits.h>
#include <sys/prctl.h>

static const struct {
    uint32_t type;
    int (*serve)(struct image_request *request, struct error *error);
    size_t min_fds, max_fds;
} requests[] = {
    { IMAGE_PULL, image_pull, 0, 0 },
    { IMAGE_IMPORT, image_import, 1, 1 },
    { IMAGE_EXPORT, image_export, 1, 1 + ITEM_MAX_LAYERS },
    { WORK_UNPACK, work_unpack, 2, 2 },
    { WORK_EXPORT, work_export, 1, 1 + ITEM_MAX_LAYERS },
};

static int serve(struct message *message, struct reader *body, struct error *error)
{
    char user[NAME_MAX + 1];
    bool has_user = span_copy(wire_get_blob(body), user, sizeof(user));
    struct image_request request = { user, *body, message->fds, message->fd_count };

    for (size_t i = 0; i < COUNT(requests) && has_user; i++)
        if (message->type == requests[i].type && message->fd_count >= requests[i].min_fds &&
            message->fd_count <= requests[i].max_fds)
            return requests[i].serve(&request, error);
    return error_set(error, -EPROTO, "read the request");
}

int main(void)
{
    /* So that worker_close() can wait for a killed worker's children. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return helper_main(serve);
}
