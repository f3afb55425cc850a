/*
 * The store of images, snapshots and named sandboxes: records in SQLite, and the folders that they name.
 *
 * A record, or item, is a stack of layers, and fields of the form KEY=VALUE, in which a key may repeat. Each function
 * that reads or writes records is one transaction.
 *
 * An image or a snapshot has: entrypoint, cmd and env (one for each word or variable), user, workdir, digest, and
 * scope=home or scope=pod if its layers are a home folder or a pod's changes, and not a root. A sandbox has those
 * fields, and the ones of lib/stored_spec.c.
 */
#pragma once

#include "base/fd.h"
#include "spec/reference.h"
#include "spec/spec.h"
#include "store/folder.h"

#define DATABASE_FILE "store.db"

struct store {
    char path[PATH_MAX];
    char user[NAME_MAX + 1];
    struct strv caller; /* the spec's */
    int folders_fd;
    struct sqlite3 *database;
    int failure; /* the first in the current transaction */
    struct error why;
};

#define STORE_INIT ((struct store){ .folders_fd = -1 })
#define AUTO_STORE AUTO(store_close)

/* Opens the store of the spec's caller, and makes it if need be. */
int store_open(const struct spec *spec, struct store *out, struct error *error);
void store_close(struct store *store);
/* Makes and holds an empty folder, which belongs to the image's root of store/owners.h. */
int store_make_folder(const struct store *store, struct folder *out, struct error *error);
/*
 * Removes the fleeting sandboxes whose keepers have gone, those that never started, and every folder that nothing names
 * or holds. Goes on after a failure. A fleeting sandbox with unsaved work (store/unsaved_work.h) becomes an ordinary
 * stopped one instead.
 */
int store_sweep(struct store *store, struct error *error);

/* The names of all layers must fit in one page of mount options. */
#define ITEM_MAX_LAYERS 160
/* A sandbox with this as its first field is removed once its keeper has gone, unless it has work. */
#define ITEM_FLEETING "fleeting=true"

enum item_kind {
    ITEM_IMAGE,
    ITEM_SNAPSHOT,
    ITEM_SANDBOX,
};

struct layer {
    char folder[FOLDER_NAME_BYTES + 1];
    char digest[DIGEST_BYTES + 1]; /* of its tar; empty for one that a snapshot made */
    uint64_t bytes;
};

struct item {
    enum item_kind kind;
    char name[REFERENCE_MAX_BYTES + 1];
    uint64_t created_ms;
    char folder[FOLDER_NAME_BYTES + 1]; /* a sandbox's own */
    struct strv fields;
    struct layer *layers; /* the lowest first */
    size_t layer_count;
};

#define AUTO_ITEM AUTO(item_free)

void item_free(struct item *item);
int item_add_layer(struct item *item, const struct layer *layer, struct error *error);
uint64_t item_bytes(const struct item *item);

/* Fills a zeroed `out`, or fails with -ENOENT. `holds`, unless NULL, gets a hold on each layer, in order. */
int item_get(struct store *store, enum item_kind kind, const char *name, struct item *out, struct fds *holds,
             struct error *error);
/* Returns 1 if some record has a layer with that digest, and adds a hold on the layer. */
int item_find_layer(struct store *store, const char *digest, struct layer *out, struct fds *holds, struct error *error);
/* -EEXIST if the name is taken. This lets a caller refuse before long work, and not only at item_put(). */
int item_check_free(struct store *store, enum item_kind kind, const char *name, struct error *error);
/*
 * Writes a record, whose folders the caller holds. A layer whose digest the store has already is replaced by the stored
 * layer. -EEXIST if the name is taken, unless `replaces`.
 */
int item_put(struct store *store, const struct item *item, bool replaces, struct error *error);
/* Replaces the fields of a sandbox, and keeps its layers. */
int item_put_fields(struct store *store, const struct item *item, struct error *error);
int item_delete(struct store *store, enum item_kind kind, const char *name, struct error *error);
int item_delete_by_folder(struct store *store, const char *folder, struct error *error);

/* 1 if a record names the folder, otherwise 0. */
int item_names_folder(struct store *store, const char *folder, struct error *error);

/* This function and the next give sorted names. */
int item_list_names(struct store *store, enum item_kind kind, struct strv *out, struct error *error);
/* The images on which no sandbox and no snapshot is built. */
int item_list_unused_images(struct store *store, struct strv *out, struct error *error);
