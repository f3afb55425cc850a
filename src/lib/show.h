/* Lays facts out for people or as JSON. All text is made plain on the way. */
#pragma once

#include "base/json_writer.h"

/* One object's members, as "key: value" lines or as JSON. Starts zeroed but for `out` and `json`. */
struct show {
    struct buf *out;
    bool json;
    struct json_writer writer;
    bool has_line;
};

/* A NULL `value` is null in JSON. For people it is left out, as an empty list is. */
void show_text(struct show *show, const char *key, const char *value);
void show_number(struct show *show, const char *key, uint64_t value);
/* A time of 0 is shown as a NULL text is. */
void show_time(struct show *show, const char *key, uint64_t wall_ms);
void show_list(struct show *show, const char *key, const struct strv *items);
/* For items of the form KEY=VALUE. */
void show_map(struct show *show, const char *key, const struct strv *entries);
void show_end(struct show *show);

/* A list of objects: a JSON array, a table, or for HUSHBOX_BRIEF its first column alone. */
struct show_table {
    unsigned flags;
    size_t column_count, row_count;
    struct strv cells;
    struct buf json;
    struct json_writer writer;
};

#define AUTO_TABLE AUTO(table_free)

/* `headings` are separated by commas. */
struct show_table table_begin(unsigned flags, const char *headings);
/* Starts a row. Add its JSON members through the returned struct, and its cells through table_cell(). */
struct show table_row(struct show_table *table);
PRINTF(2) void table_cell(struct show_table *table, const char *format, ...);
void table_cell_size(struct show_table *table, uint64_t bytes);
void table_cell_age(struct show_table *table, uint64_t wall_ms);
void table_end(struct show_table *table, struct buf *out);
void table_free(struct show_table *table);
