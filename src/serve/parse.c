#include "serve/parse.h"

#include "base/macro.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* How many of `bytes` validly belong to the UTF-8 character that starts them. `*whole` gets its full length. */
static size_t fitting_bytes(const uint8_t *bytes, size_t len, size_t *whole)
{
    uint8_t first = bytes[0], low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    size_t fitting = 1;

    *whole = first < 0x80 ? 1 : first < 0xc2 || first > 0xf4 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    for (; fitting < *whole && fitting < len && bytes[fitting] >= low && bytes[fitting] <= high; fitting++)
        low = 0x80, high = 0xbf;
    return fitting;
}

json_t *parse_text(struct span text, size_t *unfinished)
{
    const char *bytes = text.data;
    size_t len = text.len;
    AUTO_FREE char *clean = malloc(len * strlen(REPLACEMENT) + 1);
    char *end = clean;
    size_t at = 0, whole;

    while (clean && at < len) {
        size_t fitting = fitting_bytes((const uint8_t *)bytes + at, len - at, &whole);

        if (unfinished && fitting < whole && at + fitting == len)
            break;
        end = fitting == whole ? mempcpy(end, bytes + at, whole) : mempcpy(end, REPLACEMENT, strlen(REPLACEMENT));
        at += fitting;
    }
    if (unfinished)
        *unfinished = clean ? len - at : 0;

    return clean ? json_stringn_nocheck(clean, (size_t)(end - clean)) : NULL;
}

/* An upper bound on the values that a parser would make: each but the first follows a bracket or a comma. */
static size_t count_values(const char *bytes, size_t len)
{
    bool in_string = false;
    size_t count = 1;

    for (size_t i = 0; i < len; i++) {
        if (bytes[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += bytes[i] == '\\';
        else
            count += bytes[i] == '[' || bytes[i] == '{' || bytes[i] == ',';
    }
    return count;
}

json_t *parse_json(const char *bytes, size_t len, struct hushbox_error *error)
{
    json_error_t fault;

    if (count_values(bytes, len) > JSON_MAX_VALUES) {
        snprintf(error->message, sizeof(error->message), "this has more than %d values; send fewer", JSON_MAX_VALUES);
        return NULL;
    }

    json_t *value = json_loadb(bytes ? bytes : "", len, JSON_REJECT_DUPLICATES, &fault);
    if (!value)
        snprintf(error->message, sizeof(error->message),
                 "this is not valid JSON, at byte %d; send UTF-8, with each key once and no NUL", fault.position);
    explicit_bzero(&fault, sizeof(fault));
    return value;
}

bool path_matches(const char *pattern, const char *path, char *name, size_t name_size)
{
    size_t before = strcspn(pattern, "*");

    if (!pattern[before] || strncmp(pattern, path, before) != 0)
        return strcmp(pattern, path) == 0;

    size_t len = strcspn(path + before, "/");
    snprintf(name, name_size, "%.*s", (int)len, path + before);
    return len && strcmp(pattern + before + 1, path + before + len) == 0;
}
