#include "credential/github/repositories.h"

#include "spec/github_name.h"

#define STATED_MAX_REPOSITORIES 5

/* An empty `name` stands for any. */
static bool find(const struct spec *spec, struct span owner, struct span name)
{
    const struct strv *named = &spec->options[OPTION_GITHUB];

    for (size_t i = 0; i < named->count; i++) {
        struct span rest = span_of(named->items[i]);

        if (span_equal_nocase(span_next(&rest, '/'), owner) && (name.len == 0 || span_equal_nocase(rest, name)))
            return true;
    }
    return false;
}

bool github_is_named(const struct spec *spec, struct span owner, struct span name)
{
    return name.len && find(spec, owner, name);
}

bool github_is_named_in_full(const struct spec *spec, struct span full_name)
{
    struct span owner = span_next(&full_name, '/');

    return github_is_named(spec, owner, full_name);
}

/* An owner has one repository in a network of forks, unless it is an organisation, whose others then need REPO. */
bool github_head_is_named(const struct spec *spec, struct span head)
{
    if (!span_has(head, ':'))
        return true;

    struct span owner = span_next(&head, ':');
    if (span_has(owner, '/'))
        return github_is_named_in_full(spec, owner) && !span_has(head, ':');
    if (!span_has(head, ':'))
        return find(spec, owner, SPAN(""));

    struct span name = span_next(&head, ':');
    return github_is_named(spec, owner, name) && !span_has(head, ':');
}

void github_state_rule(const struct spec *spec, struct buf *out)
{
    const struct strv *named = &spec->options[OPTION_GITHUB];

    buf_add_string(out, "--github holds the token to ");
    for (size_t i = 0; i < MIN(named->count, STATED_MAX_REPOSITORIES); i++)
        buf_printf(out, "%s%s", i ? ", " : "", named->items[i]);
    if (named->count > STATED_MAX_REPOSITORIES)
        buf_printf(out, " and %zu more", named->count - STATED_MAX_REPOSITORIES);
}

void github_advise_naming(struct span owner, struct span name, struct buf *out)
{
    AUTO_BUF struct buf written = { 0 };
    AUTO_BUF struct buf full_name = { 0 };

    buf_printf(&written, "%.*s/%.*s", SPAN_ARG(span_head(owner, NAME_MAX)), SPAN_ARG(span_head(name, NAME_MAX)));
    if (github_name_parse(buf_span(&written), &full_name))
        buf_printf(out, "; to use it here, add --github %s", buf_string(&full_name));
}
