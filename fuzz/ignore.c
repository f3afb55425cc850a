/* A path, and after the first line end the patterns. A last pattern always has the last word. */
#include "workspace/sync/ignore.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    struct ignore outer = { 0 }, inner = { .outer = &outer };
    char path[256];

    if (!span_copy(span_next(&input, '\n'), path, sizeof(path)) || !path[0] || span_ends(span_of(path), "/"))
        return;
    buf_add(&outer.text, input);

    bool is_ignored = ignore_matches(&outer, path, true);
    REQUIRE(ignore_matches(&inner, path, true) == is_ignored);
    buf_add_string(&inner.text, "*");
    buf_add_string(&outer.text, "\n!*\n");
    REQUIRE(ignore_matches(&inner, path, false) && !ignore_matches(&outer, path, false));
    buf_free(&inner.text);
    buf_free(&outer.text);
}
