/* What becomes of the files in a folder that moves. */
#pragma once

#include "workspace/paths/survey.h"

/* A folder that has more entries than this is not walked, but must be copied. */
#define MOVE_MAX_FOLDER_ENTRIES 100000

struct move_end {
    const char *path;
    struct path_place place; /* the folder's own, not yet settled */
    bool is_shown;
};

/* As judge_folder_move(), once both ends may be written. */
int folder_move_check(struct findings *findings, const struct move_end *from, const struct move_end *to);
/* After the move: marks the files that were credentials only by the folder's former name. */
int folder_move_follow(struct findings *findings, const struct move_end *from, const struct move_end *to);
/* 1 and the format if the regular file `name` starts as a key does, 0 if not, or a negative errno. */
int file_starts_as_key(int dir_fd, const char *name, enum stand_in_format *format);
