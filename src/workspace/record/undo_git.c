#include "workspace/record/undo_git.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/walk.h"
#include "workspace/git/index_file.h"

#define OBJECTS_FOLDER "objects"
#define LARGE_FILES_FOLDER "lfs"
#define FOUND (-EEXIST)

/* The folders at and below `top`, as things are now. A damaged journal may have made a loop of them. */
static int list_folders(const struct undo_model *model, struct undo_node *top, struct undo_node ***out, size_t *count)
{
    if (!PUSH(*out, *count, top))
        return -ENOMEM;
    for (size_t i = 0; i < *count && *count <= model->node_count; i++)
        for (struct undo_name *name = (*out)[i]->names; name; name = name->next)
            if (name->now && name->now->is_folder && !PUSH(*out, *count, name->now))
                return -ENOMEM;
    return 0;
}

/* Lowers `first_ns` to when the guest first made a file below `top`. With `blocks`, all that it made there is to stay.
 */
static int visit_guests(const struct undo_model *model, struct undo_node *top, bool blocks, int64_t *first_ns)
{
    AUTO_FREE struct undo_node **folders = NULL;
    size_t count = 0;
    int r = list_folders(model, top, &folders, &count);

    for (size_t i = 0; i < count; i++) {
        for (struct undo_name *name = folders[i]->names; name; name = name->next) {
            if (name->before || !name->now || !name->now->file || name->now->home)
                continue;
            name->is_blocked |= blocks;
            if (name->is_chosen && !name->now->is_folder)
                *first_ns = MIN(*first_ns, name->now->file->before.changed_ns);
        }
    }
    return r;
}

struct use_search {
    struct undo_steps *steps;
    int64_t since_ns;
    bool is_for_head; /* only a commit, a checkout or a reset counts */
};

static bool is_passed_over(const struct use_search *search, const struct walk_entry *entry)
{
    struct span name = span_of(entry->name);
    bool is_top = entry->folder->depth == 0;

    if (search->is_for_head)
        return !span_among(name, is_top ? "HEAD ORIG_HEAD COMMIT_EDITMSG logs" : "HEAD");
    return is_top && entry->listed->type == DT_DIR && span_among(name, OBJECTS_FOLDER " " LARGE_FILES_FOLDER);
}

/* When the version was written that a file is, or that an earlier `undo` has made it from. */
static int64_t first_changed_ns(const struct undo_journal *journal, const struct undo_file *file)
{
    for (const struct undo_file *source; (source = undo_journal_file(journal, file->entry.other)) && source < file;)
        file = source;
    return file->before.changed_ns;
}

static int visit_for_use(struct walk *walk, const struct walk_entry *entry)
{
    const struct use_search *search = walk->context;
    struct undo_node *folder = entry->folder->context;
    struct undo_name *name = folder ? undo_model_name(&search->steps->model, folder, span_of(entry->name)) : NULL;
    const struct undo_node *before = name ? name->before : NULL;

    if (folder && !name)
        return -ENOMEM;
    if (is_passed_over(search, entry))
        return 0;
    if (entry->listed->type == DT_DIR)
        return walk_descend(entry, name && name->now && name->now->is_folder ? name->now : NULL);

    /* Where the guest was the last to write, the version that is to come back counts. */
    int64_t changed_ns = (int64_t)entry->listed->stamp.changed_ns;
    if (name && name->now && !name->trouble &&
        (name->now != before || undo_node_has(before, UNDO_WRITTEN | UNDO_ALTERED)))
        changed_ns = before && before->file ? before->file->before.changed_ns : INT64_MIN;
    if (before && before->file && undo_steps_was_undone_at(search->steps, changed_ns))
        changed_ns = first_changed_ns(&search->steps->journal, before->file);
    return changed_ns >= search->since_ns && !undo_steps_was_undone_at(search->steps, changed_ns) ? FOUND : 0;
}

int undo_git_spare_objects(struct undo_steps *steps, struct undo_node *folder, struct undo_node **out)
{
    struct use_search search = { steps, INT64_MAX };
    AUTO_WALK struct walk walk = { .visit = visit_for_use, .context = &search, .takes_stamps = true };
    struct stat status;
    int r;

    *out = NULL;
    if (!undo_node_is_placed(folder) || !span_is(folder->place->text, OBJECTS_FOLDER))
        return 0;

    struct undo_node *repository = folder->place->folder;
    int fd = undo_steps_reach(steps, folder->place);
    if (fd < 0 || fstatat(fd, "HEAD", &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    if ((r = visit_guests(&steps->model, folder, false, &search.since_ns)) < 0 || search.since_ns == INT64_MAX)
        return r;
    /* A repository that cannot be read may be in use. */
    if ((r = walk_tree(&walk, fd, -1, repository)) == 0 || r == -ENOMEM)
        return r;

    *out = undo_node_has(repository, UNDO_GUESTS) ? repository : folder;
    struct undo_name *large = undo_model_name(&steps->model, repository, SPAN(LARGE_FILES_FOLDER));
    if (!large || (r = visit_guests(&steps->model, *out, true, &search.since_ns)) < 0)
        return -ENOMEM;
    if (!large->now || !large->now->is_folder)
        return 0;
    large->is_blocked |= !large->before;
    return visit_guests(&steps->model, large->now, true, &search.since_ns);
}

/*
 * A commit leaves the same entries in the index as a refresh does, and needs them. Returns 1 if the host has left HEAD
 * alone since the guest wrote the index `guests`, else 0 or -ENOMEM.
 */
static int has_kept_head(struct undo_steps *steps, const struct undo_name *name, const struct undo_file *guests)
{
    struct use_search search = { steps, guests->left.changed_ns, .is_for_head = true };
    AUTO_WALK struct walk walk = { .visit = visit_for_use, .context = &search, .takes_stamps = true };
    int r = undo_steps_reach(steps, name);

    /* A repository that the guest has removed has no HEAD to go by. */
    if (r == -ENOENT)
        return 1;
    if (r >= 0)
        r = walk_tree(&walk, r, -1, name->folder);
    return r == -ENOMEM ? r : r >= 0;
}

int undo_git_adopt_index(struct undo_steps *steps, struct undo_name *name)
{
    struct undo_file *file = undo_node_has(name->now, UNDO_GUESTS) ? name->now->file : NULL;
    struct stat status;
    char dir[PATH_MAX];
    int r = 0;

    while (name->before && name->before->refreshed && name->before != name->now &&
           (r = has_kept_head(steps, name, name->before->refreshed->file)) > 0)
        undo_name_take_supplanted(name);
    if (r < 0 || name->trouble != -ESTALE || !file || !file->index_digest ||
        undo_steps_look(steps, name, &status) < 0 || !path_parent(dir, buf_string(&steps->path)) ||
        git_index_file_digest(dir, name->text.data) != file->index_digest ||
        (r = has_kept_head(steps, name, file)) <= 0)
        return MIN(r, 0);
    name->trouble = 0;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->left = undo_state_of(&status);
    undo_entry_mark(&file->entry, 0, UNDO_HOSTS | UNDO_CHANGING);
    return 0;
}
