#include "workspace/record/git_past.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/sorted.h"

/* Changes that are kept, and changes that are looked at again for a folder's move. */
#define CHANGES_MAX_COUNT 500000
#define REVISITS_MAX_COUNT 50000000

struct past_change {
    char *path;
    uint32_t file, order;
    bool is_undoing; /* `undo` has put `file` back, so the changes before it are no more */
};

struct past_changes {
    struct past_change *items;
    size_t count, revisits;
};

static void changes_free(struct past_changes *changes)
{
    while (changes->count)
        free(changes->items[--changes->count].path);
    free(changes->items);
}

void git_past_free(struct git_past *past)
{
    strv_free(&past->changed);
    free(past->files);
    if (past->journal.bytes)
        undo_journal_close(&past->journal);
    *past = (struct git_past){ 0 };
}

bool git_past_find_dir(const char *path, char *dir, bool *is_of_refs)
{
    const char *own = strstr(path, "/.git/");
    struct span name = span_of(path_base(path)), rest = span_of(own), before;

    if (!own || span_ends(name, ".lock"))
        return false;
    *is_of_refs = true;
    if (span_cut(&rest, SPAN("/refs/"), &before) || span_cut(&rest, SPAN("/reftable/"), &before))
        return span_copy(span_make(path, (size_t)(own - path) + before.len), dir, PATH_MAX);
    *is_of_refs = span_is(name, "packed-refs");
    return (*is_of_refs || span_among(name, "index HEAD FETCH_HEAD")) && path_parent(dir, path);
}

static int add(const struct git_past *past, struct past_changes *changes, const char *path, uint32_t file,
               bool is_undoing)
{
    const struct undo_file *known = undo_journal_file(&past->journal, file);
    char dir[PATH_MAX];
    bool is_of_refs;

    if (!git_past_find_dir(path, dir, &is_of_refs) || (known && S_ISDIR(known->left.mode)))
        return 0;
    if (changes->count == CHANGES_MAX_COUNT)
        return -E2BIG;

    struct past_change *change = APPEND(changes->items, changes->count);
    if (!change || !(change->path = strdup(path)))
        return -ENOMEM;
    change->file = known && !undo_entry_has(&known->entry, UNDO_GUESTS) ? file : 0;
    change->order = (uint32_t)changes->count;
    change->is_undoing = is_undoing;
    return 0;
}

/* A guest may commit in a repository, and then move it. */
static int move_folder(struct past_changes *changes, const char *from, const char *to)
{
    char path[PATH_MAX];

    if ((changes->revisits += changes->count) > REVISITS_MAX_COUNT)
        return -E2BIG;
    FOR_EACH (struct past_change, change, changes->items, changes->count) {
        if (!path_within(change->path, from) || !path_join(path, to, span_of(path_below(change->path, from))))
            continue;
        free(change->path);
        if (!(change->path = strdup(path)))
            return -ENOMEM;
    }
    return 0;
}

static int add_entry(const struct git_past *past, struct past_changes *changes, const struct undo_entry *entry)
{
    const char *path = undo_entry_path(entry);

    if (undo_entry_has(entry, UNDO_VOID | UNDO_NAMELESS))
        return 0;
    if (entry->type == UNDO_FILE)
        return add(past, changes, path, undo_journal_offset(&past->journal, entry), entry->other != 0);
    if (entry->type == UNDO_LINK || entry->type == UNDO_REMOVE)
        return add(past, changes, path, entry->type == UNDO_LINK ? 0 : entry->file, false);
    if (entry->type != UNDO_RENAME)
        return 0;

    const struct undo_file *moved = undo_journal_file(&past->journal, entry->file);
    const char *to = undo_entry_extra(entry).data;
    if (moved && S_ISDIR(moved->left.mode))
        return move_folder(changes, path, to);

    int r = add(past, changes, path, entry->file, false);
    return r < 0 ? r : add(past, changes, to, entry->other, false);
}

static int compare_changes(const void *left, const void *right)
{
    const struct past_change *a = left, *b = right;
    int order = strcmp(a->path, b->path);

    return order ? order : (a->order > b->order) - (a->order < b->order);
}

/* Of the changes to one path, the one that tells what was there: the first, or the first since an `undo`. Or NULL. */
static const struct past_change *find_first(const struct git_past *past, const struct past_change *changes,
                                            size_t count)
{
    size_t first = count - 1;

    while (first && !changes[first].is_undoing)
        first--;

    const struct undo_file *file = undo_journal_file(&past->journal, changes[first].file);
    /* A write in place to a file that the log knows adds no entry. */
    if (changes[first].is_undoing && !(file && undo_entry_has(&file->entry, UNDO_WRITTEN)))
        first++;
    return first < count ? &changes[first] : NULL;
}

int git_past_read(int record_fd, struct git_past *out)
{
    AUTO(changes_free) struct past_changes changes = { 0 };
    size_t count = 0;

    out->journal = UNDO_JOURNAL_INIT;

    int r = undo_journal_open(record_fd, false, &out->journal);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (const struct undo_entry *entry = NULL; (entry = undo_journal_next(&out->journal, entry));)
        if ((r = add_entry(out, &changes, entry)) < 0)
            return r;
    SORT(changes.items, changes.count, compare_changes);
    for (size_t start = 0, end = 0; start < changes.count; start = end) {
        while (end < changes.count && strcmp(changes.items[start].path, changes.items[end].path) == 0)
            end++;

        const struct past_change *first = find_first(out, changes.items + start, end - start);
        if (first && (strv_add(&out->changed, span_of(first->path)) < 0 || !PUSH(out->files, count, first->file)))
            return -ENOMEM;
    }
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int git_past_open(const struct git_past *past, const char *path)
{
    size_t index = sorted_seek(&path, past->changed.items, past->changed.count, sizeof(path), compare_paths);
    const struct undo_file *file = undo_journal_file(&past->journal, past->files[index]);
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    struct stat status;

    if (!file || !S_ISREG(file->before.mode))
        return -ENOENT;

    bool is_saved = undo_entry_has(&file->entry, UNDO_COPIED | UNDO_LINKED);
    AUTO_CLOSE int fd =
        is_saved ? tree_open(past->journal.folder_fd, undo_journal_saved_name(&past->journal, file).text, flags)
                 : tree_open_real(path, flags);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno_is_scarcity(-fd) ? fd : -ENODATA;
    /* Else the guest has changed no more than its mode or its times. */
    return is_saved || (status.st_ino == file->inode && !undo_entry_has(&file->entry, UNDO_WRITTEN)) ? fd_take(&fd)
                                                                                                     : -ENODATA;
}
