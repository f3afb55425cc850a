#include "workspace/view/vetting.h"

#include "base/tree.h"
#include "workspace/git/config.h"
#include "workspace/git/lock.h"
#include "workspace/git/vet.h"
#include "workspace/git/vet_index.h"
#include "workspace/view/attributes.h"
#include "workspace/view/hold.h"
#include "workspace/view/saving.h"

#include <stdio.h>

/* The host's git holds its lock for well under a millisecond. */
#define LOCK_PATIENCE_MS 100

/* A file of the host's as it was, since its node does not last while a version of it is held. */
struct vetted_stamp {
    uint64_t device, inode, size, modified_ns;
    bool is_made; /* by this guest */
    bool is_base; /* of the version that is held */
};

static struct vetted_stamp *find_vetted(const struct view *view, const struct stat *host)
{
    struct node_stamp stamp = node_stamp_of(host);

    FOR_EACH (struct vetted_stamp, file, view->vetted, view->vetted_count)
        if (host->st_mode && file->device == host->st_dev && file->inode == host->st_ino && file->size == stamp.size &&
            file->modified_ns == stamp.modified_ns)
            return file;
    return NULL;
}

/* A file that cannot be remembered counts as the host's own, and as changed by the host. */
static void remember(struct view *view, struct vetted_stamp *slot, const struct stat *host, bool is_made, bool is_base)
{
    struct node_stamp stamp = node_stamp_of(host);

    if (slot || (view->vetted_count < VIEW_MAX_VETTED_FILES && (slot = APPEND(view->vetted, view->vetted_count))))
        *slot = (struct vetted_stamp){ host->st_dev, host->st_ino, stamp.size, stamp.modified_ns, is_made, is_base };
}

void vetting_note_base(struct view *view, const struct stat *host, bool is_made)
{
    struct vetted_stamp *known = find_vetted(view, host);

    remember(view, known, host, is_made || (known && known->is_made), true);
}

int vetting_read(struct view *view, struct view_node *node, struct buf *out)
{
    AUTO_CLOSE int fd = S_ISREG(node->mode) ? node_open(view, node, O_RDONLY, &(struct stat){ 0 }) : -EINVAL;
    struct span bytes;
    int r = fd < 0 ? fd : content_serve(view, node, fd, 0, GIT_CONFIG_MAX_BYTES + 1, &bytes);

    buf_clear(out);
    if (r < 0 || bytes.len > GIT_CONFIG_MAX_BYTES)
        return r < 0 ? r : -EFBIG;
    buf_add(out, bytes);
    return buf_status(out);
}

static int read_hosts(const struct view_entry *entry, struct buf *out)
{
    if (!S_ISREG(entry->host.st_mode))
        return entry->host.st_mode ? -EINVAL : 0;

    AUTO_CLOSE int fd = tree_open(entry->host_fd, entry->name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? fd : S_ISREG(fd_type(fd)) ? fd_read_all(fd, out, GIT_CONFIG_MAX_BYTES) : -EINVAL;
}

static int admit(struct view *view, const struct view_entry *entry, struct vet_change change, struct buf *out)
{
    const struct vetted_stamp *known = find_vetted(view, &entry->host);

    change.path = entry->path;
    change.host_exists = entry->host.st_mode;
    change.is_guests = !entry->host.st_mode || (known && known->is_made);
    return vet_admit(&view->rules, &change, out);
}

bool vetting_admits_removal(struct view *view, const struct view_entry *entry)
{
    AUTO_BUF struct buf host = { 0 };
    AUTO_BUF struct buf admitted = { 0 };

    return entry->verdict.writing == WRITING_VETTED && S_ISREG(entry->host.st_mode) && read_hosts(entry, &host) == 0 &&
           admit(view, entry,
                 (struct vet_change){
                     .host = buf_span(&host), .before = buf_span(&host), .after = SPAN(""), .is_removal = true },
                 &admitted) == 0;
}

/* Returns 1 once the lock has become the host's file, or 0 if the host's stays. Leaves the host's text in `text`. */
static int replace_hosts(struct view *view, struct view_entry *entry, const char *lock, int lock_fd,
                         struct vet_change change, struct buf *text)
{
    AUTO_BUF struct buf host = { 0 };
    int r;

    if ((r = entry_look(view, entry, entry->name)) < 0 || (r = read_hosts(entry, &host)) < 0)
        return r;
    change.host = buf_span(&host);
    if ((r = admit(view, entry, change, text)) <= 0)
        return r < 0 ? r : -EPERM;
    if (entry->host.st_mode && span_equal(buf_span(text), change.host))
        return 0;
    if ((r = fd_write_all(lock_fd, buf_span(text))) < 0 ||
        fchmod(lock_fd, (entry->host.st_mode ? entry->host.st_mode : entry->layer.st_mode) & DEFFILEMODE) < 0)
        return r < 0 ? r : -errno;
    attributes_give_owner(view, entry, false, entry->host_fd, lock, view->uid, view->gid);
    if ((r = saving_before_remove(view, entry)) < 0 || (r = saving_before_create(view, entry)) < 0 ||
        (r = saving_after_entry(view, entry, renameat(entry->host_fd, lock, entry->host_fd, entry->name))) < 0)
        return r;
    return 1;
}

/* Ends the holding if the guest would read the same without it. Otherwise the host's new file becomes the base. */
static void conclude(struct view *view, struct view_node *node, struct view_entry *entry, struct span host,
                     struct span guests, bool moves_base)
{
    const struct view_root *root = &view->roots[node->root];
    const char *path = root_relative(root, entry->path);
    struct judgement judgement = { entry->host };
    struct snapshot snapshot = { 0 };

    span_copy(span_of(entry->path), judgement.path, sizeof(judgement.path));
    if (entry_judge(view, entry, entry->host.st_mode) < 0)
        return;
    judgement.verdict = entry->verdict;

    int r = content_make_snapshot(view, &judgement, host, &snapshot);
    if (r == 0 && vet_is_same(entry->path, buf_span(&snapshot.served.content), guests)) {
        if (hold_remove(view, entry, false) == 0 && hold_redirect(view, node, entry) == 0)
            content_refresh(view, node);
    } else if (r == 0 && moves_base && held_note_base(root->held, path, &entry->host) == 0 && snapshot.is_stand_in) {
        held_note_stand_in(root->held, path, &entry->host, &snapshot.served.swaps, snapshot.served.is_lossy);
    }
    stand_in_free(&snapshot.served);
}

void vetting_settle(struct view *view, struct view_node *node, struct span before)
{
    AUTO_BUF struct buf after = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char name[NAME_MAX + 1], lock[NAME_MAX + 1];
    DECLARE_ENTRY(entry);

    if (!node->is_held || entry_of_node(view, node, &entry) < 0 || entry.host_fd < 0 ||
        entry_judge(view, &entry, node->mode) < 0 || entry.verdict.writing != WRITING_VETTED ||
        vet_is_lock(entry.path) || vetting_read(view, node, &after) < 0 ||
        !span_copy(span_of(entry.name), name, sizeof(name)))
        return;
    entry.name = name;

    AUTO_CLOSE int lock_fd = git_lock_take(entry.host_fd, name, LOCK_PATIENCE_MS, lock);
    if (lock_fd < 0)
        return;

    int r = entry_look(view, &entry, name);
    struct vetted_stamp *known = find_vetted(view, &entry.host);
    bool is_made = !entry.host.st_mode || (known && known->is_made);
    bool is_base = !entry.host.st_mode || (known && known->is_base);
    if (r == 0)
        r = replace_hosts(view, &entry, lock, lock_fd,
                          (struct vet_change){ .before = before, .after = buf_span(&after) }, &text);
    if (r <= 0)
        unlinkat(entry.host_fd, lock, 0);
    else
        remember(view, known, &entry.host, is_made, is_base);
    /* If the host has changed its file since the base, that stays a conflict for `apply`. */
    if (r >= 0)
        conclude(view, node, &entry, buf_span(&text), buf_span(&after), r > 0 && is_base);
}

bool vetting_admits_index(struct view *view, struct view_node *node, const struct view_entry *entry)
{
    struct stat status = { 0 };
    char dir[PATH_MAX];
    AUTO_CLOSE int fd = S_ISREG(node->mode) ? node_open(view, node, O_RDONLY, &status) : -EINVAL;

    /* Under another name it could be changed later, and a copy of a stand-in has other bytes than these. */
    return status.st_nlink == 1 && (node->is_held || !content_is_replaced(node)) && path_parent(dir, entry->path) &&
           vet_index_file(dir, fd) > 0;
}

void vetting_settle_index(struct view *view, struct view_node *node)
{
    char name[NAME_MAX + 1];
    DECLARE_ENTRY(entry);

    if (!node->is_held || entry_of_node(view, node, &entry) < 0 || entry.host_fd < 0 ||
        entry_judge(view, &entry, node->mode) < 0 || entry.verdict.writing != WRITING_THROUGH ||
        !entry.verdict.is_index || !span_copy(span_of(entry.name), name, sizeof(name)))
        return;
    entry.name = name;
    if (vetting_admits_index(view, node, &entry) && hold_copy(view, node, &entry, 0) == 0 &&
        hold_remove(view, &entry, false) == 0)
        hold_redirect(view, node, &entry);
}
