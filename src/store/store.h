/* The store of images, snapshots and named sandboxes: records in SQLite, and the folders that they name. */
#pragma once

#include "spec/spec.h"
#include "store/database.h"
#include "store/folder.h"

struct store {
    char path[PATH_MAX];
    char user[NAME_MAX + 1];
    struct strv caller; /* the spec's */
    int folders_fd;
    struct database database;
};

#define STORE_INIT ((struct store){ .folders_fd = -1 })
#define AUTO_STORE AUTO(store_close)

/* Opens the store of the spec's caller, and makes it if need be. */
int store_open(const struct spec *spec, struct store *out, struct error *error);
void store_close(struct store *store);
int store_make_folder(const struct store *store, struct folder *out, struct error *error);
/*
 * Removes the fleeting sandboxes whose keepers have gone, those that never started, and every folder that nothing names
 * or holds. Goes on after a failure. A fleeting sandbox with unsaved work (store/unsaved_work.h) becomes an ordinary
 * stopped one instead.
 */
int store_sweep(struct store *store, struct error *error);
