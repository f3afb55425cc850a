/*
 * For each path of a :cow workspace, the last state that the host and the guest had in common. At first the state is
 * the stamp of the host's file. Once a change has been applied, it is the content that the layer had then.
 */
#pragma once

#include "workspace/helper/requests.h"
#include "workspace/review/content.h"

#define BASELINE_MAX_RECORDS 4000000
#define BASELINE_MAX_FOLDER_ENTRIES 1000000

struct baseline_record {
    char *path;
    struct stamp stamp; /* with a digest, only the mode and the size count */
    struct digest digest;
    bool is_applied; /* the layer had this state: a whiteout, if the stamp is that of no file */
    bool is_opaque;  /* a folder that hid the host's, whose contents have been deleted */

    bool is_visited, is_dropped; /* not stored */
};

struct baseline {
    struct baseline_record *records;
    size_t count, sorted_count;
    uint32_t format; /* of the file that was read */
};

/* Takes the first baseline of a workspace, in one walk that reads no file but git's indexes. */
int baseline_scan_run(struct tree_request *request, struct error *error);

int baseline_load(struct baseline *out, int sandbox_fd, struct error *error);
/* Makes the added records count as loaded, so that baseline_find() sees them. */
void baseline_sort(struct baseline *baseline);
int baseline_save(struct baseline *baseline, int sandbox_fd, struct error *error);
/* As baseline_load() and baseline_save(), for any file. -EBADMSG if it is damaged, -ENOTSUP for a newer format. */
int baseline_read(struct baseline *out, int sandbox_fd, const char *name);
int baseline_write(struct baseline *baseline, int sandbox_fd, const char *name);
void baseline_free(struct baseline *baseline);

/* Finds only records that were loaded or sorted in. The result is valid until the next baseline_put(). */
struct baseline_record *baseline_find(const struct baseline *baseline, const char *path);
/* Adds a copy of `record`, or replaces the loaded record of the same path. */
int baseline_put(struct baseline *baseline, const struct baseline_record *record);
/* Drops the loaded records below a path that are not visited. */
void baseline_drop_below(struct baseline *baseline, const char *path);
