#include "workspace/git/refs.h"

#include "base/macro.h"
#include "workspace/sorted.h"

#include <errno.h>
#include <stdio.h>

#define SHA1_DIGITS 40
#define STASHES "refs/stashes/"

void git_refs_free(struct git_refs *refs)
{
    while (refs->count)
        free(refs->items[--refs->count].name);
    free(TAKE(refs->items));
}

/* All zeros stand for no object. */
static bool is_hash(struct span text)
{
    bool is_null = true;

    for (size_t i = 0; i < text.len; i++) {
        if (ascii_hex(text.data[i]) < 0)
            return false;
        is_null &= text.data[i] == '0';
    }
    return !is_null && (text.len == SHA1_DIGITS || text.len == GIT_HASH_MAX_DIGITS);
}

static int add(struct git_refs *refs, struct span name, struct span hash, bool is_packed, bool is_marked)
{
    if (refs->count == GIT_REFS_MAX_COUNT)
        return -E2BIG;

    AUTO_FREE char *copy = span_dup(name);
    struct git_ref *ref = copy ? APPEND(refs->items, refs->count) : NULL;
    if (!ref)
        return -ENOMEM;
    *ref = (struct git_ref){ .name = TAKE(copy), .is_packed = is_packed, .is_marked = is_marked };
    if (is_hash(hash))
        span_copy(hash, ref->hash, sizeof(ref->hash));
    return 0;
}

int git_refs_add_loose(struct git_refs *refs, struct span name, struct span text, bool is_marked)
{
    return add(refs, name, span_until(text, " \t\r\n"), false, is_marked);
}

int git_refs_add_packed(struct git_refs *refs, struct span text, bool is_marked)
{
    int r = 0;

    while (text.len && r == 0) {
        struct span line = span_trim(span_next(&text, '\n')), hash = span_next(&line, ' ');

        if (is_hash(hash) && span_starts(line, "refs/") && !span_has(line, '\0'))
            r = add(refs, line, hash, true, is_marked);
    }
    return r;
}

int git_refs_add_stashes(struct git_refs *refs, struct span text, bool is_marked)
{
    char name[sizeof(STASHES) + GIT_HASH_MAX_DIGITS];
    int r = 0;

    while (text.len && r == 0) {
        struct span line = span_next(&text, '\n');

        span_next(&line, ' ');

        struct span hash = span_next(&line, ' ');
        if (!is_hash(hash))
            continue;
        snprintf(name, sizeof(name), STASHES "%.*s", SPAN_ARG(hash));
        r = add(refs, span_of(name), hash, false, is_marked);
    }
    return r;
}

static int compare(const void *left, const void *right)
{
    const struct git_ref *a = left, *b = right;
    int order = strcmp(a->name, b->name);

    return order ? order : a->is_packed - b->is_packed;
}

void git_refs_settle(struct git_refs *refs)
{
    size_t kept = 0;

    SORT(refs->items, refs->count, compare);
    for (size_t i = 0; i < refs->count; i++) {
        if (kept && strcmp(refs->items[kept - 1].name, refs->items[i].name) == 0)
            free(refs->items[i].name);
        else
            refs->items[kept++] = refs->items[i];
    }
    refs->count = kept;
}

const struct git_ref *git_refs_seek(const struct git_refs *refs, const char *name)
{
    size_t at = sorted_seek(&(struct git_ref){ (char *)name }, refs->items, refs->count, sizeof(*refs->items), compare);

    return at < refs->count ? &refs->items[at] : NULL;
}

bool git_ref_name_is_valid(struct span name)
{
    if (!name.len || span_ends(name, "/") || span_ends(name, ".") || span_contains(name, SPAN("..")) ||
        span_contains(name, SPAN("@{")))
        return false;
    for (size_t i = 0; i < name.len; i++)
        if ((uint8_t)name.data[i] <= ' ' || ascii_in(name.data[i], "\x7f~^:?*[\\"))
            return false;
    FOR_EACH_PART (component, name, '/')
        if (!component.len || component.data[0] == '.' || span_ends(component, ".lock"))
            return false;
    return true;
}
