/*
 * Reads the ways in which a Postgres login is written down:
 *
 *   postgresql://app:pw@db:5432/shop?sslmode=require     also with a +driver, or after jdbc:
 *   host=db user=app password='pw'                       libpq's keywords
 *   Host=db;Username=app;Password=pw                     Npgsql, and PDO after pgsql:
 */
#pragma once

#include "base/buf.h"

#define CONNECTION_STRING_MAX_SETTINGS 64

struct connection_setting {
    char key[48];        /* libpq's name for it, in lower case */
    struct buf value;    /* "host" and "port" are lists, with commas */
    struct span written; /* where the text has the value, with any quotes; empty for a URL's hosts and ports */
};

enum connection_syntax {
    CONNECTION_NONE, /* the text is no connection string, and may be a password */
    CONNECTION_URL,
    CONNECTION_KEYWORDS,
    CONNECTION_SEMICOLONS,
};

struct connection_string {
    enum connection_syntax syntax;
    bool is_surely_postgres; /* and not perhaps another database's */
    bool is_jdbc;
    const char *fault; /* why the rest could not be read, and the cure; or NULL */
    struct connection_setting settings[CONNECTION_STRING_MAX_SETTINGS]; /* in the text's order */
    size_t count;
};

#define AUTO_CONNECTION_STRING AUTO(connection_string_free)

/* Fills a zeroed `out`, which borrows from `text`. */
void connection_string_parse(struct span text, struct connection_string *out);
void connection_string_free(struct connection_string *string);
/* The value of the last setting with that key, as that is the one that counts. Empty if there is none. */
struct span connection_string_get(const struct connection_string *string, const char *key);
