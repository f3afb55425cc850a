/*
 * The steps that `undo` takes on the disk. Each goes from a folder's descriptor to one name, follows no link, stays in
 * the run's shares and replaces nothing. Each is logged as a guest's would be, and the model follows, so after a kill
 * or a partial `undo` the next one starts from how things are. All return 0 or a negative errno.
 */
#pragma once

#include "base/flush.h"
#include "store/run_record.h"
#include "workspace/record/undo_model.h"

struct undo_period {
    int64_t began_ns, ended_ns;
};

struct undo_steps {
    const struct run_record *record;
    struct undo_journal journal;
    struct undo_model model;
    bool sets_owners;   /* the journal's ids are this process's, and it may give files away */
    struct buf periods; /* an undo_period for each earlier `undo`, of any run */

    int kept_fd; /* a folder in RUN_RECORD_KEPT, made for the first thing that is taken away */
    unsigned kept_number;
    struct flush flush;

    struct buf path;        /* of the name that was last reached */
    struct buf folder_path; /* of `folder_fd` */
    int folder_fd;
};

#define UNDO_STEPS_INIT ((struct undo_steps){ .journal = UNDO_JOURNAL_INIT, .kept_fd = -1, .folder_fd = -1 })

void undo_steps_free(struct undo_steps *steps);

/* Whether a file with that time of change is the work of an earlier `undo`. */
bool undo_steps_was_undone_at(const struct undo_steps *steps, int64_t changed_ns);

/* The folder that has `name`, borrowed until the next call; or a negative errno. Sets `path`. */
int undo_steps_reach(struct undo_steps *steps, const struct undo_name *name);
int undo_steps_look(struct undo_steps *steps, const struct undo_name *name, struct stat *out);
/* Whether what is at `name`, with `status`, is a copy of what was there before. */
bool undo_steps_is_restored(struct undo_steps *steps, const struct undo_name *name, const struct stat *status);
/* Whether the record has what it takes to make the file again. */
bool undo_steps_can_restore(const struct undo_node *node);

/* Moves what is at `name` into the record, with all below it. */
int undo_steps_take_away(struct undo_steps *steps, struct undo_name *name);
/* Removes an empty folder, or one name of a file that has others. */
int undo_steps_remove(struct undo_steps *steps, struct undo_name *name);
int undo_steps_move(struct undo_steps *steps, struct undo_name *from, struct undo_name *to);
/* Makes `before`, which is no folder, again: as a link to its `restored` name, or from the record. */
int undo_steps_restore(struct undo_steps *steps, struct undo_name *name);
/* Notes that `before` is there again, with `status`. */
void undo_steps_note_restored(struct undo_steps *steps, struct undo_name *name, const struct stat *status);
/* Gives the inode at `name` its old attributes, and its old content if that has changed; a copy of the new is kept. */
int undo_steps_revert(struct undo_steps *steps, struct undo_name *name);
/* Makes a removed folder again, and those above it. One that is there is used. It is left UNDO_ALTERED. */
int undo_steps_revive(struct undo_steps *steps, struct undo_node *folder);
/* Waits for the disk, and frees the saved content that is back in place. */
int undo_steps_finish(struct undo_steps *steps);
