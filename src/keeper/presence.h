/*
 * A named sandbox is found only through the state folder: its record, its own folder, and the lock and the socket in
 * that. If those are deleted or moved, nobody could see or stop it. A socket is made again; for the rest, it stops.
 */
#pragma once

#include "keeper/loop.h"

struct presence {
    char *path;    /* of the state folder */
    int record_fd; /* the store's database. While it is open, no other file can take its number */
    uint64_t next_check_ms;
    bool lacked_socket, is_lost;
};

extern const struct loop_part presence_part;

int presence_start(struct sandbox *sandbox, struct error *error);
void presence_free(struct presence *presence);
