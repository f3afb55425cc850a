#include "workspace/review/baseline_scan.h"

#include "base/fd.h"
#include "base/walk.h"
#include "proto/helper.h"
#include "workspace/review/baseline.h"

#include <limits.h>

struct baseline_scan {
    int workspace_fd;
    struct baseline baseline;
    uint64_t safe_ms; /* on clock_wall_ms(): see stamp_raise_safe_time() */
};

static int enter_folder(const struct walk_folder *folder)
{
    (void)folder;
    return helper_is_abandoned() ? -ECANCELED : 0;
}

static int record_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct baseline_scan *scan = walk->context;
    struct baseline_record record = { .path = (char *)walk_relative_path(walk), .stamp = entry->listed->stamp };

    if (strlen(record.path) >= PATH_MAX)
        return 0;
    scan->safe_ms = stamp_raise_safe_time(&record.stamp, scan->safe_ms);
    /* Without a digest, the stamp decides whether the index has changed. */
    if (S_ISREG(record.stamp.mode) && content_is_index(record.path))
        content_digest(scan->workspace_fd, record.path, &record.stamp, &record.digest);

    int r = baseline_put(&scan->baseline, &record);
    if (r < 0 || !S_ISDIR(record.stamp.mode) || record.stamp.is_mount || entry->folder->depth == WALK_MAX_DEPTH)
        return r;
    r = walk_descend(entry, NULL);
    /* A path with no record counts as added since, which errs towards a conflict. */
    return r == -EACCES || r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

int baseline_scan_run(struct tree_request *request, struct error *error)
{
    struct baseline_scan scan = { .workspace_fd = request->task.workspace_fd };
    AUTO_WALK struct walk walk = { enter_folder, record_entry, &scan, .takes_stamps = true,
                                   .max_entries = BASELINE_MAX_FOLDER_ENTRIES };
    int r = tree_reach_workspace(request, error);

    if (r < 0)
        return r;
    r = walk_tree(&walk, scan.workspace_fd, -1, NULL);
    if (r == -E2BIG)
        r = error_refuse(error, "a :cow workspace may have %d files, and %d in one folder; share less",
                         BASELINE_MAX_RECORDS, BASELINE_MAX_FOLDER_ENTRIES);
    else if (r < 0)
        r = error_set(error, r, "read ./%.200s in the workspace", walk_relative_path(&walk));
    else
        r = baseline_save(&scan.baseline, request->task.folder_fd, error);

    /* The guest starts only after this wait, so it sees any edit of the host's that a stamp would miss. */
    if (r == 0)
        stamp_await_safe_time(scan.safe_ms);
    baseline_free(&scan.baseline);
    return r;
}
