#include "store/database.h"

#include "base/fd.h"
#include "base/path.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>

#define LIBRARY "libsqlite3.so.0"
#define BUSY_MAX_MS 60000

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

/* A failure is not kept, since it may be for want of a descriptor. */
static int load(struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *library;
    int r = 0;

    pthread_mutex_lock(&lock);
    if (!sqlite.is_loaded && (library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL))) {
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
static int shortage_of(const struct database *database, int status)
{
    int cause = status == SQLITE_IOERR || status == SQLITE_CANTOPEN ? sqlite.system_errno(database->handle) : 0;

    if (status == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return -ENOSPC;
    return status == SQLITE_NOMEM ? -ENOMEM : errno_is_scarcity(cause) ? -cause : 0;
}

static bool check(struct database *database, int status)
{
    if (database->failure || status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return !database->failure;

    int code = shortage_of(database, status);
    if (code < 0)
        database->failure = error_set(&database->why, code, "use %s/" DATABASE_FILE "%s", database->folder,
                                      code == -ENOSPC ? "; free some space, as with 'hushbox image prune'" : "");
    else
        database->failure = error_report(&database->why, -EIO, "cannot use %s/" DATABASE_FILE ": %s; %s",
                                         database->folder, sqlite.errmsg(database->handle),
                                         status == SQLITE_CORRUPT || status == SQLITE_NOTADB
                                             ? "restore it from a backup, or move the whole folder away"
                                             : "check its owner and its disk, and try again");
    return false;
}

static void execute(struct database *database, const char *sql)
{
    if (!database->failure)
        check(database, sqlite.exec(database->handle, sql, NULL, NULL, NULL));
}

struct statement database_prepare(struct database *database, const char *sql, const char *const *values)
{
    struct statement statement = { database, NULL };

    if (!database->failure && check(database, sqlite.prepare_v2(database->handle, sql, -1, &statement.handle, NULL)))
        for (int i = 0; i < sqlite.bind_parameter_count(statement.handle); i++)
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): there is a value for each parameter */
            check(database, sqlite.bind_text(statement.handle, i + 1, values[i], -1, SQLITE_STATIC));
    return statement;
}

void database_execute(struct database *database, const char *sql, const char *const *values)
{
    AUTO_STATEMENT struct statement statement = database_prepare(database, sql, values);

    statement_next(&statement);
}

bool statement_next(struct statement *statement)
{
    int status = statement->database->failure ? SQLITE_DONE : sqlite.step(statement->handle);

    return check(statement->database, status) && status == SQLITE_ROW;
}

struct span statement_text(const struct statement *statement, int column)
{
    const char *text = (const char *)sqlite.column_text(statement->handle, column);

    if (!text)
        check(statement->database, sqlite.errcode(statement->database->handle));
    return span_of(text);
}

uint64_t statement_number(const struct statement *statement, int column)
{
    return (uint64_t)sqlite.column_int64(statement->handle, column);
}

void statement_free(struct statement *statement)
{
    if (statement->handle)
        sqlite.finalize(TAKE(statement->handle));
}

void database_begin(struct database *database, bool writes)
{
    execute(database, writes ? "BEGIN IMMEDIATE" : "BEGIN");
}

int database_end(struct database *database, int r, struct error *error)
{
    if (r >= 0)
        execute(database, "COMMIT");
    if (database->failure)
        r = error_report(error, database->failure, "%s", database->why.message);
    if (r < 0)
        sqlite.exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
    database->failure = 0;
    return r;
}

static uint64_t read_format(struct database *database)
{
    AUTO_STATEMENT struct statement version = database_query(database, "PRAGMA user_version", NULL);

    return statement_next(&version) ? statement_number(&version, 0) : 0;
}

static int migrate(struct database *database, struct error *error)
{
    uint64_t format = read_format(database);
    char sql[64];
    int r = 0;

    if (format == COUNT(migrations))
        return 0;
    /* The format is read again under the lock, as another process may have migrated the file meanwhile. */
    database_begin(database, format < COUNT(migrations));
    if ((format = read_format(database)) > COUNT(migrations))
        r = error_refuse(error,
                         "%s/" DATABASE_FILE " is in format %llu, and hushbox " HUSHBOX_VERSION " reads up to format "
                         "%zu; use a newer hushbox, or set HUSHBOX_HOME to another folder",
                         database->folder, (unsigned long long)format, COUNT(migrations));
    for (; format < COUNT(migrations); format++) {
        snprintf(sql, sizeof(sql), "PRAGMA user_version = %u", (unsigned)format + 1);
        execute(database, migrations[format]);
        execute(database, sql);
    }
    return database_end(database, r, error);
}

int database_open(struct database *database, const char *folder, struct error *error)
{
    char path[PATH_MAX];
    int r = load(error);

    if (r < 0)
        return r;
    /*
     * The file is made here to give it mode 0600, and by mknod(): closing a descriptor of it would drop the SQLite
     * locks of this process's other threads.
     */
    if (!path_join(path, folder, SPAN(DATABASE_FILE)) || (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST))
        return error_set(error, -errno, "make %s/" DATABASE_FILE, folder);
    database->folder = folder;
    if (check(database, sqlite.open_v2(path, &database->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)))
        sqlite.busy_timeout(database->handle, BUSY_MAX_MS);
    /* A record may hold the values of plain variables. */
    execute(database, "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY");
    return migrate(database, error);
}

void database_close(struct database *database)
{
    if (database->handle)
        sqlite.close(TAKE(database->handle));
}
