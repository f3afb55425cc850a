/* Names some paths in a message: the first few, as plain text, and how many more there are. */
#pragma once

#include "base/buf.h"

/* A zeroed list is empty. */
struct path_list {
    struct buf text;
    size_t count;
};

#define AUTO_PATH_LIST AUTO(path_list_free)

void path_list_free(struct path_list *list);
void path_list_add(struct path_list *list, const char *path);
/* The whole text. Call it once, after the last path. */
const char *path_list_end(struct path_list *list);
