#include "workspace/view/content.h"

#include "workspace/view/file.h"

#define SEARCH_CHUNK_BYTES (256 * KIB)

static void snapshot_free(struct snapshot *snapshot)
{
    stand_in_free(&snapshot->served);
}

void content_forget(struct view *view, struct view_node *node)
{
    if (!node->snapshot)
        return;
    view->snapshot_bytes -= buf_len(&node->snapshot->served.content);
    snapshot_free(node->snapshot);
    free(TAKE(node->snapshot));
}

/* Replaces `out` with up to `len` bytes, which are fewer only at the end of the file. */
static int read_range(int fd, uint64_t offset, size_t len, struct buf *out)
{
    buf_clear(out);
    out->failed = false;

    char *room = buf_reserve(out, len);
    size_t done = 0;

    if (!room)
        return -ENOMEM;
    for (ssize_t count = 1; done < len && count > 0; done += (size_t)count)
        if ((count = pread(fd, room + done, len - done, (off_t)(offset + done))) < 0)
            return -errno;
    buf_commit(out, done);
    return 0;
}

static int mask_all(const struct view *view, struct buf *bytes, uint64_t offset, struct value_swaps *swaps)
{
    return buf_len(bytes) ? value_mask_apply(view->values, bytes->memory + bytes->start, buf_len(bytes), offset, swaps)
                          : 0;
}

static int copy_as_it_is(const struct view *view, struct span bytes, struct snapshot *out)
{
    int r = stand_in_mask(bytes, view->values, &out->served);

    out->is_stand_in = r > 0;
    return MIN(r, 0);
}

int content_make_snapshot(struct view *view, const struct judgement *judgement, struct span bytes, struct snapshot *out)
{
    int r = judgement->verdict.reading != READING_CREDENTIAL ? 0
            : judgement->path[0] ? judge_content(view->judge, judgement->path, &judgement->status, &judgement->verdict,
                                                 bytes, view->values, &out->served)
                                 : (out->served.is_lossy = true);

    if (r <= 0)
        return r < 0 ? r : copy_as_it_is(view, bytes, out);
    out->is_stand_in = true;
    /* A stand-in may be made of git's blob, or of what the keeper sent, and either can have a value. */
    r = mask_all(view, &out->served.content, 0, NULL);
    return MIN(r, 0);
}

static bool is_layered(const struct view *view, const struct view_node *node)
{
    return view->rules.shares[node->share].is_layered;
}

static bool have_same_content(const struct snapshot *a, const struct snapshot *b)
{
    return span_equal(buf_span(&a->served.content), buf_span(&b->served.content));
}

/* Takes over `fresh`. */
static int keep_snapshot(struct view *view, struct view_node *node, struct snapshot *fresh)
{
    bool is_same = node->snapshot && have_same_content(node->snapshot, fresh);

    content_forget(view, node);
    if (view->snapshot_bytes + buf_len(&fresh->served.content) > VIEW_MAX_SNAPSHOT_BYTES ||
        !(node->snapshot = malloc(sizeof(*node->snapshot))))
        return -ENOMEM;
    *node->snapshot = *fresh;
    *fresh = (struct snapshot){ 0 };
    view->snapshot_bytes += buf_len(&node->snapshot->served.content);
    node->is_cached &= is_same;
    return 0;
}

static int take_snapshot(struct view *view, struct view_node *node, int fd, const struct judgement *judgement)
{
    AUTO(snapshot_free) struct snapshot fresh = { 0 };
    AUTO_BUF struct buf bytes = { 0 };
    bool is_news = !node->is_judged, is_guests = node->is_guests && !judgement->verdict.is_source;
    int r = read_range(fd, 0, MIN((size_t)judgement->status.st_size, STAND_IN_MAX_BYTES) + 1, &bytes);

    if (r < 0 || (is_guests && (r = copy_as_it_is(view, buf_span(&bytes), &fresh)) < 0))
        return r;
    /* So large a file of the guest's own is told from the host's by its stamp alone. */
    if (is_guests && buf_len(&bytes) > STAND_IN_MAX_BYTES) {
        content_forget(view, node);
        return 0;
    }
    if (is_guests && node->snapshot && !have_same_content(node->snapshot, &fresh)) {
        node_doubt(node);
        snapshot_free(&fresh);
        fresh = (struct snapshot){ 0 };
        is_guests = false;
    }
    if (!is_guests && judgement->verdict.reading == READING_REFUSED) {
        content_forget(view, node);
        return 0;
    }
    if ((!is_guests && (r = content_make_snapshot(view, judgement, buf_span(&bytes), &fresh)) < 0))
        return r;
    /* The judge has let a large file be as it is, and `bytes` has only its start. */
    if (!fresh.is_stand_in && buf_len(&bytes) > STAND_IN_MAX_BYTES) {
        content_forget(view, node);
        return 0;
    }
    if ((r = keep_snapshot(view, node, &fresh)) < 0 || !judgement->path[0])
        return r;
    if (!node->snapshot->is_stand_in) {
        commit_guard_forget(view->commits, judgement->path);
        return 0;
    }
    if ((r = commit_guard_note_stand_in(view->commits, judgement->path, &node->snapshot->served)) < 0)
        return r;
    /* The view does not see overlayfs copy a file up, so any stand-in that is read may come back changed. */
    return is_layered(view, node) && (is_news || !node->is_cached) ? content_note_stand_in(view, node, judgement) : 0;
}

/* Gives a descriptor for reading: the open file's, or else a new one, which `own_fd` takes. */
static int borrow_fd(struct view *view, struct view_node *node, int *own_fd)
{
    struct stat status;

    if (node->file)
        return node->file->fd;
    return *own_fd >= 0 ? *own_fd : (*own_fd = node_open(view, node, O_RDONLY, &status));
}

static int judge_bytes(struct view *view, struct view_node *node, bool rereads, struct judgement *out)
{
    struct path_verdict *verdict = &out->verdict;
    AUTO_CLOSE int own_fd = -1;
    int fd, r;

    if (verdict->reading == READING_PLAIN && !verdict->is_shown && !node->is_guests && out->status.st_size > 0 &&
        (size_t)out->status.st_size <= JUDGE_HEAD_MAX_FILE_BYTES && (!node->is_judged || node->is_key)) {
        char head[JUDGE_HEAD_BYTES];
        ssize_t len = (fd = borrow_fd(view, node, &own_fd)) < 0 ? 0 : pread(fd, head, sizeof(head), 0);

        if (fd < 0 || len < 0)
            return fd < 0 ? fd : -errno;
        judge_head(span_make(head, (size_t)len), verdict);
        explicit_bzero(head, (size_t)len);
        node->is_key = verdict->reading == READING_CREDENTIAL;
    }
    if (verdict->reading == READING_PLAIN || (verdict->reading == READING_REFUSED && !node->is_guests)) {
        node->is_cached &= !node->snapshot;
        content_forget(view, node);
    } else if (rereads || !node->is_judged || !node->snapshot) {
        if ((fd = borrow_fd(view, node, &own_fd)) < 0 || (r = take_snapshot(view, node, fd, out)) < 0)
            return fd < 0 ? fd : r;
    }
    node->is_refused = verdict->reading == READING_REFUSED && !node->is_guests;
    return 0;
}

static int judge_node(struct view *view, struct view_node *node, bool rereads, struct judgement *out)
{
    bool was_hidden = node->is_hidden;
    int r;

    if ((r = node_stat(view, node, &out->status)) < 0)
        return r;
    node_observe(node, &out->status);
    if (node->generation != view->generation)
        node->is_judged = node->is_searched = node->is_cached = false;
    node->generation = view->generation;
    if ((r = node_judge(view, node, &out->status, &out->verdict, out->path)) < 0)
        return r;
    /* Password managers serve env files through FIFOs. The guest's end would lead nowhere, and a reader would hang. */
    node->is_hidden = out->verdict.reading == READING_HIDDEN ||
                      (S_ISFIFO(node->mode) && out->verdict.reading != READING_PLAIN && !node->is_made);
    node->is_cached &= node->is_hidden == was_hidden;
    if (S_ISREG(node->mode) && !node->is_hidden && !node->is_held)
        return judge_bytes(view, node, rereads, out);
    node->is_refused = false;
    /* The keeper may have sent what a FIFO gave it, masked. */
    if (node->is_hidden && out->verdict.reading == READING_CREDENTIAL) {
        AUTO(snapshot_free) struct snapshot fresh = { 0 };

        if ((r = content_make_snapshot(view, out, SPAN(""), &fresh)) < 0 || (r = keep_snapshot(view, node, &fresh)) < 0)
            return r;
    } else {
        content_forget(view, node);
    }
    if (node->is_hidden && !was_hidden && !S_ISDIR(node->mode) && out->path[0])
        return commit_guard_note_stand_in(view->commits, out->path, &(struct stand_in){ 0 });
    return 0;
}

int content_judge(struct view *view, struct view_node *node, bool rereads, struct judgement *out)
{
    off_t known_size = content_size(node, (off_t)node->seen.size);
    int r = judge_node(view, node, rereads, out);

    node->is_judged = r == 0;
    if (content_size(node, (off_t)node->seen.size) != known_size)
        replay_drop_attributes(view, node);
    return r;
}

void content_refresh(struct view *view, struct view_node *node)
{
    struct judgement judgement;

    /* A failure comes again when the file is opened. */
    if (!node->is_judged || node->generation != view->generation)
        content_judge(view, node, false, &judgement);
}

off_t content_size(const struct view_node *node, off_t host_size)
{
    if (node->snapshot)
        return (off_t)buf_len(&node->snapshot->served.content);
    return node->is_hidden && !S_ISDIR(node->mode) ? 0 : host_size;
}

bool content_is_replaced(const struct view_node *node)
{
    return node->is_hidden || node->is_refused || (node->snapshot && node->snapshot->is_stand_in);
}

/* Returns 1 if the file has a brokered value, 0 if not, or a negative errno. With `swaps`, finds them all. */
static int search(struct view *view, int fd, uint64_t size, struct value_swaps *swaps)
{
    AUTO_BUF struct buf chunk = { 0 };
    size_t margin = value_mask_margin(view->values);
    int found = 0;

    for (uint64_t offset = 0; offset < size && (swaps || !found); offset += SEARCH_CHUNK_BYTES) {
        off_t data = offset ? lseek(fd, (off_t)offset, SEEK_DATA) : 0;

        if (data < 0 && errno == ENXIO)
            break;
        /* Skip a hole, but for a margin, as a value in UTF-16 can start with a zero. */
        if (data > 0 && (uint64_t)data > offset + margin)
            offset = (uint64_t)data - margin;

        int r = read_range(fd, offset, MIN(SEARCH_CHUNK_BYTES, size - MIN(size, offset)) + margin, &chunk);
        if (r < 0 || (r = mask_all(view, &chunk, offset, swaps)) < 0)
            return r;
        found |= r;
    }
    return found;
}

int content_is_stand_in(struct view *view, struct view_node *node, const struct judgement *judgement)
{
    AUTO_CLOSE int own_fd = -1;

    if (node->is_held || content_is_replaced(node) || node->snapshot || !S_ISREG(node->mode) || !view->values)
        return !node->is_held && content_is_replaced(node);
    if (node->is_searched)
        return node->has_value;

    int fd = borrow_fd(view, node, &own_fd), r = fd < 0 ? fd : search(view, fd, node->seen.size, NULL);
    if (r < 0)
        return r;
    node->has_value = r;
    if (r && judgement->path[0] && (r = commit_guard_note_masked(view->commits, judgement->path, fd, view->values)) < 0)
        return r;
    node->is_searched = true;
    return node->has_value;
}

int content_note_stand_in(struct view *view, struct view_node *node, const struct judgement *judgement)
{
    const struct view_root *root = &view->roots[node->root];
    AUTO_STAND_IN struct stand_in found = { .is_lossy = content_is_replaced(node) };
    const struct stand_in *served = node->snapshot ? &node->snapshot->served : &found;
    AUTO_CLOSE int own_fd = -1;

    if (!root->held || !judgement->path[0])
        return 0;
    if (!content_is_replaced(node)) {
        int fd = borrow_fd(view, node, &own_fd), r = fd < 0 ? fd : search(view, fd, node->seen.size, &found.swaps);

        if (r < 0)
            return r;
    }
    return held_note_stand_in(root->held, root_relative(root, judgement->path), &judgement->status, &served->swaps,
                              served->is_lossy);
}

/* A read has met a value, so the whole file counts as a stand-in from now on. */
static int note_value(struct view *view, struct view_node *node)
{
    struct judgement judgement;

    if (node->is_held || (node->is_searched && node->has_value))
        return 0;
    node->is_searched = false;

    int r = content_judge(view, node, false, &judgement);
    if (r == 0 && (r = content_is_stand_in(view, node, &judgement)) > 0 && is_layered(view, node))
        r = content_note_stand_in(view, node, &judgement);
    return MIN(r, 0);
}

bool content_awaits_search(const struct view *view, const struct view_node *node)
{
    /* `diff` prints no line of a larger file. */
    return view->values && is_layered(view, node) && S_ISREG(node->mode) && !node->is_held && !node->snapshot &&
           !node->is_hidden && !node->is_refused && node->seen.size <= STAND_IN_MAX_BYTES &&
           (!node->is_searched || node->generation != view->generation);
}

void content_search_ahead(struct view *view, struct view_node *node)
{
    if (content_awaits_search(view, node)) {
        node->is_searched = false;
        note_value(view, node);
    }
}

int content_serve(struct view *view, struct view_node *node, int fd, uint64_t offset, size_t len, struct span *out)
{
    size_t margin = value_mask_margin(view->values), before = (size_t)MIN(offset, margin);
    bool is_read = !node->snapshot && !node->is_hidden && !node->is_refused;
    struct judgement judgement;
    int r = is_read ? read_range(fd, offset - before, before + len + margin, &view->scratch) : 0;

    /* Look only after the read: then no bytes are served that came later than the judgement. */
    if (r < 0 || fstat(fd, &judgement.status) < 0)
        return r < 0 ? r : -errno;
    node_observe(node, &judgement.status);
    if ((!node->is_judged || node->generation != view->generation) &&
        (r = content_judge(view, node, false, &judgement)) < 0)
        return r;
    if (node->is_refused)
        return -EACCES;
    if (node->snapshot || node->is_hidden) {
        *out = node->snapshot ? span_head(span_skip(buf_span(&node->snapshot->served.content), offset), len) : SPAN("");
        return 0;
    }
    if (!is_read)
        return content_serve(view, node, fd, offset, len, out);
    if ((r = mask_all(view, &view->scratch, 0, NULL)) < 0 || (r > 0 && (r = note_value(view, node)) < 0))
        return r;
    *out = span_head(span_skip(buf_span(&view->scratch), before), len);
    return 0;
}

int content_has_value_at(struct view *view, const struct view_node *node, uint64_t offset)
{
    size_t margin = value_mask_margin(view->values), before = (size_t)MIN(offset, margin);

    if (!margin || !offset || offset > INT64_MAX - margin)
        return 0;

    int r = read_range(node->file->fd, offset - before, before + margin, &view->scratch);
    return r < 0 ? r : value_mask_finds(view->values, buf_span(&view->scratch));
}

void content_follow_change(struct view *view, struct view_node *node, uint64_t offset, struct span bytes, uint64_t size)
{
    struct buf *content = node->snapshot ? &node->snapshot->served.content : NULL;

    /* The guest could read all that was there, so its own edit does not turn the file into a stand-in. */
    node->is_guests |= content || size == 0;
    if (!content)
        return;

    size_t old_len = buf_len(content), added = size > old_len ? (size_t)(size - old_len) : 0;
    char *room = size > STAND_IN_MAX_BYTES || offset + bytes.len > size ? NULL : buf_reserve(content, added);
    if (!room || view->snapshot_bytes + added > VIEW_MAX_SNAPSHOT_BYTES) {
        content_forget(view, node);
        node->is_judged = false;
        /* Nothing could tell the host's bytes from the guest's any more. A large file is only ever added to. */
        if (size <= STAND_IN_MAX_BYTES)
            node_doubt(node);
        return;
    }
    memset(room, 0, added);
    buf_commit(content, added);
    buf_truncate(content, (size_t)size);
    memcpy(content->memory + content->start + offset, bytes.data, bytes.len);
    view->snapshot_bytes = view->snapshot_bytes - old_len + buf_len(content);
}
