#include "workspace/review/review.h"

#include "base/fd.h"
#include "base/tree.h"
#include "workspace/review/kept_commits.h"
#include "workspace/sync/transfer.h"

#include <stdio.h>
#include <sys/file.h>

#define LOCK_NAME "baseline.lock"

int review_lock(int sandbox_fd)
{
    AUTO_CLOSE int fd = openat(sandbox_fd, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    return fd < 0 || flock(fd, LOCK_EX) < 0 ? -errno : fd_take(&fd);
}

int review_find_changes(struct review *review, int folder_fd, struct error *error)
{
    struct stat folder;
    int r;

    if (fstat(folder_fd, &folder) < 0)
        return error_set(error, -errno, "open the sandbox's changes");
    snprintf(review->draft_name, sizeof(review->draft_name), WORKSPACE_DRAFT_PREFIX "-%llx",
             (unsigned long long)folder.st_ino);
    if ((r = write_guard_open(&review->write_guard, review->workspace_fd, error)) < 0 ||
        (r = review_scan(review, error)) < 0)
        return r;
    return kept_commits_spare(review, error);
}

int review_choose_owner(struct review *review, struct error *error)
{
    struct stat workspace = { .st_uid = (uid_t)-1, .st_gid = (gid_t)-1 };

    if (geteuid() == 0 && fstat(review->workspace_fd, &workspace) < 0)
        return review_fail(error, -errno, "read", "");
    review->uid = workspace.st_uid;
    review->gid = workspace.st_gid;
    return 0;
}

int review_open(struct review *review, struct tree_request *request, struct error *error)
{
    int r;

    review->sandbox_fd = request->fds[0];
    review->workspace_fd = request->fds[1];
    review->flags = wire_get_u32(&request->body);
    wire_get_strv(&request->body, &review->write_guard.spec.caller);
    if (!span_copy(wire_get_blob(&request->body), review->name, sizeof(review->name)) || request->body.failed)
        return error_set(error, -EPROTO, "read the request");
    if ((r = review_choose_owner(review, error)) < 0 || (r = tree_reach_workspace(request, error)) < 0 ||
        (r = baseline_load(&review->baseline, review->sandbox_fd, error)) < 0)
        return r;

    review->layer_fd = tree_open_folder(request->fds[2], FOLDER_CHANGES);
    if (review->layer_fd == -ENOENT)
        return 0;
    if (review->layer_fd < 0)
        return error_set(error, review->layer_fd, "open the sandbox's changes");
    return review_find_changes(review, review->sandbox_fd, error);
}

void review_free(struct review *review)
{
    while (review->count)
        free(review->changes[--review->count].path);
    free(TAKE(review->changes));
    strv_free(&review->drafts);
    attribute_proxy_end(&review->attributes);
    write_guard_free(&review->write_guard);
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
