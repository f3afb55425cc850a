#include "tree/review.h"

#include "base/fd.h"
#include "base/tree.h"

#include <stdio.h>

int review_name_draft(struct review *review, int folder_fd)
{
    struct stamp folder;
    int r = stamp_take(folder_fd, "", &folder);

    snprintf(review->draft_name, sizeof(review->draft_name), ".hushbox-draft-%llx", (unsigned long long)folder.inode);
    return r;
}

int review_open(struct review *review, struct tree_request *request, struct error *error)
{
    int r;

    review->sandbox_fd = request->fds[0];
    review->workspace_fd = request->fds[1];
    review->output_fd = request->fds[3];
    review->flags = wire_get_u32(&request->body);
    wire_get_strv(&request->body, &review->shield.spec.caller);
    if (request->body.failed)
        return error_set(error, -EPROTO, "read the request");
    if ((r = tree_reach_workspace(request, error)) < 0 ||
        (r = baseline_load(&review->baseline, review->sandbox_fd, error)) < 0)
        return r;

    review->layer_fd = tree_open_folder(request->fds[2], FOLDER_CHANGES);
    if (review->layer_fd == -ENOENT)
        return 0;
    if ((r = review->layer_fd) < 0 || (r = review_name_draft(review, review->sandbox_fd)) < 0)
        return error_set(error, r, "open the sandbox's changes");
    return (r = shield_open(&review->shield, review->workspace_fd, error)) < 0 ? r : review_scan(review, error);
}

void review_free(struct review *review)
{
    while (review->count)
        free(review->changes[--review->count].path);
    free(TAKE(review->changes));
    strv_free(&review->drafts);
    shield_free(&review->shield);
    baseline_free(&review->baseline);
    fd_close(&review->layer_fd);
}

int review_fail(struct error *error, int code, const char *verb, const char *path)
{
    if (code == -ESTALE)
        return error_report(error, code,
                            "%.200s changed while hushbox was working on it; try again once the sandbox and the host "
                            "leave it alone",
                            path);
    return error_report(error, code, "cannot %s %.200s: %s%s", verb, path[0] ? path : "the workspace", strerror(-code),
                        code == -ENOSPC || code == -EDQUOT ? "; free some space, and apply again to finish" : "");
}
