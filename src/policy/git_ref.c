#include "policy/git_ref.h"

/* As git-check-ref-format(1) has it, but for "*". */
static bool is_well_formed(struct span name)
{
    if (name.len == 0 || name.len > GIT_REF_MAX_BYTES || span_ends(name, "/") || span_ends(name, ".") ||
        span_contains(name, SPAN("..")) || span_contains(name, SPAN("@{")))
        return false;
    for (size_t i = 0; i < name.len; i++)
        if ((uint8_t)name.data[i] <= ' ' || ascii_in(name.data[i], "~^:?[\\\x7f"))
            return false;
    FOR_EACH_PART (part, name, '/')
        if (part.len == 0 || span_starts(part, ".") || span_ends(part, ".lock"))
            return false;
    return true;
}

bool git_ref_is_valid(struct span ref)
{
    return span_starts(ref, "refs/") && !span_has(ref, '*') && is_well_formed(ref);
}

bool git_ref_pattern_is_valid(struct span pattern)
{
    span_eat(&pattern, ":");
    /* In a refspec these would force or exclude, and whoever writes one here expects that. */
    return !span_starts(pattern, "+") && !span_starts(pattern, "!") && is_well_formed(pattern);
}

bool git_ref_pattern_matches(struct span pattern, struct span ref, enum ref_change change)
{
    if (span_eat(&pattern, ":") != (change == REF_DELETE) || !git_ref_is_valid(ref))
        return false;
    if (span_starts(pattern, "refs/"))
        return span_glob(pattern, ref, false);
    return span_starts(ref, GIT_BRANCH_PREFIX) && span_glob(pattern, span_skip(ref, strlen(GIT_BRANCH_PREFIX)), false);
}
