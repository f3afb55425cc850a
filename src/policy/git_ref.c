#include "policy/git_ref.h"

#include <stdio.h>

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

/* `ref` may have a "*" too, which only another one matches. */
static bool matches(struct span pattern, struct span ref, enum ref_change change)
{
    if (span_eat(&pattern, ":") != (change == REF_DELETE))
        return false;
    if (span_starts(pattern, "refs/"))
        return span_glob(pattern, ref, false);
    return span_starts(ref, GIT_BRANCH_PREFIX) && span_glob(pattern, span_skip(ref, strlen(GIT_BRANCH_PREFIX)), false);
}

static bool matches_any(const struct strv *lists, struct span ref, enum ref_change change)
{
    for (size_t i = 0; i < lists->count; i++)
        FOR_EACH_PART (pattern, span_of(lists->items[i]), ',')
            if (matches(span_trim(pattern), ref, change))
                return true;
    return false;
}

bool git_ref_is_listed(const struct strv *lists, struct span ref, enum ref_change change)
{
    return git_ref_is_valid(ref) && matches_any(lists, ref, change);
}

struct span git_ref_find_wider(const struct strv *lists, const struct strv *asked)
{
    char full[sizeof(GIT_BRANCH_PREFIX) + GIT_REF_MAX_BYTES];

    for (size_t i = 0; i < asked->count; i++) {
        FOR_EACH_PART (pattern, span_of(asked->items[i]), ',') {
            struct span name = span_trim(pattern);
            enum ref_change change = span_eat(&name, ":") ? REF_DELETE : REF_WRITE;

            snprintf(full, sizeof(full), "%s%.*s", span_starts(name, "refs/") ? "" : GIT_BRANCH_PREFIX, SPAN_ARG(name));
            if (name.len > GIT_REF_MAX_BYTES || !matches_any(lists, span_of(full), change))
                return span_trim(pattern);
        }
    }
    return SPAN("");
}
