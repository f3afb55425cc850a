/* Whatever git's files of refs hold, each ref is found by its name, once, and a valid name stays below its folder. */
#include "base/path.h"
#include "fuzz.h"
#include "workspace/git/refs.h"

static void fuzz(struct span input)
{
    AUTO(git_refs_free) struct git_refs refs = { 0 };
    struct span packed = span_next(&input, '|'), stashes = span_next(&input, '|'), name = span_next(&input, '|');

    REQUIRE(git_refs_add_packed(&refs, packed, false) == 0 && git_refs_add_stashes(&refs, stashes, false) == 0);
    REQUIRE(git_refs_add_loose(&refs, span_head(name, strnlen(name.data, name.len)), input, true) == 0);
    git_refs_settle(&refs);
    for (const struct git_ref *ref = refs.items; ref < refs.items + refs.count; ref++) {
        size_t digits = strspn(ref->hash, "0123456789abcdefABCDEF");

        REQUIRE(git_refs_seek(&refs, ref->name) == ref && !(ref->is_packed && span_is(name, ref->name)));
        REQUIRE(ref->hash[digits] == '\0' && (digits == 0 || digits == 40 || digits == GIT_HASH_MAX_DIGITS));
        if (git_ref_name_is_valid(span_of(ref->name)))
            REQUIRE(ref->name[0] != '/' && !path_has_dot_dot(ref->name) && !strchr(ref->name, '\n'));
    }
}
