#include "base/strv.h"

#include <stdarg.h>
#include <stdio.h>

static void wipe(char *item)
{
    explicit_bzero(item, strlen(item));
    free(item);
}

void strv_free(struct strv *list)
{
    for (size_t i = 0; i < list->count; i++)
        wipe(list->items[i]);
    free(list->items);
    *list = (struct strv){ 0 };
}

static int adopt(struct strv *list, char *item)
{
    char **items = item ? reallocarray(list->items, list->count + 2, sizeof(*items)) : NULL;

    if (!items) {
        if (item)
            wipe(item);
        list->failed = true;
        return -ENOMEM;
    }
    list->items = items;
    items[list->count++] = item;
    items[list->count] = NULL;
    return 0;
}

int strv_add(struct strv *list, struct span item)
{
    return adopt(list, span_dup(item));
}

int strv_add_once(struct strv *list, const char *item)
{
    return strv_has(list, item) ? 0 : strv_add(list, span_of(item));
}

int strv_printf(struct strv *list, const char *format, ...)
{
    va_list arguments;
    char *item;

    va_start(arguments, format);
    if (vasprintf(&item, format, arguments) < 0)
        item = NULL;
    va_end(arguments);
    return adopt(list, item);
}

bool strv_has(const struct strv *list, const char *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], item) == 0)
            return true;
    return false;
}

bool strv_has_span(const struct strv *list, struct span item)
{
    for (size_t i = 0; i < list->count; i++)
        if (span_is(item, list->items[i]))
            return true;
    return false;
}

void strv_join(const struct strv *list, const char *separator, struct buf *out)
{
    for (size_t i = 0; i < list->count; i++)
        buf_printf(out, "%s%s", i ? separator : "", list->items[i]);
}

static char **find(const struct strv *list, struct span name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strncmp(list->items[i], name.data, name.len) == 0 && list->items[i][name.len] == '=')
            return &list->items[i];
    return NULL;
}

const char *strv_get(const struct strv *list, const char *name)
{
    char **slot = find(list, span_of(name));

    return slot ? *slot + strlen(name) + 1 : NULL;
}

int strv_set(struct strv *list, struct span name, struct span value)
{
    AUTO_BUF struct buf entry = { 0 };

    buf_add(&entry, name);
    buf_add_char(&entry, '=');
    buf_add(&entry, value);

    char **slot = find(list, name);
    char *item = buf_take_string(&entry);
    if (!slot || !item)
        return adopt(list, item);
    wipe(*slot);
    *slot = item;
    return 0;
}

int strv_get_all(const struct strv *list, const char *name, struct strv *out)
{
    for (size_t i = 0; i < list->count; i++) {
        struct span value = span_of(list->items[i]);

        if (span_is(span_next(&value, '='), name))
            strv_add(out, value);
    }
    return out->failed ? -ENOMEM : 0;
}

int strv_add_all(struct strv *list, const struct strv *more)
{
    for (size_t i = 0; i < more->count; i++)
        strv_add(list, span_of(more->items[i]));
    list->failed |= more->failed;
    return list->failed ? -ENOMEM : 0;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *list)
{
    SORT(list->items, list->count, compare);
}

bool strv_sorted_has(const struct strv *sorted, const char *item)
{
    return sorted->count && bsearch(&item, sorted->items, sorted->count, sizeof(*sorted->items), compare);
}

int strv_set_all(struct strv *list, const struct strv *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        struct span value = span_of(entries->items[i]), name = span_next(&value, '=');

        strv_set(list, name, value);
    }
    list->failed |= entries->failed;
    return list->failed ? -ENOMEM : 0;
}
