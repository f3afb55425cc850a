/* The SQLite file of records: opening and migrating it, and statements. Only store/item.c writes SQL against it. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define DATABASE_FILE "store.db"

/* Zeroed, it is closed. The first failure sticks until database_end(), and later statements do nothing. */
struct database {
    struct sqlite3 *handle;
    const char *folder; /* borrowed */
    int failure;
    struct error why;
};

struct statement {
    struct database *database;
    struct sqlite3_stmt *handle;
};

#define AUTO_STATEMENT AUTO(statement_free)

/* Brings an older format up to date, and refuses a newer one untouched. */
int database_open(struct database *database, const char *folder, struct error *error);
void database_close(struct database *database);

void database_begin(struct database *database, bool writes);
/* Commits, unless `r` is a failure or a statement has failed. Returns the failure, if any. */
int database_end(struct database *database, int r, struct error *error);

/* Each "?" takes a string; SQLite converts those for number columns. The strings must outlive the statement. */
#define database_query(database, sql, ...) database_prepare(database, sql, (const char *const[]){ __VA_ARGS__ })
#define database_run(database, sql, ...) database_execute(database, sql, (const char *const[]){ __VA_ARGS__ })
struct statement database_prepare(struct database *database, const char *sql, const char *const *values);
void database_execute(struct database *database, const char *sql, const char *const *values);

/* Whether there is another row. */
bool statement_next(struct statement *statement);
/* Valid until the next row. */
struct span statement_text(const struct statement *statement, int column);
uint64_t statement_number(const struct statement *statement, int column);
void statement_free(struct statement *statement);
