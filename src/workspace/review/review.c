/*
 * Compares three states of each path that the layer speaks of: the guest's, the host's and the baseline's. There is a
 * change where the guest's differs from both others, and a conflict where the host's differs from the baseline's too.
 *
 * All is decided from the one listing of each folder, so a running guest cannot show two checks different things.
 */
#include "workspace/review/review.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/git/config.h"
#include "workspace/git/vet.h"
#include "workspace/git/vet_index.h"
#include "workspace/paths/match.h"
#include "workspace/review/ignored.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/rewrite.h"
#include "workspace/sync/transfer.h"

#include <stdio.h>
#include <sys/xattr.h>

#define QUOTE(text) #text
#define NUMBER(macro) QUOTE(macro)
#define GIB ((uint64_t)1024 * MIB)

struct change_counts {
    size_t due, omitted;
    size_t waiting; /* changes that a later apply can write, if they are named */
};

/* How a path stands to those that the command names. */
enum naming {
    NAMING_OUTSIDE,
    NAMING_ABOVE,
    NAMING_BELOW, /* or the command names none */
    NAMING_EXACT,
};

/* The context of a walk of the layer, with the workspace as its other tree. */
struct layer_scan {
    struct review *review;
    size_t entry_count, path_bytes;
    uint64_t file_bytes;
    struct change_counts counts;
};

/* A folder that is being compared. */
struct scan_level {
    struct git_place parent_place, place;
    enum omission omission; /* of every change in the folder */
    bool is_opaque, is_in_the_way;
    bool is_control, is_named; /* of all in the folder, too */
    bool deletes;              /* the guest deleted whatever the layer lacks */
};

static bool is_special(uint32_t mode)
{
    return mode && !mode_has_content(mode) && !S_ISDIR(mode);
}

static bool is_too_large(const struct stamp *stamp)
{
    return stamp->size > REVIEW_MAX_FILE_GIB * GIB;
}

/* Whether only their digests can tell two files apart. */
static bool look_alike(const char *path, const struct stamp *a, const struct stamp *b)
{
    return mode_has_content(a->mode) && a->mode == b->mode && !is_too_large(a) && !is_too_large(b) &&
           (a->size == b->size || content_is_index(path));
}

/* This function, sides_agree() and host_is_unchanged() return 1 for yes, 0 for no, or a negative errno. */
static int has_recorded_content(int root_fd, const struct stamp *stamp, struct digest *digest,
                                const struct baseline_record *record)
{
    if (!record->digest.is_known || !look_alike(record->path, stamp, &record->stamp))
        return 0;

    int r = content_try_digest(root_fd, record->path, stamp, digest);
    return r < 0 ? r : digest_equal(digest, &record->digest);
}

static int sides_agree(const struct review *review, struct change *change, struct digest *hosts)
{
    int r;

    if (!look_alike(change->path, &change->guest, &change->host))
        return !change->guest.mode && !change->host.mode;
    if ((r = content_try_digest(review->layer_fd, change->path, &change->guest, &change->digest)) < 0 ||
        (r = content_try_digest(review->workspace_fd, change->path, &change->host, hosts)) < 0)
        return r;
    return digest_equal(&change->digest, hosts);
}

static int host_is_unchanged(const struct review *review, const struct change *change, struct digest *hosts,
                             const struct baseline_record *record)
{
    const struct held_note *note = held_notes_find(&review->notes, change->path);

    if (note && note->is_applied && S_ISREG(change->host.mode) && stamp_equal(&note->host, &change->host))
        return 1;
    if (!record->stamp.mode)
        return !change->host.mode;
    /* A folder and a file cannot be swapped in one step, so an apply that was killed may have left neither. */
    if (!change->host.mode)
        return S_ISDIR(record->stamp.mode) != S_ISDIR(change->guest.mode);
    if (S_ISDIR(change->host.mode))
        return change->host.mode == record->stamp.mode || (S_ISDIR(record->stamp.mode) && !S_ISDIR(change->guest.mode));
    if (record->digest.is_known)
        return has_recorded_content(review->workspace_fd, &change->host, hosts, record);
    return stamp_equal(&change->host, &record->stamp);
}

int review_host_has_changed(const struct review *review, const char *path)
{
    const struct baseline_record *record = baseline_find(&review->baseline, path);
    AUTO_CLOSE int fd = tree_open(review->workspace_fd, path, O_PATH);
    struct change change = { .path = (char *)path };
    int r = fd < 0 ? fd : stamp_take(fd, "", &change.host);

    if (r == 0 && record)
        r = host_is_unchanged(review, &change, &(struct digest){ 0 }, record);
    return r == -ENOENT ? 1 : r < 0 ? r : !r;
}

static enum naming naming_of(const struct review *review, const char *path)
{
    enum naming naming = review->is_selective ? NAMING_OUTSIDE : NAMING_BELOW;

    for (size_t i = 0; i < review->asked.count; i++) {
        const char *asked = review->asked.items[i];

        if (strcmp(path, asked) == 0)
            return NAMING_EXACT;
        if (!asked[0] || path_within(path, asked))
            naming = NAMING_BELOW;
        else if (path_within(asked, path))
            naming = MAX(naming, NAMING_ABOVE);
    }
    return naming;
}

/* Why a folder cannot be entered. */
static enum omission find_barrier(const struct walk_folder *folder, const struct change *change)
{
    if ((S_ISDIR(change->guest.mode) || S_ISDIR(change->host.mode)) &&
        (folder->depth == WALK_MAX_DEPTH || strlen(change->path) + 1 + NAME_MAX >= PATH_MAX))
        return OMIT_DEEP;
    return change->host.is_mount ? OMIT_MOUNT : OMIT_NOTHING;
}

/* Why a change cannot be written, whoever asks. */
static enum omission find_obstacle(const struct walk_folder *folder, const struct change *change)
{
    const struct scan_level *level = folder->context;
    enum omission barrier = find_barrier(folder, change);

    if (barrier || level->omission)
        return barrier ? barrier : level->omission;
    if (is_special(change->guest.mode) || is_special(change->host.mode))
        return OMIT_SPECIAL;
    return is_too_large(&change->guest) ? OMIT_LARGE : OMIT_NOTHING;
}

/* Sets `values`. The notes know of each stand-in that the guest read or that is held, and the guard of the rest. */
static int weigh_values(struct review *review, struct change *change, const struct baseline_record *record)
{
    const struct held_note *note = held_notes_find(&review->notes, change->path);
    bool is_known = !change->conflicts && (review->is_held || record->is_applied);

    /* A file that an apply wrote just as the guest had it has nothing that the guest does not know. */
    if (!S_ISREG(change->host.mode) || (is_known && !review->is_held && !(note && note->is_applied)))
        return 0;
    if (note && note->is_stand_in)
        return rewrite_restore(review, change, note);
    if (!is_known && write_guard_hides(&review->write_guard, change->path))
        change->values = change->conflicts ? VALUES_UNKNOWN : VALUES_LOST;
    return 0;
}

/* Leaves out a :cow layer's control file unless it is named. A folder is decided by what is in it. */
static int guard_control(struct review *review, const struct scan_level *level, struct change *change, bool is_vetted,
                         enum naming naming)
{
    bool is_folder = S_ISDIR(change->guest.mode ? change->guest.mode : change->host.mode);

    if (!change->is_control || naming == NAMING_EXACT || level->is_named ||
        (is_folder && !mode_has_content(change->host.mode)))
        return 0;

    int r = is_vetted ? rewrite_vet(review, change) : 0;
    if (r == 0 && change->action != ACTION_NONE)
        change->omission = OMIT_CONTROL;
    return MIN(r, 0);
}

/* What a change with VALUES_LOST would lose. Only a stand-in that lacked nothing but values can be made again. */
static enum omission find_loss(const struct change *change)
{
    if (!change->guest.mode)
        return OMIT_ALL_VALUES;
    return change->rewrite && buf_len(&change->rewrite->before) ? OMIT_SOME_VALUES : OMIT_UNSEEN;
}

/* Sets `omission` for what a guest may not change unasked. */
static int guard_change(struct review *review, const struct scan_level *level, struct change *change,
                        const struct baseline_record *record, enum naming naming)
{
    struct write_guard *guard = &review->write_guard;
    struct path_verdict verdict = { 0 };
    int r = review->is_held ? 0 : write_guard_judge(guard, change->path, change->guest.mode, &verdict);

    if (r < 0)
        return r;
    if (verdict.writing == WRITING_REFUSED || verdict.reading == READING_HIDDEN) {
        change->omission = level->place.role == ROLE_REFS ? OMIT_KEPT : OMIT_HIDDEN;
        return 0;
    }
    change->is_control =
        level->is_control ||
        (!review->is_held && write_guard_forbids(guard, &level->place, change->path, change->guest.mode));
    if ((r = weigh_values(review, change, record)) < 0 || (change->values && change->action == ACTION_NONE) ||
        (r = guard_control(review, level, change, verdict.writing == WRITING_VETTED, naming)) < 0 || change->omission)
        return r;
    /* --force keeps a copy of what it overwrites, and hushbox keeps no copy of a secret. */
    if (change->values == VALUES_UNKNOWN && review->forces)
        change->omission = OMIT_OUTDATED;
    else if (change->values == VALUES_LOST && naming != NAMING_EXACT)
        change->omission = find_loss(change);
    return 0;
}

/* No diff shows what an index would do, so naming it does not help. */
static int guard_hash(const struct review *review, struct change *change)
{
    AUTO_BUF struct buf hosts = { 0 };
    AUTO_BUF struct buf guests = { 0 };
    char path[PATH_MAX];
    int r = 0;

    if (!path_join(path, review->write_guard.workspace, span_of(change->path)))
        return -ENAMETOOLONG;
    if (MAX(change->host.size, change->guest.size) > GIT_CONFIG_MAX_BYTES) {
        change->omission = OMIT_HASH;
        return 0;
    }
    if (S_ISREG(change->host.mode))
        r = content_read(review->workspace_fd, change->path, &change->host, &hosts);
    if (r == 0 && S_ISREG(change->guest.mode))
        r = content_read(review->layer_fd, change->path, &change->guest, &guests);
    if (r == 0 && vet_spoils_index(path, buf_span(&hosts), buf_span(&guests)))
        change->omission = OMIT_HASH;
    return r == -ESTALE ? 0 : r;
}

int review_guard_index(const struct review *review, struct change *change)
{
    struct folded_name folded;
    char dir[PATH_MAX];

    if (!review->gate && change->place.area != AREA_NONE && !git_area_is_data(change->place.area) &&
        vet_decides_hash(change->path))
        return guard_hash(review, change);
    if (!S_ISREG(change->guest.mode) ||
        !git_names_index(change->place.would_be_git ? AREA_REPOSITORY : change->place.area,
                         name_fold(span_of(path_base(change->path)), &folded)))
        return 0;
    if (!path_join(dir, review->write_guard.workspace, span_of(change->path)) || !path_up(dir))
        return -ENAMETOOLONG;

    AUTO_CLOSE int fd = content_open(review->layer_fd, change->path, &change->guest);
    int r = vet_index_file(dir, fd);
    if (r == 0)
        change->omission = OMIT_INDEX;
    /* One that has changed since it was listed cannot be written either. */
    return r == -ESTALE ? 0 : MIN(r, 0);
}

static int choose_omission(struct review *review, const struct walk_folder *folder, struct change *change,
                           const struct baseline_record *record, enum naming naming)
{
    int r = 0;

    change->omission = naming == NAMING_OUTSIDE ? OMIT_UNASKED : find_obstacle(folder, change);
    if (!change->omission && (r = review_guard_index(review, change)) < 0)
        return r;
    if (!change->omission && !review->gate)
        r = guard_change(review, folder->context, change, record, naming);
    if (!change->omission && change->conflicts && review->spares_conflicts)
        change->omission = OMIT_CONFLICT;
    return r < 0 ? r : review->write_guard.shortage;
}

/* Sets `action` and `conflicts`. Returns 0 if the guest's file is as it was last applied, else 1 or an errno. */
static int compare(const struct review *review, struct change *change, const struct baseline_record *record)
{
    struct digest hosts = { 0 };
    int r = has_recorded_content(review->layer_fd, &change->guest, &change->digest, record);

    if (r != 0)
        return MIN(r, 0);
    if (S_ISDIR(change->guest.mode) && S_ISDIR(change->host.mode))
        r = change->guest.mode == change->host.mode || change->guest.mode == record->stamp.mode ||
            !S_ISDIR(record->stamp.mode);
    else
        r = sides_agree(review, change, &hosts);
    if (r == 0) {
        change->action = !change->guest.mode ? ACTION_DELETE : change->host.mode ? ACTION_MODIFY : ACTION_ADD;
        r = host_is_unchanged(review, change, &hosts, record);
        change->conflicts = r == 0 && !(review->is_held && S_ISDIR(change->guest.mode) && !change->host.mode);
    }
    return r < 0 ? r : 1;
}

static int open_side(int dir_fd, const char *name, const struct stamp *stamp, int *out)
{
    if (!S_ISDIR(stamp->mode))
        return 0;
    *out = tree_open_folder(dir_fd, name);
    return *out == -ENOENT || *out == -ENOTDIR ? -ESTALE : MIN(*out, 0);
}

static int descend(const struct walk_entry *entry, struct change *change, const struct baseline_record *record,
                   enum naming naming)
{
    const struct scan_level *parent = entry->folder->context;
    AUTO_CLOSE int layer_fd = -1;
    AUTO_CLOSE int host_fd = -1;
    char mark = 0;
    int r;

    if ((r = open_side(entry->folder->fd, entry->name, &change->guest, &layer_fd)) < 0 ||
        (r = open_side(entry->folder->other_fd, entry->name, &change->host, &host_fd)) < 0)
        return r;
    if (layer_fd >= 0 && fgetxattr(layer_fd, FOLDER_OPAQUE_ATTRIBUTE, &mark, 1) < 0 && errno != ENODATA)
        return -errno;
    change->is_opaque = layer_fd >= 0 && (parent->is_opaque || mark == 'y');
    /* A new folder may be opaque too, but deletes nothing. Nor does an opaque folder that has been applied. */
    change->clears = layer_fd < 0 || (change->is_opaque && S_ISDIR(record->stamp.mode) && !record->is_opaque);

    struct scan_level level = {
        .parent_place = parent->place,
        .omission = change->omission,
        .is_opaque = change->is_opaque,
        .is_in_the_way = parent->is_in_the_way || mode_has_content(change->guest.mode),
        .deletes = change->clears,
        .is_control = change->is_control,
        /* Whoever names src/ does not mean a control file that lies in it, but whoever names .vscode/ does. */
        .is_named = parent->is_named || (naming == NAMING_EXACT && (change->is_control || entry->name[0] == '.')),
    };
    return walk_into(entry, layer_fd, host_fd, &level);
}

/* A folder's own change depends on the changes in it, which `inner` counts. */
static void conclude_folder(const struct scan_level *level, struct change *change, const struct baseline_record *record,
                            enum naming naming, struct change_counts inner)
{
    bool is_asked = naming != NAMING_ABOVE,
         is_allowed = !change->is_control || naming == NAMING_EXACT || level->is_named;

    change->is_partial = inner.waiting;
    if (!S_ISDIR(change->guest.mode) && inner.omitted) {
        if (change->guest.mode)
            change->omission = OMIT_OCCUPIED;
        else
            change->action = ACTION_NONE;
    }
    /* The host removed a folder that the guest only passed through. */
    if (S_ISDIR(change->guest.mode) && change->guest.mode == record->stamp.mode && !inner.due)
        change->action = ACTION_NONE;
    /* A new folder waits with what is in it. */
    is_allowed &= !(change->action == ACTION_ADD && inner.waiting);
    /* A folder that is not wanted itself is still made for what is due in it. */
    if (!change->omission && change->action != ACTION_NONE && !(is_asked && is_allowed) &&
        !(inner.due && !S_ISDIR(change->host.mode)))
        change->omission = is_asked ? OMIT_CONTROL : OMIT_UNASKED;
    change->is_implied =
        (inner.due || (change->omission == OMIT_CONTROL && inner.omitted)) && change->action != ACTION_MODIFY;
}

/* Appends a slot to the review's changes, before those of the folder's entries. -E2BIG past a limit. */
static int reserve(struct layer_scan *scan, const char *path, const struct change *change)
{
    struct review *review = scan->review;

    scan->path_bytes += strlen(path);
    scan->file_bytes += S_ISREG(change->guest.mode) && !is_too_large(&change->guest) ? change->guest.size : 0;
    if (++scan->entry_count > REVIEW_MAX_ENTRIES || scan->path_bytes > REVIEW_MAX_PATH_BYTES ||
        scan->file_bytes > REVIEW_MAX_TOTAL_GIB * GIB)
        return -E2BIG;
    if (helper_is_abandoned())
        return -ECANCELED;

    struct change *slot = APPEND(review->changes, review->count);
    return slot && (slot->path = strdup(path)) ? 0 : -ENOMEM;
}

static int scan_folder(struct layer_scan *scan, const struct walk_entry *entry, struct change *change,
                       const struct baseline_record *record, enum naming naming)
{
    struct change_counts before = scan->counts, *now = &scan->counts;
    int r = descend(entry, change, record, naming);

    if (r == 0)
        conclude_folder(entry->folder->context, change, record, naming,
                        (struct change_counts){ now->due - before.due, now->omitted - before.omitted,
                                                now->waiting - before.waiting });
    return r;
}

static int scan_change(struct layer_scan *scan, const struct walk_entry *entry, struct change *change,
                       const struct baseline_record *record)
{
    struct review *review = scan->review;
    size_t at = review->count;
    int r = reserve(scan, walk_relative_path(entry->folder->walk), change);

    if (r < 0)
        return r;
    change->path = review->changes[at].path;
    if ((r = compare(review, change, record)) <= 0) {
        free(review->changes[--review->count].path);
        return r;
    }

    enum naming naming = naming_of(review, change->path);
    bool are_folders = S_ISDIR(change->guest.mode) && S_ISDIR(change->host.mode);

    r = change->action != ACTION_NONE || are_folders ? choose_omission(review, entry->folder, change, record, naming)
                                                     : 0;
    if (change->omission == OMIT_MOUNT || change->omission == OMIT_DEEP ||
        (change->omission == OMIT_UNASKED && are_folders && find_barrier(entry->folder, change))) {
        /* The folder is not entered, so anything in it may have changed. */
        change->action = change->action == ACTION_NONE ? ACTION_MODIFY : change->action;
    } else if (r == 0 && (change->omission ? are_folders : S_ISDIR(change->guest.mode) || S_ISDIR(change->host.mode))) {
        r = scan_folder(scan, entry, change, record, naming);
    }
    change->conflicts &= change_is_due(change);
    scan->counts.due += change_is_due(change);
    scan->counts.omitted += change->omission && change->action != ACTION_NONE;
    scan->counts.waiting += change->is_partial || change_is_nameable(change) || change->omission == OMIT_OUTDATED ||
                            (change->omission == OMIT_UNASKED && change->action != ACTION_NONE);
    review->changes[at] = *change;
    return r;
}

/* What a held path started from. A folder needs no note: it is in the tree for the sake of what is in it. */
static struct stamp held_base(const struct review *review, const char *path, const struct walk_entry *entry)
{
    const struct held_note *note = held_notes_find(&review->notes, path);
    const struct listed *layer = entry->listed, *host = entry->other_listed;
    bool is_folder = layer && S_ISDIR(layer->stamp.mode);

    if (host && S_ISDIR(host->stamp.mode) && (is_folder || !note || S_ISDIR(note->host.mode)))
        return is_folder ? layer->stamp : host->stamp;
    if (note)
        return note->host;
    return is_folder && !host ? layer->stamp : (struct stamp){ 0 };
}

static bool is_own_draft(const struct review *review, const char *name)
{
    size_t len = strlen(review->draft_name);

    return strncmp(name, review->draft_name, len) == 0 && (name[len] == '.' || name[len] == '\0');
}

static int visit_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct layer_scan *scan = walk->context;
    const struct scan_level *level = entry->folder->context;
    const struct listed *layer = entry->listed, *host = entry->other_listed;
    struct baseline_record *found = baseline_find(&scan->review->baseline, walk_relative_path(walk)), none = { 0 };
    struct baseline_record *record = found ? found : &none;
    struct change change = {
        .place = level->place,
        .is_whiteout = layer && layer->stamp.is_whiteout,
        .is_in_the_way = level->is_in_the_way,
    };

    if (host && is_own_draft(scan->review, entry->name))
        return strv_add(&scan->review->drafts, span_of(walk_relative_path(walk)));
    if (!host && span_starts(span_of(entry->name), WORKSPACE_DRAFT_PREFIX))
        return 0;
    /* A path that the layer had and now lacks was deleted too: the guest's own files leave no whiteout. */
    if (!layer && !level->deletes && !(record->is_applied && record->stamp.mode))
        return 0;
    record->is_visited = true;
    if (scan->review->is_held)
        none.stamp = held_base(scan->review, walk_relative_path(walk), entry);
    if (change.is_whiteout && record->is_applied && !record->stamp.mode)
        return 0;
    if (layer && !change.is_whiteout)
        change.guest = layer->stamp;
    if (host)
        change.host = host->stamp;
    change.clears = S_ISDIR(record->stamp.mode) && !S_ISDIR(change.guest.mode);
    return scan_change(scan, entry, &change, record);
}

static int enter_folder(const struct walk_folder *folder)
{
    struct layer_scan *scan = folder->walk->context;
    struct scan_level *level = folder->context;

    return write_guard_enter(&scan->review->write_guard, &level->parent_place, walk_relative_path(folder->walk),
                             &folder->listing, &folder->other_listing, &level->place);
}

int review_init(struct review *review, const struct tree_task *task, struct error *error)
{
    struct stat workspace = { .st_uid = (uid_t)-1, .st_gid = (gid_t)-1 };

    review->sandbox_fd = task->folder_fd;
    review->workspace_fd = task->workspace_fd;
    review->write_guard.spec.caller = task->caller;
    span_copy(span_of(task->name), review->name, sizeof(review->name));
    if (geteuid() == 0 && fstat(review->workspace_fd, &workspace) < 0)
        return review_fail(error, -errno, "read", "");
    review->uid = workspace.st_uid;
    review->gid = workspace.st_gid;
    return 0;
}

int review_find_changes(struct review *review, struct error *error)
{
    struct layer_scan scan = { review };
    AUTO_WALK struct walk walk = { enter_folder, visit_entry, &scan, .takes_stamps = true,
                                   .max_entries = BASELINE_MAX_FOLDER_ENTRIES };
    struct stat folder;
    int r;

    /* The sandbox's folder belongs to this sandbox alone, so its inode can name the drafts. */
    if (fstat(review->sandbox_fd, &folder) < 0)
        return error_set(error, -errno, "open the sandbox's changes");
    snprintf(review->draft_name, sizeof(review->draft_name), WORKSPACE_DRAFT_PREFIX "-%llx",
             (unsigned long long)folder.st_ino);
    if ((r = write_guard_open(&review->write_guard, review->workspace_fd, error)) < 0)
        return r;
    r = walk_tree(&walk, review->layer_fd, review->workspace_fd, &(struct scan_level){ 0 });
    if (r == -E2BIG)
        return error_refuse(error,
                            "the sandbox changed too much to review, at %.200s: the limits are %d paths, %d in one "
                            "folder, %zu MiB of names and %d GiB; remove what you do not need there",
                            walk_relative_path(&walk), REVIEW_MAX_ENTRIES, BASELINE_MAX_FOLDER_ENTRIES,
                            REVIEW_MAX_PATH_BYTES / MIB, REVIEW_MAX_TOTAL_GIB);
    if (r < 0)
        return review_fail(error, r, "compare", review_show_path(review, walk_relative_path(&walk)).text);
    if ((r = kept_commits_spare(review, error)) < 0 || !review->folds)
        return r;
    return (r = ignored_mark(review)) < 0 ? error_set(error, r, "find what git ignores") : 0;
}

struct shown_path review_show_path(const struct review *review, const char *path)
{
    struct shown_path shown;

    snprintf(shown.text, sizeof(shown.text), "%s%s", review->prefix ? review->prefix : "", path);
    return shown;
}

void review_free(struct review *review)
{
    FOR_EACH (struct change, change, review->changes, review->count) {
        free(change->path);
        rewrite_free(change->rewrite);
    }
    review->count = 0;
    strv_free(&review->asked);
    free(TAKE(review->folder));
    free(TAKE(review->prefix));
    held_notes_free(&review->notes);
    held_close(TAKE(review->held));
    free(TAKE(review->changes));
    strv_free(&review->drafts);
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

const char *omission_reason(enum omission omission)
{
    static const char *const reasons[OMIT_COUNT] = {
        [OMIT_CONTROL] = "a control file, which your tools would obey; name it after -- to apply it",
        [OMIT_HIDDEN] = "hidden from the guest, or hushbox's own",
        [OMIT_SPECIAL] = "a socket, FIFO or device",
        [OMIT_MOUNT] = "a mount point on the host",
        [OMIT_LARGE] = "larger than " NUMBER(REVIEW_MAX_FILE_GIB) " GiB",
        [OMIT_DEEP] = "nested too deeply",
        [OMIT_OCCUPIED] = "replaces a folder that holds something which is left out",
        [OMIT_CONFLICT] = "changed on the host too",
        [OMIT_KEPT] = "where hushbox keeps the commits that lost a conflict",
        [OMIT_HASH] = "with it git could misread an index, and write outside the work tree; remove that index first",
        [OMIT_INDEX] = "an index by which git could write outside the work tree; discard it",
        [OMIT_ALL_VALUES] = "would lose all its values for good, as a guest's moved copy has only placeholders; move "
                            "it yourself and discard, or name that very file after -- to delete it",
        [OMIT_SOME_VALUES] = "would lose for good each value whose placeholder the guest dropped; name that very file "
                             "after -- to apply it",
        [OMIT_UNSEEN] = "would lose for good all in it that the guest did not see; name that very file after -- to "
                        "apply it",
        [OMIT_OUTDATED] = "has credentials, and changed on the host too; merge it by hand, then discard it",
    };

    return reasons[omission];
}

bool change_is_boilerplate(const struct change *change)
{
    struct span path = span_of(change->path), name = span_take_last(&path, '/');

    if (change->action != ACTION_ADD || change->place.git_len == 0)
        return false;
    if (S_ISDIR(change->guest.mode))
        return span_is(name, "hooks");
    return span_ends(path, "/hooks") && span_ends(name, ".sample");
}

static bool is_listed_under(const struct change *change, enum omission omission)
{
    if (change->rewrite && change->is_partial && !change->omission)
        return omission == OMIT_CONTROL;
    return change->action != ACTION_NONE && change->omission == omission && !change->is_implied &&
           !change_is_boilerplate(change);
}

void review_list_omissions(const struct review *review, struct strv *warnings)
{
    for (enum omission omission = OMIT_NOTHING + 1; omission < OMIT_UNASKED; omission++) {
        AUTO_PATH_LIST struct path_list paths = { 0 };

        FOR_EACH (const struct change, change, review->changes, review->count)
            if (is_listed_under(change, omission))
                path_list_add(&paths, review_show_path(review, change->path).text);
        if (paths.count)
            strv_printf(warnings, "left out %s: %s", path_list_end(&paths), omission_reason(omission));
        warnings->failed |= paths.text.failed;
    }
}
