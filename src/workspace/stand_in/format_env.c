#include "workspace/stand_in/format_env.h"

#include "credential/redact.h"
#include "workspace/stand_in/formats.h"
#include "workspace/stand_in/harmless.h"

#define DECLARATIONS "export declare typeset readonly local set -x -gx -g"

/* Takes "export NAME=" and its like, and returns the name; or an empty span. */
static struct span take_name(struct span *text)
{
    struct span rest = *text, name;

    for (;;) {
        name = span_word(rest, "_.-");
        rest = span_skip(rest, name.len);
        if (!span_eat_all(&rest, " \t").len || !span_among(name, DECLARATIONS) || span_starts(rest, "="))
            break;
    }
    /* The last line of a key in base64 looks much like a name without a value. */
    if (!(span_eat(&rest, "=") || span_eat(&rest, ": ")) || span_starts(rest, "=") || harmless_looks_random(name))
        return SPAN("");
    *text = rest;
    return name;
}

static void sift_assigned(struct stand_in_draft *draft, struct span name, struct span value)
{
    /* A script's command must still run, unless it may do no more than print the value. */
    if (!draft->is_strict && span_starts(value, "$(") && span_ends(value, ")") && !span_contains(value, SPAN("echo")) &&
        !span_contains(value, SPAN("printf")) && !span_contains(value, SPAN("<<")))
        sift_text(draft, value, SIFT_RANDOM);
    else
        sift_value(draft, (struct sift_entry){ name, value, true });
}

/* In a script a value ends at a space, and another statement may follow. */
static bool take_shell_word(struct stand_in_draft *draft, struct span name, struct span *rest)
{
    struct span word = span_word(*rest, "-_./:@%+,=~${}"), after = span_skip(*rest, word.len), next = after;

    span_eat_all(&next, " \t");
    if (draft->is_strict || !word.len ||
        !(span_starts(next, "; ") || span_starts(next, "&&") || (next.len < after.len && take_name(&next).len)))
        return false;
    sift_assigned(draft, name, word);
    *rest = after;
    return true;
}

static void take_value(struct stand_in_draft *draft, struct span name, struct span *rest)
{
    if (span_eat_all(rest, " \t").len && span_starts(*rest, "# "))
        return;

    struct span start = *rest, value, body;
    if (rest->len && ascii_in(rest->data[0], "\"'`")) {
        *rest = span_skip(*rest, 1);
        if (!sift_take_quoted(rest, span_head(start, 1), start.data[0] == '"', &value)) {
            sift_unparsed(draft, start, true, "");
            *rest = span_skip(*rest, rest->len);
            return;
        }

        struct span after = *rest;
        bool is_spaced = span_eat_all(&after, " \t").len;
        if (!after.len || ascii_in(after.data[0], is_spaced ? "\r\n#" : "\r\n") ||
            (!draft->is_strict && (span_starts(after, ";") || span_starts(after, "&&") || take_name(&after).len))) {
            sift_assigned(draft, name, value);
            return;
        }
    } else if (take_shell_word(draft, name, rest)) {
        return;
    }

    /* A bare value, or a quoted one with more after it. */
    struct span line = format_take_joined_line(rest);
    line = span_up_to(start, span_skip(line, line.len));
    value = line.len && ascii_in(line.data[0], "\"'`") ? line : format_before_comment(line);
    sift_text(draft, span_after(line, value), SIFT_COMMENT);
    if (span_contains(value, SPAN("$(")) && format_take_heredoc(value, rest, &body)) {
        sift_text(draft, value, SIFT_COMMENT);
        draft_hide(draft, name, span_trim(body));
    } else {
        sift_assigned(draft, name, span_trim(value));
    }
}

void format_scan_env(struct stand_in_draft *draft, struct span rest)
{
    while (span_eat_all(&rest, " \t\r\n;&"), rest.len && !draft->failure) {
        struct span name, end, body;

        if (span_eat(&rest, "#")) {
            sift_text(draft, redact_take_line(&rest, &end), SIFT_COMMENT);
        } else if ((name = take_name(&rest)).len) {
            take_value(draft, name, &rest);
        } else {
            struct span line = format_take_joined_line(&rest), command = format_before_comment(line);

            if (draft->is_strict) {
                sift_unparsed(draft, line, true, "# ");
            } else {
                sift_text(draft, command, SIFT_RANDOM);
                sift_text(draft, span_after(line, command), SIFT_COMMENT);
            }
            if (format_take_heredoc(command, &rest, &body))
                draft_hide(draft, SPAN(""), span_trim(body));
        }
    }
}
