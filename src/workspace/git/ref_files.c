#include "workspace/git/ref_files.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/walk.h"

#define LOOSE_MAX_COUNT 100000
#define PACKED_MAX_BYTES (128 * MIB)
#define SYMBOLIC_MAX_DEPTH 5 /* as in git */

int git_ref_files_open(const struct git_past *past, const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (past && path_join(path, folder, span_of(name)) && strv_sorted_has(&past->changed, path))
        return git_past_open(past, path);
    return git_folders_open_file(folder, name);
}

/* Returns 1, or 0 if no file is there. */
static int read_text(const struct git_past *past, const char *folder, const char *name, size_t max, struct buf *out)
{
    AUTO_CLOSE int fd = git_ref_files_open(past, folder, name);
    int r = fd < 0 ? fd : fd_read_all(fd, out, max);

    return r == -ENOENT || r == -ENOTDIR || r == -EINVAL ? 0 : r < 0 ? r : 1;
}

static int add_packed(const struct git_folders *folders, const struct git_past *past, struct git_refs *refs)
{
    AUTO_BUF struct buf text = { 0 };
    int r = path_exists_in(folders->common, "reftable")
                ? -EOPNOTSUPP
                : read_text(past, folders->common, "packed-refs", PACKED_MAX_BYTES, &text);

    return r <= 0 ? r : git_refs_add_packed(refs, buf_span(&text), false);
}

struct loose_names {
    struct strv names;
    size_t entry_count;
};

static int list_loose(struct walk *walk, const struct walk_entry *entry)
{
    struct loose_names *loose = walk->context;

    if (++loose->entry_count > LOOSE_MAX_COUNT)
        return -E2BIG;
    return entry->listed->type == DT_DIR ? walk_descend(entry, NULL) : strv_add(&loose->names, buf_span(&walk->path));
}

static int list_names(const struct git_folders *folders, const struct git_past *past, struct strv *out)
{
    struct loose_names loose = { 0 };
    AUTO_WALK struct walk walk = { .visit = list_loose, .context = &loose, .max_entries = LOOSE_MAX_COUNT };
    char top[PATH_MAX];

    if (!path_join(top, folders->common, SPAN("refs")))
        return -ENAMETOOLONG;
    buf_add_string(&walk.path, "refs");

    AUTO_CLOSE int fd = tree_open_real(top, O_PATH | O_DIRECTORY);
    int r = fd < 0 ? fd : walk_tree(&walk, fd, -1, NULL);
    *out = loose.names;
    for (size_t i = 0; past && i < past->changed.count && r >= 0; i++)
        if (path_within(past->changed.items[i], top))
            r = strv_add(out, span_of(path_below(past->changed.items[i], folders->common)));
    return r;
}

int git_ref_files_read(const struct git_folders *folders, const struct git_past *past, struct git_refs *out)
{
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf text = { 0 };
    int r = add_packed(folders, past, out);

    if (r >= 0)
        r = list_names(folders, past, &names);
    for (size_t i = 0; i < names.count && r >= 0; i++) {
        struct span name = span_of(names.items[i]);

        buf_clear(&text);
        if (git_ref_name_is_valid(name) && (r = read_text(past, folders->common, name.data, PATH_MAX, &text)) > 0)
            r = git_refs_add_loose(out, name, buf_span(&text), false);
    }
    git_refs_settle(out);
    return MIN(r, 0);
}

static int find_packed(const struct git_folders *folders, const struct git_past *past, const char *name,
                       struct git_hash *out)
{
    AUTO(git_refs_free) struct git_refs refs = { 0 };
    int r = add_packed(folders, past, &refs);

    FOR_EACH (const struct git_ref, ref, refs.items, refs.count)
        if (strcmp(ref->name, name) == 0)
            *out = git_hash_from_hex(span_of(ref->hash));
    return r;
}

int git_ref_files_read_head(const struct git_folders *folders, const struct git_past *past, struct git_hash *out)
{
    char name[PATH_MAX] = "HEAD";

    *out = (struct git_hash){ 0 };
    for (int depth = 0; depth <= SYMBOLIC_MAX_DEPTH; depth++) {
        AUTO_BUF struct buf text = { 0 };
        int r = read_text(past, depth ? folders->common : folders->dir, name, PATH_MAX, &text);
        struct span line = buf_span(&text);

        if (r <= 0)
            return r < 0 ? r : find_packed(folders, past, name, out);
        if (!span_eat(&line, "ref:")) {
            *out = git_hash_from_hex(span_until(line, " \t\r\n"));
            return 0;
        }
        /* The name of a reftable's stub is not valid. */
        if (!git_ref_name_is_valid(span_trim(line)) || !span_copy(span_trim(line), name, sizeof(name)))
            return -EOPNOTSUPP;
    }
    return -ELOOP;
}
