/* A named sandbox is found only through the state folder: its record, its own folder, and the lock and socket there. If
 * one is deleted or moved, nobody could see or stop the sandbox. A socket is made again; any other loss stops it. */
#pragma once

#include "keeper/loop.h"

struct presence {
    char *path;    /* of the state folder */
    int record_fd; /* the store's database, held open so that no other file can take its inode number */
    uint64_t next_check_ms;
    bool lacked_socket, is_lost;
};

extern const struct loop_part presence_part;

int presence_start(struct sandbox *sandbox, struct error *error);
void presence_free(struct presence *presence);
