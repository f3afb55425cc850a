/* A file that is made whole under another name, beside the one that it is to become. */
#pragma once

#define DRAFT_NAME_BYTES 32

/*
 * An empty file of mode 0600, locked while the descriptor lasts; or a negative errno. `draft` gets its name, which
 * follows from `name`, so that writing that file again removes what a kill has left.
 */
int draft_open(int dir_fd, const char *name, char *draft);
