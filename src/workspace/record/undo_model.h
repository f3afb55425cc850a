/*
 * Reads a journal into a picture of the shares: for each name that the guest touched, what it stood for before the run,
 * and what it stands for now. A name belongs to its folder and not to a path, so it moves when the folder does. What
 * the host has put at a name during the run counts as having been there before. Does no I/O.
 */
#pragma once

#include "base/buf.h"
#include "workspace/record/undo_journal.h"

/* A file of any type. */
struct undo_node {
    struct undo_file *file; /* NULL for a folder that only leads to others */
    bool is_folder, is_rebuilt;
    bool was_removed;        /* by the guest, under some name */
    struct undo_node *copy;  /* what an earlier `undo` has made of it, or NULL */
    struct undo_name *names; /* in a folder */
    struct undo_name *home;  /* a name that it had before, or NULL; `next_home` leads to the rest */
    struct undo_name *place; /* its latest name, which it may have lost */
    /* For an index of the host's with the very entries of a guest's: that one, and what its name had before. */
    struct undo_node *refreshed, *supplanted;

    /* For `undo`: */
    bool is_chosen;
    bool is_found;                 /* under a name that the guest never used */
    struct undo_file *restored_as; /* the entry of a new inode that it has got */
    struct undo_name *restored;    /* a name under which the file is as it was */
};

struct undo_name {
    struct undo_node *folder;
    struct span text; /* ends with a NUL */
    struct undo_node *before, *now;
    struct undo_name *next, *next_home;

    /* For `undo`: */
    bool is_chosen;
    int trouble;     /* why the disk is not as `now` says: a negative errno, and -ESTALE if the host has written it */
    bool is_blocked; /* what is there must stay */
    struct undo_name *source; /* the name from which `before` is to move back */
};

/* A zeroed model is empty. It borrows the journal's entries. */
struct undo_model {
    struct undo_node root;
    struct undo_node **nodes;
    size_t node_count;
    struct undo_name **names;
    size_t name_count;
    void *index; /* a tsearch() tree of `names` */
    struct undo_numbered {
        uint32_t offset;
        struct undo_node *node;
    } * files;
    size_t file_count;
};

#define AUTO_UNDO_MODEL AUTO(undo_model_free)

/* Leaves out the steps that are pending or void. Fails only with -ENOMEM. */
int undo_model_read(struct undo_model *model, const struct undo_journal *journal);
void undo_model_free(struct undo_model *model);

/* These two add what is missing, and return NULL without memory. `path` is real, as things are now. */
struct undo_name *undo_model_find(struct undo_model *model, struct span path);
struct undo_name *undo_model_name(struct undo_model *model, struct undo_node *folder, struct span text);
/* Makes `name` stand for `node`, or for nothing. A folder that takes the place of another takes over its names. */
int undo_model_put(struct undo_model *model, struct undo_name *name, struct undo_node *node);

/* Makes a name's `before`, which is no folder, give way to the file that it has `supplanted`, or to nothing. */
void undo_name_take_supplanted(struct undo_name *name);

static inline bool undo_node_has(const struct undo_node *node, unsigned any_flags)
{
    return node && node->file && undo_entry_has(&node->file->entry, any_flags);
}

/* Whether the node still has its latest name. */
static inline bool undo_node_is_placed(const struct undo_node *node)
{
    return node->place && node->place->now == node;
}

/* Where a folder belongs: at home, or if the guest made it, where it last was. */
static inline struct undo_name *undo_node_goal(const struct undo_node *folder)
{
    return folder->home ? folder->home : folder->place;
}

enum undo_when {
    UNDO_BEFORE,
    UNDO_NOW,
};

/* Replaces the content of `out`. -ENOENT if by now a folder on the way is gone, and -ENAMETOOLONG for a loop too. */
int undo_name_path(const struct undo_name *name, enum undo_when when, struct buf *out);
