#include "credential/git_push/patterns.h"

#include "base/text.h"

#define STATED_MAX_BYTES 300
#define ADVISED_MAX_BYTES 200

bool git_push_is_limited(const struct spec *spec)
{
    return spec->options[OPTION_GIT_PUSH].count;
}

bool git_push_allows(const struct spec *spec, struct span ref, enum ref_change change)
{
    return !git_push_is_limited(spec) || git_ref_is_listed(&spec->options[OPTION_GIT_PUSH], ref, change);
}

void git_push_state_rule(const struct spec *spec, struct buf *out)
{
    const struct strv *lists = &spec->options[OPTION_GIT_PUSH];
    size_t start = buf_len(out), stated = 0, left_out = 0;

    buf_add_string(out, "--git-push allows only");
    for (size_t i = 0; i < lists->count; i++) {
        FOR_EACH_PART (pattern, span_of(lists->items[i]), ',') {
            if (buf_len(out) - start > STATED_MAX_BYTES) {
                left_out++;
                continue;
            }
            buf_add_string(out, stated++ ? ", '" : " '");
            text_add_plain(out, span_trim(pattern));
            buf_add_char(out, '\'');
        }
    }
    if (left_out)
        buf_printf(out, " and %zu more", left_out);
}

void git_push_explain(const struct spec *spec, struct span ref, enum ref_change change, struct buf *out)
{
    struct span name = span_starts(ref, GIT_BRANCH_PREFIX) ? span_skip(ref, strlen(GIT_BRANCH_PREFIX)) : ref;

    git_push_state_rule(spec, out);
    if (!git_ref_is_valid(ref)) {
        buf_add_string(out, ", and this is no valid name for a ref");
        return;
    }
    if (span_starts(name, "refs/") || !git_ref_pattern_is_valid(name))
        name = ref;
    /* The guest chose the name, and someone may paste the advice into a shell. */
    if (name.len <= ADVISED_MAX_BYTES && span_is_word(name, "/._-+@="))
        buf_printf(out, "; to allow this%s, add --git-push %s%.*s", change == REF_DELETE ? " deletion" : "",
                   change == REF_DELETE ? ":" : "", SPAN_ARG(name));
}
