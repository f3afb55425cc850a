/*
 * A file that is written under a temporary name, beside the one that it is to become. It is locked while its descriptor
 * lasts, which tells it from one that a kill has left.
 */
#pragma once

#define TEMP_FILE_NAME_BYTES 32
/* How many writers one file may have at once. */
#define TEMP_FILE_MAX_COUNT 1000

/*
 * An empty file of mode 0600, or a negative errno. `temp_name` follows from `name`, so that writing the same file again
 * removes what a kill has left.
 */
int temp_file_open(int dir_fd, const char *name, char *temp_name);
/* As temp_file_open(), but tries only `temp_name`, or is -EEXIST. Names the O_TMPFILE `nameless_fd` unless it is -1. */
int temp_file_claim(int dir_fd, const char *temp_name, int nameless_fd);
