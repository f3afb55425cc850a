/* Takes the first baseline of a workspace, in one walk that reads no file but git's indexes. */
#include "base/fd.h"
#include "proto/helper.h"
#include "base/tree.h"
#include "workspace/review/baseline.h"
#include "workspace/helper/requests.h"

#include <limits.h>

struct baseline_scan {
    int workspace_fd;
    struct baseline baseline;
    struct buf path;
    uint64_t safe_ms; /* on clock_wall_ms(): from then on, no change can get a time that the walk saw */
};

static int count_folder(struct baseline_scan *baseline_scan, int fd, unsigned depth);

static int count_entry(struct baseline_scan *baseline_scan, int dir_fd, const struct listed *entry, unsigned depth)
{
    struct record record = { .path = (char *)buf_string(&baseline_scan->path), .stamp = entry->stamp };

    baseline_scan->safe_ms = stamp_raise_safe_time(&entry->stamp, baseline_scan->safe_ms);
    /* If this fails, the stamp decides. */
    if (S_ISREG(record.stamp.mode) && content_is_index(record.path))
        content_digest(baseline_scan->workspace_fd, record.path, &record.stamp, &record.digest);

    int r = baseline_put(&baseline_scan->baseline, &record);
    if (r < 0 || !S_ISDIR(record.stamp.mode) || record.stamp.is_mount || depth == TREE_MAX_DEPTH)
        return r;

    AUTO_CLOSE int fd = tree_open_folder(dir_fd, entry->name);
    r = fd < 0 ? fd : count_folder(baseline_scan, fd, depth + 1);
    /* What has no record counts as added since, which errs towards a conflict. */
    return r == -EACCES || r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static int count_folder(struct baseline_scan *baseline_scan, int fd, unsigned depth)
{
    AUTO_LISTING struct listing listing = { 0 };
    size_t path_len = buf_len(&baseline_scan->path);
    int r = helper_is_abandoned() ? -ECANCELED : listing_read(fd, &listing);

    for (size_t i = 0; i < listing.count && r == 0; i++) {
        buf_truncate(&baseline_scan->path, path_len);
        buf_add_string(&baseline_scan->path, path_len ? "/" : "");
        buf_add_string(&baseline_scan->path, listing.items[i].name);
        if ((r = buf_status(&baseline_scan->path)) == 0 && buf_len(&baseline_scan->path) < PATH_MAX)
            r = count_entry(baseline_scan, fd, &listing.items[i], depth);
    }
    return r;
}

int tree_baseline(struct tree_request *request, struct error *error)
{
    struct baseline_scan baseline_scan = { .workspace_fd = request->fds[1] };
    int r = tree_reach_workspace(request, error);

    if (r < 0)
        return r;
    r = count_folder(&baseline_scan, baseline_scan.workspace_fd, 0);
    if (r == -E2BIG)
        r = error_refuse(error, "a :cow workspace may have %d files, and %d in one folder; share less",
                         BASELINE_MAX_RECORDS, LISTING_MAX_ENTRIES);
    else if (r < 0)
        r = error_set(error, r, "read ./%.200s in the workspace", buf_string(&baseline_scan.path));
    else
        r = baseline_save(&baseline_scan.baseline, request->fds[0], error);

    /* The guest starts after this, so it sees any change that a stamp would miss. */
    if (r == 0)
        stamp_await_safe_time(baseline_scan.safe_ms);
    baseline_free(&baseline_scan.baseline);
    buf_free(&baseline_scan.path);
    return r;
}
