#include "store/store.h"

#include "base/clock.h"
#include "base/flush.h"
#include "base/tree.h"
#include "store/run_record.h"
#include "store/state.h"
#include "store/unsaved_work.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/file.h>

#define SQLITE_LIBRARY "libsqlite3.so.0"
#define BUSY_MAX_MS 60000
#define MAKE_MAX_TRIES 100
/* Deleting a record takes room too. On a full disk, this file is removed to make that room. */
#define RESERVE_FILE "reserve"
#define RESERVE_BYTES (512 * KIB)

#define ITEM_ID "(SELECT id FROM items WHERE kind = ?1 AND name = ?2)"

/* Step N takes a file from format N to N + 1. A step that has been released never changes. */
static const char *const migrations[] = {
    "CREATE TABLE layers (folder TEXT PRIMARY KEY, digest TEXT UNIQUE, bytes INTEGER NOT NULL) WITHOUT ROWID;"
    "CREATE TABLE items (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, created_ms INTEGER NOT NULL,"
    " folder TEXT UNIQUE, UNIQUE (kind, name));"
    "CREATE TABLE item_layers (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,"
    " layer TEXT NOT NULL REFERENCES layers, PRIMARY KEY (item, position)) WITHOUT ROWID;"
    "CREATE INDEX item_layers_by_layer ON item_layers (layer);"
    "CREATE TABLE item_fields (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, position INTEGER NOT NULL,"
    " field TEXT NOT NULL, PRIMARY KEY (item, position)) WITHOUT ROWID;",
};

struct statement {
    struct store *store;
    struct sqlite3_stmt *handle;
};

#define AUTO_STATEMENT AUTO(statement_free)
/* Each "?" takes a string; SQLite converts those for number columns. The strings must outlive the statement. */
#define QUERY(store, sql, ...) statement_prepare(store, sql, (const char *const[]){ __VA_ARGS__ })
#define RUN(store, sql, ...) statement_run(store, sql, (const char *const[]){ __VA_ARGS__ })

/* SQLite is loaded on first use: merely loading it would add a twentieth to a run that needs no store. */
/* clang-format off */
#define FUNCTIONS(X) \
    X(open_v2) X(close) X(busy_timeout) X(exec) X(errcode) X(errmsg) X(system_errno) X(prepare_v2) \
    X(bind_parameter_count) X(bind_text) X(step) X(column_text) X(column_int64) X(finalize)
#define MEMBER(name) __typeof__(sqlite3_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define LOAD(name) sqlite.is_loaded &= (*(void **)&sqlite.name = dlsym(library, "sqlite3_" #name)) != NULL;

static struct {
    FUNCTIONS(MEMBER)
    bool is_loaded;
} sqlite;
/* clang-format on */

/* A failure to load is not remembered, since it may be for want of a descriptor. */
static int load_sqlite(struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *library;
    int r = 0;

    pthread_mutex_lock(&lock);
    if (!sqlite.is_loaded && (library = dlopen(SQLITE_LIBRARY, RTLD_LAZY | RTLD_LOCAL))) {
        sqlite.is_loaded = true;
        FUNCTIONS(LOAD)
    }
    if (!sqlite.is_loaded)
        r = error_refuse(error, "cannot load SQLite: %.*s; if it is missing, install it (libsqlite3-0 on Debian)",
                         SPAN_ARG(span_of(dlerror())));
    pthread_mutex_unlock(&lock);
    return r;
}

/* A negative errno if the failure is for want of room, memory or descriptors; otherwise 0. */
static int shortage_of(const struct store *store, int status)
{
    int cause = status == SQLITE_IOERR || status == SQLITE_CANTOPEN ? sqlite.system_errno(store->database) : 0;

    if (status == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return -ENOSPC;
    return status == SQLITE_NOMEM ? -ENOMEM : errno_is_scarcity(cause) ? -cause : 0;
}

/* Keeps the first failure for transaction_end(). Later statements then do nothing. */
static bool check(struct store *store, int status)
{
    if (store->failure || status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return !store->failure;

    int code = shortage_of(store, status);
    if (code < 0)
        store->failure = error_set(&store->why, code, "use %s/" DATABASE_FILE "%s", store->path,
                                   code == -ENOSPC ? "; free some space, as with 'hushbox image prune'" : "");
    else
        store->failure = error_report(&store->why, -EIO, "cannot use %s/" DATABASE_FILE ": %s; %s", store->path,
                                      sqlite.errmsg(store->database),
                                      status == SQLITE_CORRUPT || status == SQLITE_NOTADB
                                          ? "restore it from a backup, or move the whole folder away"
                                          : "check its owner and its disk, and try again");
    return false;
}

static void execute(struct store *store, const char *sql)
{
    if (!store->failure)
        check(store, sqlite.exec(store->database, sql, NULL, NULL, NULL));
}

static struct statement statement_prepare(struct store *store, const char *sql, const char *const *values)
{
    struct statement statement = { store, NULL };

    if (!store->failure && check(store, sqlite.prepare_v2(store->database, sql, -1, &statement.handle, NULL)))
        for (int i = 0; i < sqlite.bind_parameter_count(statement.handle); i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): there is a value for each parameter */
            check(store, sqlite.bind_text(statement.handle, i + 1, values[i], -1, SQLITE_STATIC));
    return statement;
}

/* Whether there is another row. */
static bool statement_next(struct statement *statement)
{
    int status = statement->store->failure ? SQLITE_DONE : sqlite.step(statement->handle);

    return check(statement->store, status) && status == SQLITE_ROW;
}

/* A column's text, which is valid until the next row. */
static struct span statement_text(const struct statement *statement, int column)
{
    const char *text = (const char *)sqlite.column_text(statement->handle, column);

    if (!text)
        check(statement->store, sqlite.errcode(statement->store->database));
    return span_of(text);
}

static uint64_t statement_number(const struct statement *statement, int column)
{
    return (uint64_t)sqlite.column_int64(statement->handle, column);
}

static void statement_free(struct statement *statement)
{
    if (statement->handle)
        sqlite.finalize(TAKE(statement->handle));
}

static void statement_run(struct store *store, const char *sql, const char *const *values)
{
    AUTO_STATEMENT struct statement statement = statement_prepare(store, sql, values);

    statement_next(&statement);
}

static void transaction_begin(struct store *store, bool writes)
{
    execute(store, writes ? "BEGIN IMMEDIATE" : "BEGIN");
}

/* Commits, unless `r` is a failure or a statement has failed. Returns the failure, if any, or else `r`. */
static int transaction_end(struct store *store, int r, struct error *error)
{
    if (r >= 0)
        execute(store, "COMMIT");
    if (store->failure)
        r = error_report(error, store->failure, "%s", store->why.message);
    if (r < 0)
        sqlite.exec(store->database, "ROLLBACK", NULL, NULL, NULL);
    store->failure = 0;
    return r;
}

static uint64_t read_format(struct store *store)
{
    AUTO_STATEMENT struct statement version = QUERY(store, "PRAGMA user_version", NULL);

    return statement_next(&version) ? statement_number(&version, 0) : 0;
}

/* Brings an older format up to date, and refuses a newer one untouched. */
static int migrate(struct store *store, struct error *error)
{
    uint64_t format = read_format(store);
    char sql[64];
    int r = 0;

    if (format == COUNT(migrations))
        return 0;
    /* The format is read again under the lock, as another process may have migrated the file meanwhile. */
    transaction_begin(store, format < COUNT(migrations));
    if ((format = read_format(store)) > COUNT(migrations))
        r = error_refuse(error,
                         "%s/" DATABASE_FILE " is in format %llu, and hushbox " HUSHBOX_VERSION " reads up to format "
                         "%zu; use a newer hushbox, or set HUSHBOX_HOME to another folder",
                         store->path, (unsigned long long)format, COUNT(migrations));
    for (; format < COUNT(migrations); format++) {
        snprintf(sql, sizeof(sql), "PRAGMA user_version = %u", (unsigned)format + 1);
        execute(store, migrations[format]);
        execute(store, sql);
    }
    return transaction_end(store, r, error);
}

static int open_database(struct store *store, struct error *error)
{
    char path[PATH_MAX];
    int r = load_sqlite(error);

    if (r < 0)
        return r;
    /*
     * The file is made here to give it mode 0600, and by mknod(): closing a descriptor of it would drop the SQLite
     * locks of this process's other threads.
     */
    if (!path_join(path, store->path, SPAN(DATABASE_FILE)) || (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST))
        return error_set(error, -errno, "make %s/" DATABASE_FILE, store->path);
    if (check(store, sqlite.open_v2(path, &store->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)))
        sqlite.busy_timeout(store->database, BUSY_MAX_MS);
    /* secure_delete and temp_store leave no stray copy on disk, as a record may hold the values of plain variables. */
    execute(store, "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY");
    return migrate(store, error);
}

int store_open(const struct spec *spec, struct store *out, struct error *error)
{
    char path[PATH_MAX];
    int r;

    span_copy(span_of(spec_caller(spec, "USER")), out->user, sizeof(out->user));
    if (strv_add_all(&out->caller, &spec->caller) < 0)
        return error_memory(error);
    if ((r = state_folder(spec, "", true, out->path, error)) < 0 || (r = open_database(out, error)) < 0)
        return r;
    if (!path_join(path, out->path, SPAN(FOLDERS_NAME)))
        return error_set(error, -ENAMETOOLONG, "use %s", out->path);
    /* Root's jail is set up under other ids, which must be able to search the folder. */
    if (mkdir(path, 0700) == 0 && geteuid() == 0)
        chmod(path, 0711);
    out->folders_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return out->folders_fd < 0 ? error_set(error, -errno, "open %s", path) : 0;
}

void store_close(struct store *store)
{
    if (store->database)
        sqlite.close(TAKE(store->database));
    fd_close(&store->folders_fd);
    strv_free(&store->caller);
}

int store_make_folder(const struct store *store, struct folder *out, struct error *error)
{
    struct owners owners;
    int r = owners_choose(store->user, &owners, error);

    if (r < 0)
        return r;
    r = -ENOENT;
    /* Another process's sweep may remove the new folder before it is held. */
    for (int i = 0; i < MAKE_MAX_TRIES && (r == -ENOENT || r == -EEXIST); i++)
        if ((r = folder_choose_name(out->name)) == 0)
            r = mkdirat(store->folders_fd, out->name, 0700) < 0 ? -errno : folder_hold(store->folders_fd, out->name);
    if (r >= 0)
        r = fchown(out->fd = r, owners.users.root, owners.groups.root) < 0 ? -errno : 0;
    return r < 0 ? error_set(error, r, "make a folder in the store%s", r == -ENOSPC ? "; free some space there" : "")
                 : 0;
}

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
    const char *kind = kinds[out->kind].name;
    AUTO_STATEMENT struct statement head =
        QUERY(store, "SELECT created_ms, folder FROM items WHERE kind = ? AND name = ?", kind, out->name);
    AUTO_STATEMENT struct statement fields =
        QUERY(store, "SELECT field FROM item_fields WHERE item = " ITEM_ID " ORDER BY position", kind, out->name);
    AUTO_STATEMENT struct statement layers =
        QUERY(store,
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
    transaction_begin(store, false);
    return transaction_end(store, read_item(store, out, holds, error), error);
}

int item_find_layer(struct store *store, const char *digest, struct layer *out, struct fds *holds, struct error *error)
{
    transaction_begin(store, false);

    struct statement row = QUERY(store, "SELECT folder, digest, bytes FROM layers WHERE digest = ?", digest);
    bool found = statement_next(&row);
    int r = found ? read_layer(store, &row, out, holds, error) : 0;
    statement_free(&row);
    return transaction_end(store, r < 0 ? r : found, error);
}

static bool exists(struct store *store, enum item_kind kind, const char *name)
{
    AUTO_STATEMENT struct statement row =
        QUERY(store, "SELECT 1 FROM items WHERE kind = ? AND name = ?", kinds[kind].name, name);

    return statement_next(&row);
}

static int check_free(struct store *store, enum item_kind kind, const char *name, struct error *error)
{
    if (exists(store, kind, name))
        return error_report(error, -EEXIST, "there is already a %s '%s'; choose another name, or remove that one",
                            kinds[kind].name, name);
    return 0;
}

int item_check_free(struct store *store, enum item_kind kind, const char *name, struct error *error)
{
    transaction_begin(store, false);
    return transaction_end(store, check_free(store, kind, name, error), error);
}

static void drop_unused_layers(struct store *store)
{
    RUN(store, "DELETE FROM layers WHERE folder NOT IN (SELECT layer FROM item_layers)", NULL);
}

static void write_fields(struct store *store, const struct item *item)
{
    const char *kind = kinds[item->kind].name;

    RUN(store, "DELETE FROM item_fields WHERE item = " ITEM_ID, kind, item->name);
    for (size_t i = 0; i < item->fields.count; i++)
        RUN(store, "INSERT INTO item_fields VALUES (" ITEM_ID ", ?3, ?4)", kind, item->name, decimal(i).text,
            item->fields.items[i]);
}

static void write_item(struct store *store, const struct item *item)
{
    const char *kind = kinds[item->kind].name;

    RUN(store, "DELETE FROM items WHERE kind = ? AND name = ?", kind, item->name);
    RUN(store, "INSERT INTO items (kind, name, created_ms, folder) VALUES (?, ?, ?, nullif(?, ''))", kind, item->name,
        decimal(clock_wall_ms()).text, item->folder);
    write_fields(store, item);
    for (size_t i = 0; i < item->layer_count; i++) {
        const struct layer *layer = &item->layers[i];

        RUN(store, "INSERT OR IGNORE INTO layers VALUES (?, nullif(?, ''), ?)", layer->folder, layer->digest,
            decimal(layer->bytes).text);
        RUN(store,
            "INSERT INTO item_layers VALUES (" ITEM_ID ", ?3, "
            "coalesce((SELECT folder FROM layers WHERE digest = ?4), ?5))",
            kind, item->name, decimal(i).text, layer->digest, layer->folder);
    }
    drop_unused_layers(store);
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
    transaction_begin(store, true);
    if (r == 0 && !replaces)
        r = check_free(store, item->kind, item->name, error);
    if (r == 0)
        write_item(store, item);
    r = transaction_end(store, r, error);
    return r == 0 && item->kind != ITEM_SANDBOX ? flush_record(store, error) : r;
}

int item_put_fields(struct store *store, const struct item *item, struct error *error)
{
    int r = item->fields.failed ? error_memory(error) : 0;

    transaction_begin(store, true);
    if (!exists(store, item->kind, item->name))
        r = missing(item->kind, item->name, error);
    if (r == 0)
        write_fields(store, item);
    return transaction_end(store, r, error);
}

/* Returns how many rows were deleted. */
static int delete_where(struct store *store, const char *sql, const char *first, const char *second,
                        struct error *error)
{
    int r;

    do {
        transaction_begin(store, true);
        RUN(store, sql, first, second);

        struct statement count = QUERY(store, "SELECT changes()", NULL);
        r = statement_next(&count) ? (int)statement_number(&count, 0) : 0;
        statement_free(&count);
        drop_unused_layers(store);
        r = transaction_end(store, r, error);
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

int item_names_folder(struct store *store, const char *folder, struct error *error)
{
    transaction_begin(store, false);

    struct statement row =
        QUERY(store, "SELECT 1 FROM layers WHERE folder = ?1 UNION ALL SELECT 1 FROM items WHERE folder = ?1", folder);
    bool is_named = statement_next(&row);
    statement_free(&row);
    return transaction_end(store, is_named, error);
}

static int list(struct store *store, const char *sql, const char *value, struct strv *out, struct error *error)
{
    transaction_begin(store, false);

    struct statement rows = QUERY(store, sql, value);
    while (statement_next(&rows))
        strv_add(out, statement_text(&rows, 0));
    statement_free(&rows);
    return transaction_end(store, out->failed ? error_memory(error) : 0, error);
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

/* Deletes a fleeting sandbox whose keeper has gone, or makes it a lasting one if it has unsaved work. */
static int forget_if_ended(struct store *store, const char *name, struct error *error)
{
    AUTO_ITEM struct item item = { 0 };
    int r = item_get(store, ITEM_SANDBOX, name, &item, NULL, error);

    /* Since it was listed, the sandbox may have gone, and its name been taken again. */
    if (r < 0 || !strv_has(&item.fields, ITEM_FLEETING))
        return r == -ENOENT ? 0 : r;

    AUTO_CLOSE int folder_fd = tree_open_folder(store->folders_fd, item.folder);
    if (folder_fd != -ENOENT && (folder_fd < 0 || folder_is_running(folder_fd)))
        return 0;
    if (folder_fd < 0 || (r = unsaved_work_check_stopped(store, &item, folder_fd, error)) == 0)
        return item_delete_by_folder(store, item.folder, error);
    /* After a shortage or a kill, the next sweep asks again. */
    if (errno_is_scarcity(-r) || r == -EPIPE)
        return r;
    r = delete_where(store,
                     "DELETE FROM item_fields WHERE field = ?1 AND item = (SELECT id FROM items WHERE folder = ?2)",
                     ITEM_FLEETING, item.folder, error);
    return MIN(r, 0);
}

static int forget_ended(struct store *store, struct error *error)
{
    AUTO_STRV struct strv names = { 0 };
    /* ITEM_FLEETING is always the first field. */
    int r, failure = list(store,
                          "SELECT name FROM items JOIN item_fields ON item = id AND position = 0 "
                          "WHERE folder NOT NULL AND field = ? ORDER BY 1",
                          ITEM_FLEETING, &names, error);

    for (size_t i = 0; i < names.count; i++)
        if ((r = forget_if_ended(store, names.items[i], error)) < 0)
            failure = r;
    return failure;
}

/* Deletes a sandbox that is on trial and has no keeper. */
static int forget_if_never_started(struct store *store, const char *name, struct error *error)
{
    AUTO_CLOSE int folder_fd = tree_open_folder(store->folders_fd, name);
    AUTO_CLOSE int lock_fd = folder_fd < 0 ? folder_fd : folder_lock(folder_fd, LOCK_RUNNING, false);

    /* The sandbox may have passed its trial, and stopped, since the mark was listed. */
    if ((lock_fd < 0 && lock_fd != -ENOENT) || !folder_is_on_trial(store->folders_fd, name))
        return 0;

    int r = item_delete_by_folder(store, name, error);
    if (r == 0 && (r = folder_end_trial(store->folders_fd, name)) < 0)
        return error_set(error, r, "remove " FOLDERS_NAME "/%s" FOLDER_TRIAL_SUFFIX " from the store", name);
    return r;
}

static int forget_never_started(struct store *store, const struct strv *present, struct error *error)
{
    char name[FOLDER_NAME_BYTES + 1];
    int r = 0;

    for (size_t i = 0; i < present->count && r == 0; i++) {
        struct span entry = span_of(present->items[i]);

        if (span_is(span_skip(entry, FOLDER_NAME_BYTES), FOLDER_TRIAL_SUFFIX) &&
            span_copy(span_head(entry, FOLDER_NAME_BYTES), name, sizeof(name)))
            r = forget_if_never_started(store, name, error);
    }
    return r;
}

static int remove_if_unused(struct store *store, const char *name, struct error *error)
{
    AUTO_CLOSE int fd = tree_open_folder(store->folders_fd, name);

    if (fd < 0 && errno_is_scarcity(-fd))
        return error_set(error, fd, "remove " FOLDERS_NAME "/%s from the store", name);
    if (strlen(name) != FOLDER_NAME_BYTES || fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return 0;
    /* Whoever held the folder may have written a record that names it, since the records were listed. */
    int r = item_names_folder(store, name, error);
    return r != 0 ? MIN(r, 0) : run_record_release_sandbox(store->folders_fd, name, store->user, error);
}

int store_sweep(struct store *store, struct error *error)
{
    AUTO_STRV struct strv present = { 0 };
    AUTO_STRV struct strv named = { 0 };
    int failure = forget_ended(store, error), r;

    if ((r = tree_list(store->folders_fd, &present)) < 0)
        return error_set(error, r, "read %s/" FOLDERS_NAME, store->path);
    if ((r = forget_never_started(store, &present, error)) < 0)
        failure = r;
    r = list(store, "SELECT folder FROM layers UNION SELECT folder FROM items WHERE folder NOT NULL ORDER BY 1", NULL,
             &named, error);
    if (r < 0)
        return r;
    /* Look for the folders that no record names. `present` and `named` are both sorted, so one pass does. */
    for (size_t p = 0, n = 0; p < present.count; p++) {
        while (n < named.count && strcmp(named.items[n], present.items[p]) < 0)
            n++;
        if ((n == named.count || strcmp(named.items[n], present.items[p]) != 0) &&
            (r = remove_if_unused(store, present.items[p], error)) < 0)
            failure = r;
    }
    return failure;
}
