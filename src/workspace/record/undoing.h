/* One `undo` under way: what its three stages share. They are undo_choice.h, undo_clear.h and undo_put_back.h. */
#pragma once

#include "workspace/paths/judge.h"
#include "workspace/record/undo.h"
#include "workspace/record/undo_steps.h"

#define UNDO_HOST_WROTE "the host has written it since"
#define UNDO_NOT_SAVED "it was not saved"

/* A file or a folder that is to go back to `home`. */
struct undo_move {
    struct undo_name *from, *home;
    char *path; /* of `from`, before any folder has moved */
    struct undo_node *node;
};

struct undoing {
    struct undo_steps steps;
    const struct undo_request *request;
    struct undo_result *result;
    int failure; /* for want of memory, which sticks */
    int64_t ended_ns;
    struct buf path;

    struct path_rules rules;
    struct judge *judge;

    struct undo_move *moves;
    size_t move_count;
    struct undo_node **leftovers; /* files with a guest's content that stay, and were no control files */
    size_t leftover_count;
};

enum undo_order {
    UNDO_OUTER_FIRST,
    UNDO_INNER_FIRST,
};

/* Valid until the next call. Empty if there is no such path. */
const char *undoing_path_of(struct undoing *undoing, const struct undo_name *name, enum undo_when when);
char *undoing_copy_text(struct undoing *undoing, const char *text);
struct undo_outcome *undoing_report(struct undoing *undoing, enum undo_deed deed, const struct undo_name *name,
                                    const struct undo_node *node, const char *why);
void undoing_block(struct undoing *undoing, enum undo_deed deed, struct undo_name *name, const struct undo_node *node,
                   const char *why);
void undoing_report_failure(struct undoing *undoing, struct undo_name *name, const struct undo_node *node, int code);
bool undo_node_is_guests(const struct undo_node *node);
bool undo_node_is_file(const struct undo_node *node);
bool undo_name_is_changed(const struct undo_name *name);
bool undo_name_is_due(const struct undo_name *name);
/* Runs `step` on each name that there is at the start. */
void undoing_for_each_name(struct undoing *undoing, void (*step)(struct undoing *, struct undo_name *));
void undoing_for_each_folder(struct undoing *undoing, enum undo_when when, enum undo_order order,
                             void (*step)(struct undoing *, struct undo_node *));
bool undo_node_is_removed_folder(const struct undo_node *node);
enum path_writing undoing_judge_writing(struct undoing *undoing, const char *path, mode_t mode);
