#include "workspace/review/rewrite.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "spec/key_shapes.h"
#include "workspace/git/config_text.h"
#include "workspace/git/vet.h"
#include "workspace/git/vet_places.h"

/* Of all the placeholders in one file. */
#define MAX_PLACES 100000
#define VETTED_MAX_BYTES MIB

void rewrite_free(struct rewrite *rewrite)
{
    if (!rewrite)
        return;
    buf_free(&rewrite->content);
    buf_free(&rewrite->before);
    value_swaps_free(&rewrite->next.swaps);
    free(rewrite);
}

static void drop_rewrite(struct rewrite **rewrite)
{
    rewrite_free(TAKE(*rewrite));
}

static struct span placeholder_of(const struct value_swap *swap)
{
    return span_make(swap->placeholder, swap->placeholder_len);
}

static struct span value_of(const struct value_swap *swap, struct span original)
{
    return span_head(span_skip(original, swap->offset), swap->len);
}

static int compare_offsets(const void *left, const void *right)
{
    const struct value_swap *a = left, *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Adds a swap like `like` for each time that `needle` is in `text`. -E2BIG past MAX_PLACES. */
static int add_places(struct value_swaps *out, const struct value_swap *like, struct span needle, struct span text)
{
    int r = 0;

    for (struct span rest = text; needle.len && r == 0 && span_cut(&rest, needle, NULL);)
        r = out->count < MAX_PLACES
                ? value_swaps_add(out, placeholder_of(like), text.len - rest.len - needle.len, like->len)
                : -E2BIG;
    return r;
}

/* Whether an earlier swap has the same placeholder. */
static bool is_repeated(const struct value_swaps *swaps, size_t index)
{
    return value_swaps_has(&(struct value_swaps){ swaps->items, index }, placeholder_of(&swaps->items[index]));
}

/* Finds the placeholders in `stand_in`, in their order. -E2BIG if their values would make too large a file. */
static int find_placeholders(struct span stand_in, const struct value_swaps *swaps, struct value_swaps *out)
{
    uint64_t bytes = 0;
    int r = 0;

    for (size_t i = 0; i < swaps->count && r == 0; i++)
        if (!is_repeated(swaps, i))
            r = add_places(out, &swaps->items[i], placeholder_of(&swaps->items[i]), stand_in);
    SORT(out->items, out->count, compare_offsets);
    FOR_EACH (const struct value_swap, place, out->items, out->count)
        bytes += MIN(place->len, REWRITE_MAX_BYTES);
    return r == 0 && bytes >= REWRITE_MAX_BYTES ? -E2BIG : r;
}

/*
 * Whether `original` is `stand_in` but for a value of the known length at each placeholder: 1, 0 or a negative errno.
 * If it is, a zeroed `out` gets the swaps between the two.
 */
static int align(struct span stand_in, const struct value_swaps *swaps, struct span original, struct value_swaps *out)
{
    AUTO(value_swaps_free) struct value_swaps places = { 0 };
    size_t read = 0, written = 0;
    int r = find_placeholders(stand_in, swaps, &places);

    if (r < 0)
        return r == -E2BIG ? 0 : r;
    FOR_EACH (struct value_swap, place, places.items, places.count) {
        struct span same = span_skip(span_head(stand_in, place->offset), read);

        if (place->offset < read || !span_equal(same, span_head(span_skip(original, written), same.len)))
            return 0;
        read = place->offset + place->placeholder_len;
        place->offset = written + same.len;
        written = place->offset + place->len;
    }
    if (written > original.len || !span_equal(span_skip(stand_in, read), span_skip(original, written)))
        return 0;
    *out = places;
    places = (struct value_swaps){ 0 };
    return 1;
}

/* Appends a part of the original for which no swap was noted. A brokered value has one, however often it is there. */
static int add_between(struct buf *out, struct span part, const struct value_swaps *swaps, struct span original)
{
    AUTO_BUF struct buf masked = { 0 };

    buf_add(&masked, part);
    for (size_t i = 0; i < swaps->count && part.len >= KEY_SHAPES_MIN_BYTES; i++)
        if (swaps->items[i].len >= KEY_SHAPES_MIN_BYTES && swaps->items[i].len <= part.len)
            buf_replace(&masked, value_of(&swaps->items[i], original), placeholder_of(&swaps->items[i]));
    buf_add(out, buf_span(&masked));
    return buf_status(&masked);
}

/* Makes the stand-in again from the file that `swaps` describe. */
static int rebuild(struct span original, const struct value_swaps *swaps, struct buf *out)
{
    AUTO_FREE struct value_swap *sorted = calloc(swaps->count, sizeof(*sorted));
    size_t read = 0;
    int r = 0;

    if (!sorted)
        return -ENOMEM;
    memcpy(sorted, swaps->items, swaps->count * sizeof(*sorted));
    SORT(sorted, swaps->count, compare_offsets);
    for (size_t i = 0; i < swaps->count && r == 0; i++) {
        r = add_between(out, span_skip(span_head(original, sorted[i].offset), read), swaps, original);
        if (sorted[i].offset >= read)
            buf_add(out, placeholder_of(&sorted[i]));
        read = MAX(read, sorted[i].offset + sorted[i].len);
    }
    return r < 0 || (r = add_between(out, span_skip(original, read), swaps, original)) < 0 ? r : buf_status(out);
}

static bool has_every_value(struct span edited, struct span restored, const struct value_swaps *swaps,
                            struct span original)
{
    FOR_EACH (const struct value_swap, swap, swaps->items, swaps->count)
        if (!span_contains(edited, placeholder_of(swap)) || !span_contains(restored, value_of(swap, original)))
            return false;
    return true;
}

/* Reads the two sides, of which either may be missing. -EFBIG past the limit. */
static int read_sides(struct review *review, struct change *change, struct buf *guests, struct buf *hosts)
{
    int r = 0;

    if (change->guest.size > REWRITE_MAX_BYTES || change->host.size > REWRITE_MAX_BYTES ||
        review->rewritten_bytes + change->guest.size + change->host.size > REWRITE_MAX_BYTES)
        return -EFBIG;
    review->rewritten_bytes += change->guest.size + change->host.size;
    if ((change->host.mode && (r = content_read(review->workspace_fd, change->path, &change->host, hosts)) < 0) ||
        !S_ISREG(change->guest.mode) || (r = content_read(review->layer_fd, change->path, &change->guest, guests)) < 0)
        return r;

    /* What is written follows from these very bytes, so they are what the last diff must have shown. */
    struct digest digest = digest_of_bytes(buf_span(guests));
    if (change->digest.is_known && !digest_equal(&change->digest, &digest))
        return -ESTALE;
    change->digest = digest;
    return 0;
}

/* Fills `next` for a file that has `content` where the guest has `stand_in`. */
static int describe(struct rewrite *rewrite, struct span stand_in, const struct value_swaps *swaps)
{
    struct value_swaps found = { 0 };
    int r = align(stand_in, swaps, buf_span(&rewrite->content), &found);

    value_swaps_free(&rewrite->next.swaps);
    rewrite->next = (struct held_note){ .is_stand_in = r <= 0 || found.count, .is_lossy = r <= 0, .swaps = found };
    return MIN(r, 0);
}

static void find_no_change(struct change *change)
{
    change->action = ACTION_NONE;
    change->conflicts = false;
    change->values = VALUES_KEPT;
}

/* An apply that was killed before its note leaves a host's file that is new to the notes, and needs nothing more. */
static int recognise(struct change *change, struct rewrite **rewrite, const struct held_note *note, struct span guests,
                     struct span hosts)
{
    int r = change->guest.mode == change->host.mode ? align(guests, &note->swaps, hosts, &(*rewrite)->next.swaps) : 0;

    if (r <= 0)
        return r;
    (*rewrite)->next.host = change->host;
    (*rewrite)->next.is_stand_in = (*rewrite)->next.swaps.count > 0;
    change->rewrite = TAKE(*rewrite);
    find_no_change(change);
    return 0;
}

int rewrite_restore(struct review *review, struct change *change, const struct held_note *note)
{
    AUTO(drop_rewrite) struct rewrite *rewrite = calloc(1, sizeof(*rewrite));
    AUTO_BUF struct buf guests = { 0 };
    AUTO_BUF struct buf hosts = { 0 };
    AUTO(value_swaps_free) struct value_swaps places = { 0 };
    bool is_described = stamp_equal(&note->host, &change->host), is_lossy = note->is_lossy || !note->swaps.count;
    int r;

    change->conflicts |= !is_described;
    change->values = change->conflicts ? VALUES_UNKNOWN : VALUES_LOST;
    if (!rewrite)
        return -ENOMEM;
    if (!S_ISREG(change->host.mode) || !S_ISREG(change->guest.mode))
        return 0;
    if ((r = read_sides(review, change, &guests, &hosts)) < 0)
        return r == -EFBIG ? 0 : r;

    struct span edited = buf_span(&guests), original = buf_span(&hosts);
    if (change->conflicts)
        return recognise(change, &rewrite, note, edited, original);
    if ((r = find_placeholders(edited, &note->swaps, &places)) < 0 ||
        (r = stand_in_restore(edited, &note->swaps, original, &rewrite->content)) < 0 ||
        (!is_lossy && (r = rebuild(original, &note->swaps, &rewrite->before)) < 0))
        return r == -ENOMEM ? r : 0;
    if (change->guest.mode == change->host.mode && span_equal(buf_span(&rewrite->content), original)) {
        find_no_change(change);
        return 0;
    }
    if (!is_lossy && has_every_value(edited, buf_span(&rewrite->content), &note->swaps, original))
        change->values = VALUES_KEPT;
    if ((r = describe(rewrite, edited, &note->swaps)) == 0)
        change->rewrite = TAKE(rewrite);
    return r;
}

/* The vetting sees the host alone, and this apply could also bring a link in the place of the config's work tree. */
static bool names_linked_tree(const struct review *review, const char *path, struct span text)
{
    AUTO_CONFIG_TEXT struct config_text config = { 0 };
    char folder[PATH_MAX], tree[PATH_MAX];

    config_text_read(&config, text);

    const struct config_item *item = config_text_find(&config, "core", SPAN(""), "worktree");
    if (!item || !path_parent(folder, path) ||
        !vet_resolve(&review->write_guard.rules, folder, span_of(item->value), tree))
        return config.failed;

    AUTO_CLOSE int fd = tree_open(review->layer_fd, path_below(tree, review->write_guard.workspace), O_PATH);
    return fd < 0 ? fd != -ENOENT : !S_ISDIR(fd_type(fd));
}

int rewrite_vet(struct review *review, struct change *change)
{
    const struct path_rules *rules = &review->write_guard.rules;
    const struct held_note *note = held_notes_find(&review->notes, change->path);
    AUTO(drop_rewrite) struct rewrite *rewrite = calloc(1, sizeof(*rewrite));
    AUTO_BUF struct buf guests = { 0 };
    AUTO_BUF struct buf hosts = { 0 };
    AUTO_BUF struct buf masked = { 0 };
    char path[PATH_MAX];
    int r;

    if (!rewrite)
        return -ENOMEM;
    if (change->conflicts || !S_ISREG(change->guest.mode) || (change->host.mode && !S_ISREG(change->host.mode)) ||
        MAX(change->guest.size, change->host.size) > VETTED_MAX_BYTES ||
        (change->values && !(change->rewrite && buf_len(&change->rewrite->before))) ||
        !path_join(path, review->write_guard.workspace, span_of(change->path)))
        return 0;
    if ((r = read_sides(review, change, &guests, &hosts)) < 0)
        return r == -EFBIG ? 0 : r;
    buf_add(&rewrite->before, buf_span(change->rewrite ? &change->rewrite->before : &hosts));

    /* No value is put back into what the guest wrote, or a new remote could be given the token of another. */
    struct vet_change vetted = { path,
                                 buf_span(&hosts),
                                 buf_span(&rewrite->before),
                                 buf_span(&guests),
                                 .host_exists = change->host.mode,
                                 .is_guests = !change->host.mode };
    if (rewrite->before.failed || (r = vet_admit(rules, &vetted, &rewrite->content)) <= 0)
        return rewrite->before.failed ? -ENOMEM : r == -ENOMEM ? r : 0;
    if (names_linked_tree(review, path, buf_span(&rewrite->content)))
        return 0;
    vetted.host = vetted.before;
    if ((r = vet_admit(rules, &vetted, &masked)) <= 0)
        return r == -ENOMEM ? r : 0;

    bool is_whole = vet_is_same(path, buf_span(&masked), vetted.after);
    if (change->host.mode && span_equal(buf_span(&rewrite->content), buf_span(&hosts))) {
        if (is_whole)
            find_no_change(change);
        return 0;
    }
    if (change->values && (r = describe(rewrite, buf_span(&masked), &note->swaps)) < 0)
        return r;
    rewrite->is_vetted = true;
    rewrite_free(change->rewrite);
    change->rewrite = TAKE(rewrite);
    change->values = change->values ? VALUES_KEPT : VALUES_NONE;
    change->is_partial = !is_whole;
    return 1;
}
