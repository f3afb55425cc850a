#include "workspace/review/path_list.h"

#include "base/text.h"

#define MAX_NAMED 8
#define MAX_PATH_BYTES 80

void path_list_free(struct path_list *list)
{
    buf_free(&list->text);
}

void path_list_add(struct path_list *list, const char *path)
{
    char shown[MAX_PATH_BYTES];

    if (list->count++ >= MAX_NAMED)
        return;
    text_plain(span_of(path), shown, sizeof(shown));
    buf_printf(&list->text, "%s%s%s", list->count > 1 ? ", " : "", shown, strlen(shown) < strlen(path) ? "..." : "");
}

const char *path_list_end(struct path_list *list)
{
    if (list->count > MAX_NAMED)
        buf_printf(&list->text, " and %zu more", list->count - MAX_NAMED);
    return buf_string(&list->text);
}
