#include "store/item.h"

#include "base/clock.h"
#include "base/flush.h"

#include <inttypes.h>
#include <stdio.h>

/* Deleting a record takes room too. On a full disk, this file is given up for it. */
#define RESERVE_FILE "reserve"
#define RESERVE_BYTES (512 * KIB)

#define ITEM_ID "(SELECT id FROM items WHERE kind = ?1 AND name = ?2)"

static const struct {
    const char *name, *lister;
} kinds[] = {
    [ITEM_IMAGE] = { "image", "image ls" },
    [ITEM_SNAPSHOT] = { "snapshot", "snapshot ls" },
    [ITEM_SANDBOX] = { "sandbox", "ls" },
};

struct decimal {
    char text[24];
};

static struct decimal decimal(uint64_t number)
{
    struct decimal out;

    snprintf(out.text, sizeof(out.text), "%" PRIu64, number);
    return out;
}

void item_free(struct item *item)
{
    strv_free(&item->fields);
    free(item->layers);
    memset(item, 0, sizeof(*item));
}

int item_add_layer(struct item *item, const struct layer *layer, struct error *error)
{
    if (item->layer_count == ITEM_MAX_LAYERS)
        return error_refuse(error, "it would have more than %d layers; start again from an image with fewer",
                            ITEM_MAX_LAYERS);

    return PUSH(item->layers, item->layer_count, *layer) ? 0 : error_memory(error);
}

uint64_t item_bytes(const struct item *item)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < item->layer_count; i++)
        bytes += item->layers[i].bytes;
    return bytes;
}

static int missing(enum item_kind kind, const char *name, struct error *error)
{
    return error_report(error, -ENOENT, "there is no %s '%s'; 'hushbox %s' lists them", kinds[kind].name, name,
                        kinds[kind].lister);
}

/* Called inside a transaction, so that the layer cannot be deleted and swept before it is held. */
static int read_layer(const struct store *store, const struct statement *row, struct layer *out, struct fds *holds,
                      struct error *error)
{
    *out = (struct layer){ .bytes = statement_number(row, 2) };
    span_copy(statement_text(row, 0), out->folder, sizeof(out->folder));
    span_copy(statement_text(row, 1), out->digest, sizeof(out->digest));

    int r = holds ? fds_add(holds, folder_hold(store->folders_fd, out->folder)) : 0;
    if (r < 0)
        error_format(error, r, "open the layer %s/" FOLDERS_NAME "/%s%s", store->path, out->folder,
                     errno_is_scarcity(-r) ? "" : "; remove what is built on it, and pull it again");
    return r == -ENOENT ? -EIO : r;
}

static int read_item(struct store *store, struct item *out, struct fds *holds, struct error *error)
{
    struct database *database = &store->database;
    const char *kind = kinds[out->kind].name;
    AUTO_STATEMENT struct statement head =
        database_query(database, "SELECT created_ms, folder FROM items WHERE kind = ? AND name = ?", kind, out->name);
    AUTO_STATEMENT struct statement fields = database_query(
        database, "SELECT field FROM item_fields WHERE item = " ITEM_ID " ORDER BY position", kind, out->name);
    AUTO_STATEMENT struct statement layers =
        database_query(database,
                       "SELECT folder, digest, bytes FROM item_layers JOIN layers ON layer = folder "
                       "WHERE item = " ITEM_ID " ORDER BY position",
                       kind, out->name);
    struct layer layer;
    int r = 0;

    if (!statement_next(&head))
        return missing(out->kind, out->name, error);
    out->created_ms = statement_number(&head, 0);
    span_copy(statement_text(&head, 1), out->folder, sizeof(out->folder));
    while (statement_next(&fields))
        strv_add(&out->fields, statement_text(&fields, 0));
    while (r == 0 && statement_next(&layers))
        if ((r = read_layer(store, &layers, &layer, holds, error)) == 0)
            r = item_add_layer(out, &layer, error);
    return out->fields.failed ? error_memory(error) : r;
}

int item_get(struct store *store, enum item_kind kind, const char *name, struct item *out, struct fds *holds,
             struct error *error)
{
    out->kind = kind;
    if (!span_copy(span_of(name), out->name, sizeof(out->name)))
        return missing(kind, "of that name", error);
    database_begin(&store->database, false);
    return database_end(&store->database, read_item(store, out, holds, error), error);
}

int item_find_layer(struct store *store, const char *digest, struct layer *out, struct fds *holds, struct error *error)
{
    database_begin(&store->database, false);

    struct statement row =
        database_query(&store->database, "SELECT folder, digest, bytes FROM layers WHERE digest = ?", digest);
    bool found = statement_next(&row);
    int r = found ? read_layer(store, &row, out, holds, error) : 0;
    statement_free(&row);
    return database_end(&store->database, r < 0 ? r : found, error);
}

static bool exists(struct database *database, enum item_kind kind, const char *name)
{
    AUTO_STATEMENT struct statement row =
        database_query(database, "SELECT 1 FROM items WHERE kind = ? AND name = ?", kinds[kind].name, name);

    return statement_next(&row);
}

static int check_free(struct database *database, enum item_kind kind, const char *name, struct error *error)
{
    if (exists(database, kind, name))
        return error_report(error, -EEXIST, "there is already a %s '%s'; choose another name, or remove that one",
                            kinds[kind].name, name);
    return 0;
}

int item_check_free(struct store *store, enum item_kind kind, const char *name, struct error *error)
{
    database_begin(&store->database, false);
    return database_end(&store->database, check_free(&store->database, kind, name, error), error);
}

static void drop_unused_layers(struct database *database)
{
    database_run(database, "DELETE FROM layers WHERE folder NOT IN (SELECT layer FROM item_layers)", NULL);
}

static void write_fields(struct database *database, const struct item *item)
{
    const char *kind = kinds[item->kind].name;

    database_run(database, "DELETE FROM item_fields WHERE item = " ITEM_ID, kind, item->name);
    for (size_t i = 0; i < item->fields.count; i++)
        database_run(database, "INSERT INTO item_fields VALUES (" ITEM_ID ", ?3, ?4)", kind, item->name,
                     decimal(i).text, item->fields.items[i]);
}

static void write_item(struct database *database, const struct item *item)
{
    const char *kind = kinds[item->kind].name;

    database_run(database, "DELETE FROM items WHERE kind = ? AND name = ?", kind, item->name);
    database_run(database, "INSERT INTO items (kind, name, created_ms, folder) VALUES (?, ?, ?, nullif(?, ''))", kind,
                 item->name, decimal(clock_wall_ms()).text, item->folder);
    write_fields(database, item);
    for (size_t i = 0; i < item->layer_count; i++) {
        const struct layer *layer = &item->layers[i];

        database_run(database, "INSERT OR IGNORE INTO layers VALUES (?, nullif(?, ''), ?)", layer->folder,
                     layer->digest, decimal(layer->bytes).text);
        database_run(database,
                     "INSERT INTO item_layers VALUES (" ITEM_ID ", ?3, "
                     "coalesce((SELECT folder FROM layers WHERE digest = ?4), ?5))",
                     kind, item->name, decimal(i).text, layer->digest, layer->folder);
    }
    drop_unused_layers(database);
}

static void keep_reserve(const struct store *store)
{
    AUTO_CLOSE int fd = openat(store->folders_fd, "../" RESERVE_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd >= 0)
        fallocate(fd, 0, 0, RESERVE_BYTES);
}

/* The record counts once SQLite's journal is gone, and SQLite does not flush that removal. */
static int flush_record(const struct store *store, struct error *error)
{
    AUTO_CLOSE int fd = openat(store->folders_fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = fd < 0 ? -errno : flush_folder(fd);

    return r < 0 && !errno_is_scarcity(-r) ? error_set(error, r, "flush %s to the disk", store->path) : 0;
}

int item_put(struct store *store, const struct item *item, bool replaces, struct error *error)
{
    int r = item->fields.failed ? error_memory(error) : 0;

    keep_reserve(store);
    database_begin(&store->database, true);
    if (r == 0 && !replaces)
        r = check_free(&store->database, item->kind, item->name, error);
    if (r == 0)
        write_item(&store->database, item);
    r = database_end(&store->database, r, error);
    return r == 0 && item->kind != ITEM_SANDBOX ? flush_record(store, error) : r;
}

int item_put_fields(struct store *store, const struct item *item, struct error *error)
{
    int r = item->fields.failed ? error_memory(error) : 0;

    database_begin(&store->database, true);
    if (!exists(&store->database, item->kind, item->name))
        r = missing(item->kind, item->name, error);
    if (r == 0)
        write_fields(&store->database, item);
    return database_end(&store->database, r, error);
}

/* Returns how many rows were deleted. */
static int delete_where(struct store *store, const char *sql, const char *first, const char *second,
                        struct error *error)
{
    int r;

    do {
        database_begin(&store->database, true);
        database_run(&store->database, sql, first, second);

        struct statement count = database_query(&store->database, "SELECT changes()", NULL);
        r = statement_next(&count) ? (int)statement_number(&count, 0) : 0;
        statement_free(&count);
        drop_unused_layers(&store->database);
        r = database_end(&store->database, r, error);
    } while (r == -ENOSPC && unlinkat(store->folders_fd, "../" RESERVE_FILE, 0) == 0);
    return r;
}

int item_delete(struct store *store, enum item_kind kind, const char *name, struct error *error)
{
    int r = delete_where(store, "DELETE FROM items WHERE kind = ? AND name = ?", kinds[kind].name, name, error);

    return r == 0 ? missing(kind, name, error) : MIN(r, 0);
}

int item_delete_by_folder(struct store *store, const char *folder, struct error *error)
{
    int r = delete_where(store, "DELETE FROM items WHERE folder = ?", folder, NULL, error);

    return MIN(r, 0);
}

int item_make_lasting(struct store *store, const char *folder, struct error *error)
{
    int r = delete_where(store,
                         "DELETE FROM item_fields WHERE field = ?1 AND item = (SELECT id FROM items WHERE folder = ?2)",
                         ITEM_FLEETING, folder, error);

    return MIN(r, 0);
}

int item_names_folder(struct store *store, const char *folder, struct error *error)
{
    database_begin(&store->database, false);

    struct statement row = database_query(
        &store->database, "SELECT 1 FROM layers WHERE folder = ?1 UNION ALL SELECT 1 FROM items WHERE folder = ?1",
        folder);
    bool is_named = statement_next(&row);
    statement_free(&row);
    return database_end(&store->database, is_named, error);
}

static int list(struct store *store, const char *sql, const char *value, struct strv *out, struct error *error)
{
    database_begin(&store->database, false);

    struct statement rows = database_query(&store->database, sql, value);
    while (statement_next(&rows))
        strv_add(out, statement_text(&rows, 0));
    statement_free(&rows);
    return database_end(&store->database, out->failed ? error_memory(error) : 0, error);
}

int item_list_names(struct store *store, enum item_kind kind, struct strv *out, struct error *error)
{
    return list(store, "SELECT name FROM items WHERE kind = ? ORDER BY 1", kinds[kind].name, out, error);
}

int item_list_unused_images(struct store *store, struct strv *out, struct error *error)
{
    return list(store,
                "SELECT name FROM items AS image WHERE kind = ?1 AND EXISTS ("
                " SELECT 1 FROM item_layers WHERE item = image.id AND layer NOT IN ("
                "  SELECT layer FROM item_layers JOIN items ON item = id WHERE kind != ?1)) ORDER BY 1",
                kinds[ITEM_IMAGE].name, out, error);
}

int item_list_folders(struct store *store, struct strv *out, struct error *error)
{
    return list(store, "SELECT folder FROM layers UNION SELECT folder FROM items WHERE folder NOT NULL ORDER BY 1",
                NULL, out, error);
}

int item_list_fleeting(struct store *store, struct strv *out, struct error *error)
{
    /* ITEM_FLEETING is always the first field. */
    return list(store,
                "SELECT name FROM items JOIN item_fields ON item = id AND position = 0 "
                "WHERE folder NOT NULL AND field = ? ORDER BY 1",
                ITEM_FLEETING, out, error);
}
