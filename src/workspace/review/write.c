/*
 * Writes the due changes to the workspace, so that a kill or a power cut at any point loses nothing.
 *
 * Each file is made whole as a draft beside its place. Many drafts share one flush, and only then are they renamed.
 * Each pass is on the disk before the next begins, and the caller saves its record after the last. If that never
 * happens, the next scan finds that both sides agree on what was written.
 */
#include "workspace/review/write.h"

#include "base/attributes.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/message.h"
#include "workspace/review/rewrite.h"

#include <stdio.h>

/* Past this size the drafts are put in place, as the old files take room until then. */
#define DRAFTS_MAX_BYTES (256 * MIB)

struct change_writer {
    struct review *review;
    const struct attribute_proxy *proxy;
    struct flush flush;
    size_t first_draft, draft_count; /* `first_draft` is an index into the review's changes */
    uint64_t draft_bytes;
};

/* Between any two passes, git finds every object that a ref names, and a moved file is in at least one place. */
enum write_pass {
    PASS_CLEAR,
    PASS_WRITE,
    PASS_POINT,
    PASS_DELETE,
};

static enum write_pass pass_of(const struct change *change)
{
    if (change->action == ACTION_DELETE)
        return change->is_in_the_way ? PASS_CLEAR : PASS_DELETE;
    if (!S_ISDIR(change->guest.mode) && (change->place.role == ROLE_GIT || change->place.role == ROLE_REFS))
        return PASS_POINT;
    return PASS_WRITE;
}

struct change_draft {
    char name[NAME_MAX];
};

static struct change_draft draft_of(const struct review *review, const struct change *change)
{
    struct change_draft draft;

    snprintf(draft.name, sizeof(draft.name), "%s.%zu", review->draft_name, (size_t)(change - review->changes));
    return draft;
}

/* A request to the attribute proxy is only these descriptors, and an answer only its type, which is the errno. */
enum {
    OLD_FD,
    NEW_FD,
    FD_COUNT,
};

static _Noreturn void serve_attributes(int fd)
{
    /* Close the helper's descriptors, or the helper's caller would wait for this process too. */
    if (dup2(fd, STDIN_FILENO) < 0 || close_range(STDIN_FILENO + 1, ~0U, 0) < 0)
        _exit(EXIT_FAILURE);
    for (;;) {
        AUTO_MESSAGE struct message request = { 0 };

        if (message_receive(STDIN_FILENO, &request) < 0 || request.fd_count != FD_COUNT)
            _exit(EXIT_SUCCESS);
        message_send(STDIN_FILENO, (uint32_t)-attributes_keep(request.fds[OLD_FD], request.fds[NEW_FD]), SPAN(""), NULL,
                     0);
    }
}

int attribute_proxy_start(struct attribute_proxy *proxy, struct error *error)
{
    int r = process_fork(&proxy->process, &proxy->fd, error);

    if (r == 0 && !proxy->process.pid)
        serve_attributes(proxy->fd);
    return r;
}

void attribute_proxy_end(struct attribute_proxy *proxy)
{
    if (!proxy->process.pid)
        return;
    fd_close(&proxy->fd);
    process_wait(&proxy->process);
}

/* If the host's file is no longer the one that was seen, check_host() finds that out before the rename. */
static int keep_attributes(const struct attribute_proxy *proxy, int dir_fd, const struct change *change, int new_fd)
{
    AUTO_CLOSE int old_fd = tree_open(dir_fd, path_base(change->path), O_PATH);
    AUTO_MESSAGE struct message answer = { 0 };
    struct stamp old;
    int r = old_fd < 0 ? old_fd : stamp_take(old_fd, "", &old);

    if (r < 0 || !S_ISREG(old.mode) || !attributes_differ(old_fd, new_fd))
        return r == -ENOENT ? 0 : r;
    if (!proxy->process.pid)
        return attributes_keep(old_fd, new_fd);
    if ((r = message_send(proxy->fd, 0, SPAN(""), (int[]){ [OLD_FD] = old_fd, [NEW_FD] = new_fd }, FD_COUNT)) < 0 ||
        (r = message_receive(proxy->fd, &answer)) < 0)
        return r;
    return -(int)answer.type;
}

static int draft_file(struct change_writer *writer, int dir_fd, const char *draft, struct change *change)
{
    const struct review *review = writer->review;
    AUTO_CLOSE int fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    uint32_t mode =
        change->rewrite && change->rewrite->is_vetted && change->host.mode ? change->host.mode : change->guest.mode;
    int r = fd < 0            ? -errno
            : change->rewrite ? fd_write_all(fd, buf_span(&change->rewrite->content))
                              : content_copy(review->layer_fd, change->path, &change->guest, fd, &change->digest);

    if (r < 0 || fchown(fd, review->uid, review->gid) < 0)
        return r < 0 ? r : -errno;
    if (S_ISREG(change->host.mode) && (r = keep_attributes(writer->proxy, dir_fd, change, fd)) < 0)
        return r;
    if (fchmod(fd, mode & ACCESSPERMS) < 0)
        return -errno;
    flush_add(&writer->flush, fd);
    return close(fd_take(&fd)) < 0 ? -errno : 0;
}

static int draft_link(const struct review *review, int dir_fd, const char *draft, struct change *change)
{
    AUTO_BUF struct buf target = { 0 };
    int r = content_digest(review->layer_fd, change->path, &change->guest, &change->digest);

    if (r < 0 || (r = content_read(review->layer_fd, change->path, &change->guest, &target)) < 0)
        return r;
    if (!digest_is_of(&change->digest, buf_span(&target)))
        return -ESTALE;
    if (symlinkat(buf_string(&target), dir_fd, draft) < 0 ||
        fchownat(dir_fd, draft, review->uid, review->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return 0;
}

/* Sets only the permissions. The set-group-id and sticky bits stay as the host has them, or hands them down. */
static int set_folder_mode(int fd, uint32_t mode)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || fchmod(fd, (status.st_mode & (S_ISGID | S_ISVTX)) | (mode & ACCESSPERMS)) < 0)
        return -errno;
    return 0;
}

static int draft_folder(const struct review *review, int dir_fd, const char *draft, const struct change *change)
{
    AUTO_CLOSE int fd = mkdirat(dir_fd, draft, 0700) < 0 ? -errno : tree_open_folder(dir_fd, draft);

    if (fd < 0)
        return fd;
    return fchown(fd, review->uid, review->gid) < 0 ? -errno : set_folder_mode(fd, change->guest.mode);
}

static int remove_draft(int dir_fd, const char *draft)
{
    if (unlinkat(dir_fd, draft, 0) == 0 || errno == ENOENT)
        return 0;
    return errno == EISDIR && unlinkat(dir_fd, draft, AT_REMOVEDIR) == 0 ? 0 : -errno;
}

/* -ESTALE if the host's file has changed since the review. Called as late as can be, as the user may be editing. */
static int check_host(int dir_fd, const struct change *change)
{
    struct stamp now;
    int r = stamp_take(dir_fd, path_base(change->path), &now);

    if (r < 0)
        return r;
    return stamp_equal(&now, &change->host) || (S_ISDIR(now.mode) && S_ISDIR(change->host.mode)) ? 0 : -ESTALE;
}

static int remove_hosts(int dir_fd, const struct change *change)
{
    if (unlinkat(dir_fd, path_base(change->path), S_ISDIR(change->host.mode) ? AT_REMOVEDIR : 0) == 0)
        return 0;
    return errno == ENOTEMPTY ? -ESTALE : -errno;
}

/* Returns 1 if the change is to be written now, 0 if not, or a negative errno. */
static int admit(const struct review *review, int dir_fd, struct change *change)
{
    int r;

    /* An index is judged again, as a config that was written just now may have changed its repository's hash. */
    if ((r = review_guard_index(review, change)) < 0 || change->omission == OMIT_INDEX || change->omission == OMIT_HASH)
        return r;
    r = check_host(dir_fd, change);
    return r < 0 ? r : review->gate ? review->gate->admit(review->gate->context, change, dir_fd) : 1;
}

static void note_done(struct change_writer *writer, int dir_fd, struct change *change)
{
    const struct change_gate *gate = writer->review->gate;

    flush_add_folder(&writer->flush, dir_fd);
    change->is_done = true;
    /* Without a stamp, the note will say that the host's file has changed since. */
    if (change->rewrite)
        stamp_take(dir_fd, path_base(change->path), &change->rewrite->next.host);
    if (gate)
        gate->note_done(gate->context, change, dir_fd);
}

/* Renames the draft over the host's file. After a failure, the draft is removed. */
static int put_in_place(struct change_writer *writer, int dir_fd, struct change *change)
{
    struct change_draft draft = draft_of(writer->review, change);
    int r = admit(writer->review, dir_fd, change);

    if (r <= 0) {
        remove_draft(dir_fd, draft.name);
        return r;
    }
    r = change->host.mode && S_ISDIR(change->host.mode) != S_ISDIR(change->guest.mode) ? remove_hosts(dir_fd, change)
                                                                                       : 0;
    if (r == 0 && renameat(dir_fd, draft.name, dir_fd, path_base(change->path)) < 0)
        r = -errno;
    if (r < 0)
        remove_draft(dir_fd, draft.name);
    else
        note_done(writer, dir_fd, change);
    return r;
}

static int place_draft(struct change_writer *writer, struct change *change, bool is_wanted)
{
    const struct review *review = writer->review;
    AUTO_CLOSE int dir_fd = tree_open_parent(review->workspace_fd, change->path);

    change->is_drafted = false;
    if (dir_fd < 0 || !is_wanted)
        return dir_fd < 0 ? dir_fd : remove_draft(dir_fd, draft_of(review, change).name);

    int r = put_in_place(writer, dir_fd, change);
    if (r != -ESTALE || !review->spares_conflicts)
        return r;
    /* The host has edited the file since the review. */
    change->omission = OMIT_CONFLICT;
    return 0;
}

/* Flushes the drafts and renames them. After the first failure, it removes the rest. */
static int place_drafts(struct change_writer *writer, struct error *error)
{
    int r = writer->draft_count ? flush_wait(&writer->flush) : 0;

    if (r < 0)
        r = review_fail(error, r, "flush", "");
    for (struct change *change = &writer->review->changes[writer->first_draft]; writer->draft_count; change++) {
        if (!change->is_drafted)
            continue;
        writer->draft_count--;

        int placed = place_draft(writer, change, r == 0);
        if (r == 0 && placed < 0)
            r = review_fail(error, placed, "write", change->path);
    }
    writer->draft_bytes = 0;
    return r;
}

/* Carries out one change. A file or a link is only drafted, for place_drafts() to rename. */
static int write_change(struct change_writer *writer, struct change *change)
{
    const struct review *review = writer->review;
    AUTO_CLOSE int dir_fd = tree_open_parent(review->workspace_fd, change->path);
    struct change_draft draft = draft_of(review, change);
    uint32_t mode = change->guest.mode;
    int r;

    if (dir_fd < 0)
        return dir_fd;
    if (change->action == ACTION_DELETE) {
        if ((r = admit(review, dir_fd, change)) > 0 && (r = remove_hosts(dir_fd, change)) == 0)
            note_done(writer, dir_fd, change);
        return r;
    }
    if (S_ISDIR(mode) && S_ISDIR(change->host.mode)) {
        AUTO_CLOSE int fd = tree_open_folder(dir_fd, path_base(change->path));

        if ((r = fd < 0 ? fd : admit(review, dir_fd, change)) > 0 && (r = set_folder_mode(fd, mode)) == 0) {
            flush_add_folder(&writer->flush, fd);
            note_done(writer, dir_fd, change);
        }
        return r;
    }
    r = S_ISDIR(mode)   ? draft_folder(review, dir_fd, draft.name, change)
        : S_ISLNK(mode) ? draft_link(review, dir_fd, draft.name, change)
                        : draft_file(writer, dir_fd, draft.name, change);
    if (r < 0)
        remove_draft(dir_fd, draft.name);
    if (r < 0 || S_ISDIR(mode))
        return r < 0 ? r : put_in_place(writer, dir_fd, change);
    if (writer->draft_count++ == 0)
        writer->first_draft = (size_t)(change - review->changes);
    writer->draft_bytes += change->guest.size;
    change->is_drafted = true;
    return 0;
}

static int write_one(struct change_writer *writer, struct change *change, struct error *error)
{
    int r = helper_is_abandoned() ? -ECANCELED : write_change(writer, change);

    /* Placing the drafts frees the files that they replace, which may make room. */
    if ((r == -ENOSPC || r == -EDQUOT) && writer->draft_count) {
        if ((r = place_drafts(writer, error)) < 0)
            return r;
        r = write_change(writer, change);
    }
    if (r < 0)
        return review_fail(error, r, change->action == ACTION_DELETE ? "delete" : "write", change->path);
    return writer->draft_bytes >= DRAFTS_MAX_BYTES ? place_drafts(writer, error) : 0;
}

static int write_pass(struct change_writer *writer, enum write_pass pass, struct error *error)
{
    struct review *review = writer->review;
    bool is_backwards = pass == PASS_CLEAR || pass == PASS_DELETE;
    int r = 0;

    for (size_t i = 0; i < review->count && r == 0; i++) {
        struct change *change = &review->changes[is_backwards ? review->count - 1 - i : i];

        if (change_is_due(change) && pass_of(change) == pass)
            r = write_one(writer, change, error);
    }

    /* Place the drafts after a failure too, since every remaining draft is whole. */
    int placed = place_drafts(writer, r < 0 ? NULL : error), flushed = flush_wait(&writer->flush);
    for (size_t i = 0; i < review->count && flushed < 0; i++)
        review->changes[i].is_done = false;
    return r < 0 ? r : placed < 0 ? placed : flushed < 0 ? review_fail(error, flushed, "flush", "") : 0;
}

int review_write(struct review *review, const struct attribute_proxy *proxy, struct error *error)
{
    struct change_writer writer = { review, proxy };
    int r = 0;

    for (size_t i = 0; i < review->drafts.count; i++) {
        const char *path = review->drafts.items[i];
        AUTO_CLOSE int fd = tree_open_parent(review->workspace_fd, path);

        if ((r = fd < 0 ? fd : remove_draft(fd, path_base(path))) < 0)
            return review_fail(error, r, "remove the earlier draft", path);
    }
    for (enum write_pass pass = PASS_CLEAR; pass <= PASS_DELETE && r == 0; pass++)
        r = write_pass(&writer, pass, error);
    return r;
}

int review_flush_layer(const struct review *review, struct error *error)
{
    struct flush flush = { 0 };

    FOR_EACH (const struct change, change, review->changes, review->count) {
        bool is_file = S_ISREG(change->guest.mode);

        if (change->omission || (!is_file && change->action == ACTION_NONE))
            continue;

        /* What a running guest has removed meanwhile is a change for the next scan. */
        AUTO_CLOSE int dir_fd = tree_open_parent(review->layer_fd, change->path);
        AUTO_CLOSE int fd = is_file ? content_open(review->layer_fd, change->path, &change->guest) : -1;
        if (dir_fd >= 0)
            flush_add_folder(&flush, dir_fd);
        if (fd >= 0)
            flush_add(&flush, fd);
    }

    int r = flush_wait(&flush);
    return r < 0 ? error_set(error, r, "flush the sandbox's changes to the disk") : 0;
}
