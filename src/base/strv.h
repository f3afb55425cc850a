/* An owned list of strings, NULL-terminated once it holds any. Wipes what it frees. Failure sticks, as in buf.h. */
#pragma once

#include "base/buf.h"

struct strv {
    char **items;
    size_t count;
    bool failed;
};

#define AUTO_STRV AUTO(strv_free)

void strv_free(struct strv *list);
/* The functions that add to a list return 0 or -ENOMEM. */
int strv_add(struct strv *list, struct span item);
int strv_add_once(struct strv *list, const char *item);
PRINTF(2) int strv_printf(struct strv *list, const char *format, ...);
int strv_add_all(struct strv *list, const struct strv *more);
void strv_sort(struct strv *list);
bool strv_sorted_has(const struct strv *sorted, const char *item);
bool strv_has(const struct strv *list, const char *item);
bool strv_has_span(const struct strv *list, struct span item);
/* Appends the items with `separator` between them. */
void strv_join(const struct strv *list, const char *separator, struct buf *out);

/* For lists of NAME=VALUE. */
const char *strv_get(const struct strv *list, const char *name);
int strv_set(struct strv *list, struct span name, struct span value);
int strv_set_all(struct strv *list, const struct strv *entries);
/* For a list of NAME=VALUE in which a name may repeat: appends each value of `name` to `out`. */
int strv_get_all(const struct strv *list, const char *name, struct strv *out);
