#include "lib/show.h"

#include "base/clock.h"
#include "base/text.h"
#include "hushbox.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define KEY_COLUMNS 16
#define TABLE_MAX_COLUMNS 8
#define CELL_MAX_BYTES 2048

static struct json_writer *writer_of(struct show *show)
{
    if (!show->writer.out) {
        show->writer.out = show->out;
        json_begin_object(&show->writer, NULL);
    }
    return &show->writer;
}

static void begin_line(struct show *show, const char *key)
{
    buf_printf(show->out, "%s%-*s", show->has_line ? "\n" : "", KEY_COLUMNS, key);
    show->has_line = true;
}

void show_text(struct show *show, const char *key, const char *value)
{
    if (show->json) {
        json_add_string(writer_of(show), key, value);
    } else if (value) {
        begin_line(show, key);
        text_add_plain(show->out, span_of(value));
    }
}

void show_number(struct show *show, const char *key, uint64_t value)
{
    if (show->json) {
        json_add_uint(writer_of(show), key, value);
    } else {
        begin_line(show, key);
        buf_printf(show->out, "%" PRIu64, value);
    }
}

void show_time(struct show *show, const char *key, uint64_t wall_ms)
{
    AUTO_BUF struct buf text = { 0 };

    text_add_time(&text, wall_ms);
    show->out->failed |= text.failed;
    show_text(show, key, wall_ms ? buf_string(&text) : NULL);
}

void show_list(struct show *show, const char *key, const struct strv *items)
{
    show->out->failed |= items->failed;
    if (show->json)
        json_add_strv(writer_of(show), key, items);
    for (size_t i = 0; i < items->count && !show->json; i++)
        show_text(show, i ? "" : key, items->items[i]);
}

void show_map(struct show *show, const char *key, const struct strv *entries)
{
    if (!show->json) {
        show_list(show, key, entries);
        return;
    }
    json_begin_object(writer_of(show), key);
    for (size_t i = 0; i < entries->count; i++) {
        struct span value = span_of(entries->items[i]);
        AUTO_FREE char *name = span_dup(span_next(&value, '='));

        show->out->failed |= !name;
        json_add_span(&show->writer, name, value);
    }
    json_end(&show->writer);
    show->out->failed |= entries->failed;
}

void show_end(struct show *show)
{
    if (show->json)
        json_end(writer_of(show));
    else
        buf_add_char(show->out, '\n');
}

struct show_table table_begin(unsigned flags, const char *headings)
{
    struct show_table table = { .flags = flags };

    for (struct span rest = span_of(headings); rest.len; table.column_count++)
        strv_add(&table.cells, span_next(&rest, ','));
    return table;
}

/* Opens the array before the first row, and closes the row before any other. */
static void end_json_row(struct show_table *table)
{
    table->writer.out = &table->json;
    if (table->row_count++)
        json_end(&table->writer);
    else
        json_begin_array(&table->writer, NULL);
}

struct show table_row(struct show_table *table)
{
    end_json_row(table);
    json_begin_object(&table->writer, NULL);
    return (struct show){ &table->json, true, table->writer };
}

void table_cell(struct show_table *table, const char *format, ...)
{
    char text[CELL_MAX_BYTES], plain[CELL_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    text_plain(span_of(text), plain, sizeof(plain));
    strv_add(&table->cells, span_of(plain));
}

void table_cell_size(struct show_table *table, uint64_t bytes)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
    uint64_t tenths = MIN(bytes, UINT64_MAX / 10) * 10;
    size_t unit = 0;

    for (; tenths >= 10240 && unit + 1 < COUNT(units); unit++)
        tenths /= 1024;
    if (unit)
        table_cell(table, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10, tenths % 10, units[unit]);
    else
        table_cell(table, "%" PRIu64 " B", bytes);
}

void table_cell_age(struct show_table *table, uint64_t wall_ms)
{
    uint64_t now_ms = clock_wall_ms(), seconds = (now_ms - MIN(wall_ms, now_ms)) / 1000;
    uint64_t unit = seconds >= 172800 ? 86400 : seconds >= 7200 ? 3600 : seconds >= 120 ? 60 : 1;

    table_cell(table, "%" PRIu64 "%s ago", seconds / unit,
               unit == 86400  ? "d"
               : unit == 3600 ? "h"
               : unit == 60   ? "m"
                              : "s");
}

void table_end(struct show_table *table, struct buf *out)
{
    const struct strv *cells = &table->cells;
    size_t widths[TABLE_MAX_COLUMNS] = { 0 }, columns = table->column_count;

    end_json_row(table);
    json_end(&table->writer);
    out->failed |= cells->failed || table->json.failed;
    if (table->flags & HUSHBOX_JSON) {
        buf_add(out, buf_span(&table->json));
        return;
    }
    for (size_t i = columns; i < cells->count && (table->flags & HUSHBOX_BRIEF); i += columns)
        buf_printf(out, "%s\n", cells->items[i]);
    if ((table->flags & HUSHBOX_BRIEF) || columns == 0)
        return;
    for (size_t i = 0; i < cells->count; i++)
        widths[i % columns] = MAX(widths[i % columns], strlen(cells->items[i]));
    for (size_t i = 0; i < cells->count; i++) {
        buf_printf(out, "%-*s  ", (int)widths[i % columns], cells->items[i]);
        while (i % columns == columns - 1 && span_ends(buf_span(out), " "))
            buf_truncate(out, buf_len(out) - 1);
        if (i % columns == columns - 1)
            buf_add_char(out, '\n');
    }
}

void table_free(struct show_table *table)
{
    strv_free(&table->cells);
    buf_free(&table->json);
}
