/* Brackets each change to the host's files: has the undo log save what goes, and tells the judge afterwards. */
#pragma once

#include "workspace/view/content.h"

/* The entries have been judged. After a failure the change must not be made. */
int saving_before_create(struct view *view, const struct view_entry *entry);
int saving_before_rename(struct view *view, const struct view_entry *from, const struct view_entry *to,
                         bool is_exchange);
/* Also before the entry is replaced. Does nothing if the host has no such file. */
int saving_before_remove(struct view *view, const struct view_entry *entry);
int saving_before_write(struct view *view, const struct view_node *node, const struct judgement *judgement);
int saving_before_attributes(struct view *view, const struct view_node *node, const struct judgement *judgement);

/* Takes the result of the call that made, moved or removed `entry`, which is looked at again. Returns any failure. */
int saving_after_entry(struct view *view, struct view_entry *entry, int call_result);
void saving_note_hosts_change(struct view *view, const char *path);
void saving_after_file(struct view *view, const struct judgement *judgement, const struct stat *status);
