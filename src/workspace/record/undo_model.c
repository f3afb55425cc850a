#include "workspace/record/undo_model.h"

#include <search.h>

static void keep_item(void *item)
{
    (void)item;
}

void undo_model_free(struct undo_model *model)
{
    tdestroy(model->index, keep_item);
    for (size_t i = 0; i < model->node_count; i++)
        free(model->nodes[i]);
    for (size_t i = 0; i < model->name_count; i++)
        free(model->names[i]);
    free(model->nodes);
    free(model->names);
    free(model->files);
    *model = (struct undo_model){ 0 };
}

static int compare_names(const void *a, const void *b)
{
    const struct undo_name *x = a, *y = b;

    if (x->folder != y->folder)
        return (uintptr_t)x->folder < (uintptr_t)y->folder ? -1 : 1;
    if (x->text.len != y->text.len)
        return x->text.len < y->text.len ? -1 : 1;
    return memcmp(x->text.data, y->text.data, x->text.len);
}

struct undo_name *undo_model_name(struct undo_model *model, struct undo_node *folder, struct span text)
{
    struct undo_name **found = tfind(&(struct undo_name){ folder, text }, &model->index, compare_names);

    if (found)
        return *found;

    struct undo_name *name = calloc(1, sizeof(*name) + text.len + 1);
    if (!name || !PUSH(model->names, model->name_count, name)) {
        free(name);
        return NULL;
    }
    *name =
        (struct undo_name){ folder, span_make(memcpy(name + 1, text.data, text.len), text.len), .next = folder->names };
    folder->names = name;
    return tsearch(name, &model->index, compare_names) ? name : NULL;
}

static struct undo_node *add_node(struct undo_model *model, struct undo_file *file)
{
    struct undo_node *node = malloc(sizeof(*node));

    if (!node || !PUSH(model->nodes, model->node_count, node)) {
        free(node);
        return NULL;
    }
    *node = (struct undo_node){ file, .is_folder = !file || S_ISDIR(file->before.mode) };
    return node;
}

static bool is_folder(const struct undo_node *node)
{
    return node && node->is_folder;
}

static void set_now(struct undo_name *name, struct undo_node *node)
{
    if (is_folder(node) && undo_node_is_placed(node))
        node->place->now = NULL;
    name->now = node;
    if (node)
        node->place = name;
}

static void set_before(struct undo_name *name, struct undo_node *node)
{
    if (is_folder(node) && node->home)
        node->home->before = NULL;
    name->before = node;
    if (is_folder(node))
        node->home = name;
}

/* The guest has found `node` at a name where it did not put it. A folder that was there keeps its claim. */
static void find_there(struct undo_name *name, struct undo_node *node)
{
    if (name->now == node)
        return;
    set_now(name, node);
    if (!is_folder(name->before))
        set_before(name, node);
}

static struct undo_node *find_folder_there(struct undo_model *model, struct undo_name *name)
{
    if (is_folder(name->now))
        return name->now;

    /* If the host has made a removed folder again, what was in the old one belongs in the new. */
    struct undo_node *folder =
        is_folder(name->before) && !undo_node_is_placed(name->before) ? name->before : add_node(model, NULL);
    if (folder)
        find_there(name, folder);
    return folder;
}

struct undo_name *undo_model_find(struct undo_model *model, struct span path)
{
    struct undo_name *name = NULL;

    FOR_EACH_PART (part, span_skip(path, 1), '/') {
        struct undo_node *folder = name ? find_folder_there(model, name) : &model->root;

        if (!folder || !(name = undo_model_name(model, folder, part)))
            return NULL;
    }
    return name;
}

static int take_over(struct undo_model *model, struct undo_node *folder, const struct undo_node *replaced)
{
    for (struct undo_name *old = replaced->names; old; old = old->next) {
        struct undo_name *name = undo_model_name(model, folder, old->text);
        struct undo_node *now = old->now, *before = old->before;

        if (!name)
            return -ENOMEM;
        name->is_chosen |= old->is_chosen;
        name->is_blocked |= old->is_blocked;
        old->now = NULL;
        if (now)
            set_now(name, now);
        if (before && !is_folder(name->before)) {
            old->before = NULL;
            set_before(name, before);
            name->source = old->source;
        }
    }
    return 0;
}

int undo_model_put(struct undo_model *model, struct undo_name *name, struct undo_node *node)
{
    struct undo_node *replaced = name->now;

    set_now(name, node);
    return is_folder(node) && is_folder(replaced) && node != replaced ? take_over(model, node, replaced) : 0;
}

/* A folder that is known already may get a further entry: from another writer, or for another inode. */
static struct undo_node *bind_folder(struct undo_model *model, struct undo_name *name, struct undo_file *file)
{
    struct undo_node *folder = find_folder_there(model, name);

    if (folder && !(undo_node_has(folder, UNDO_GUESTS | UNDO_ALTERED) && folder->file->inode == file->inode)) {
        folder->file = file;
        if (!folder->home && !name->before)
            set_before(name, folder);
    }
    return folder;
}

static int compare_offsets(const void *a, const void *b)
{
    const struct undo_numbered *x = a, *y = b;

    return (x->offset > y->offset) - (x->offset < y->offset);
}

static struct undo_node *node_at(const struct undo_model *model, uint32_t offset)
{
    const struct undo_numbered key = { offset };
    const struct undo_numbered *found =
        model->file_count ? bsearch(&key, model->files, model->file_count, sizeof(key), compare_offsets) : NULL;

    return found ? found->node : NULL;
}

static int read_file(struct undo_model *model, struct undo_file *file, uint32_t offset)
{
    bool is_named = !undo_entry_has(&file->entry, UNDO_NAMELESS), is_guests = undo_entry_has(&file->entry, UNDO_GUESTS);
    struct undo_name *name = is_named ? undo_model_find(model, span_of(undo_entry_path(&file->entry))) : NULL;
    struct undo_node *original = node_at(model, file->entry.other);

    if (is_named && !name)
        return -ENOMEM;

    struct undo_node *node =
        name && !is_guests && S_ISDIR(file->before.mode) ? bind_folder(model, name, file) : add_node(model, file);
    if (!node || !PUSH(model->files, model->file_count, ((struct undo_numbered){ offset, node })))
        return -ENOMEM;
    if (original && !node->is_folder)
        original->copy = node;
    if (name && !is_guests && file->index_digest && !node->is_folder && !is_folder(name->before) &&
        undo_node_has(name->now, UNDO_GUESTS) && name->now->file->index_digest == file->index_digest) {
        node->refreshed = name->now;
        node->supplanted = name->before;
    }
    if (name)
        (is_guests ? set_now : find_there)(name, node);
    return 0;
}

static int read_step(struct undo_model *model, const struct undo_entry *step)
{
    struct undo_node *node = node_at(model, step->file);

    if (!node)
        return 0;
    if (step->type == UNDO_UNSAVED) {
        node->is_rebuilt = node->is_folder;
        return 0;
    }

    struct undo_name *name = undo_model_find(model, span_of(undo_entry_path(step)));
    if (!name)
        return -ENOMEM;
    if (step->type == UNDO_LINK && !undo_entry_has(step, UNDO_HOSTS))
        return undo_model_put(model, name, node);
    find_there(name, node);
    if (step->type == UNDO_LINK)
        return 0;
    if (step->type == UNDO_REMOVE) {
        node->was_removed = true;
        set_now(name, NULL);
        return 0;
    }

    struct undo_node *other = node_at(model, step->other);
    struct undo_name *to = undo_model_find(model, undo_entry_extra(step));
    if (!to)
        return -ENOMEM;
    if (other)
        find_there(to, other);
    set_now(name, other);
    set_now(to, node);
    return 0;
}

int undo_model_read(struct undo_model *model, const struct undo_journal *journal)
{
    int r = 0;

    model->root.is_folder = true;
    for (struct undo_entry *entry = NULL; r == 0 && (entry = undo_journal_next(journal, entry));) {
        if (undo_entry_has(entry, UNDO_PENDING | UNDO_VOID) || entry->type == UNDO_DETAILS)
            continue;
        r = entry->type == UNDO_FILE ? read_file(model, (struct undo_file *)entry, undo_journal_offset(journal, entry))
                                     : read_step(model, entry);
    }
    for (size_t i = 0; i < model->name_count; i++) {
        struct undo_name *name = model->names[i];

        if (name->before && !name->before->is_folder) {
            name->next_home = name->before->home;
            name->before->home = name;
        }
    }
    return r;
}

void undo_name_take_supplanted(struct undo_name *name)
{
    struct undo_name **link = &name->before->home;

    while (*link && *link != name)
        link = &(*link)->next_home;
    if (*link)
        *link = name->next_home;
    name->before = name->before->supplanted;
    name->next_home = name->before ? name->before->home : NULL;
    if (name->before)
        name->before->home = name;
}

static const struct undo_name *name_above(const struct undo_name *name, enum undo_when when)
{
    return when == UNDO_NOW ? name->folder->place : undo_node_goal(name->folder);
}

int undo_name_path(const struct undo_name *name, enum undo_when when, struct buf *out)
{
    size_t len = 0;

    buf_clear(out);
    for (const struct undo_name *at = name; at; at = name_above(at, when)) {
        if ((len += at->text.len + 1) > UNDO_PATH_MAX_BYTES)
            return -ENAMETOOLONG;
        if (when == UNDO_NOW && at->folder->place && !undo_node_is_placed(at->folder))
            return -ENOENT;
    }

    char *end = buf_reserve(out, len);
    if (!end)
        return -ENOMEM;
    end += len;
    for (const struct undo_name *at = name; at; at = name_above(at, when)) {
        end = memcpy(end - at->text.len, at->text.data, at->text.len);
        *--end = '/';
    }
    buf_commit(out, len);
    return 0;
}
