#include "workspace/stand_in/format_flow.h"

#include "credential/redact.h"
#include "workspace/stand_in/formats.h"
#include "workspace/stand_in/harmless.h"

struct flow_level {
    struct sift_entry parent;
    struct span key, label;
    bool is_list, wants_key;
};

static bool take_comment(struct stand_in_draft *draft, struct span *rest, enum flow_syntax syntax)
{
    struct span comment, end;

    if (syntax != FLOW_YAML && span_eat(rest, "/*")) {
        if (!span_cut(rest, SPAN("*/"), &comment))
            comment = span_next(rest, '\0');
    } else if (span_eat(rest, "#") || (syntax != FLOW_YAML && span_eat(rest, "//"))) {
        comment = redact_take_line(rest, &end);
    } else {
        return false;
    }
    sift_text(draft, comment, SIFT_COMMENT);
    return true;
}

/* A bare word, which in YAML may have spaces, and colons that no space follows. */
static struct span take_bare(struct span *rest, enum flow_syntax syntax, bool wants_key)
{
    const char *stop = syntax == FLOW_YAML ? ",[]{}\r\n" : wants_key ? ",[]{}\r\n \t:=" : ",[]{}\r\n \t";
    struct span start = *rest;
    size_t len = 1;

    for (; len < start.len && !ascii_in(start.data[len], stop); len++)
        if (syntax == FLOW_YAML &&
            (span_starts(span_skip(start, len), ": ") || span_starts(span_skip(start, len), " #")))
            break;
    *rest = span_skip(start, len);
    return span_trim(span_head(start, len));
}

/* Takes a string or a bare word. False for a string that is not closed, which has then been hidden. */
static bool take_scalar(struct stand_in_draft *draft, struct span *rest, enum flow_syntax syntax, bool wants_key,
                        struct sift_entry *out)
{
    struct span start = *rest;
    bool is_long = syntax == FLOW_SETTINGS && (span_starts(start, "\"\"\"") || span_starts(start, "'''"));
    struct span quote = span_head(start, is_long ? 3 : 1);

    if (!ascii_in(start.data[0], "\"'")) {
        out->value = take_bare(rest, syntax, wants_key);
        out->needs_quotes = syntax != FLOW_YAML;
        return true;
    }
    *rest = span_skip(start, quote.len);
    if (sift_take_quoted(rest, quote, quote.data[0] == '"' || syntax == FLOW_JSON, &out->value) &&
        (!rest->len || ascii_in(rest->data[0], syntax == FLOW_YAML ? " \t\r\n,:]}'" : " \t\r\n,:=]}/#.")))
        return true;
    /* After a stray or a missing quote, what is a string and what is not cannot be told any more. */
    sift_unparsed(draft, start, true, "");
    *rest = span_skip(start, start.len);
    return false;
}

static struct sift_entry entry_in(const struct flow_level *level)
{
    struct span key = level->is_list || !level->key.len ? level->parent.name : level->key;

    return (struct sift_entry){ format_name_for(key, level->label), .is_strict = level->parent.is_strict };
}

static void take_element(struct stand_in_draft *draft, struct span *rest, struct flow_level *level,
                         enum flow_syntax syntax)
{
    struct sift_entry entry = entry_in(level);
    struct span body, line = span_until(span_head(*rest, 256), "\r\n"), after = span_after(*rest, line);

    if (syntax == FLOW_SETTINGS && span_starts(line, "<<") && format_take_heredoc(line, &after, &body)) {
        entry.value = body;
        sift_value(draft, entry);
        sift_text(draft, line, SIFT_COMMENT);
        *rest = after;
        return;
    }
    if (!take_scalar(draft, rest, syntax, level->wants_key, &entry))
        return;
    after = *rest;
    span_eat_all(&after, " \t\r\n");
    if (level->wants_key && (span_eat(&after, ":") || span_eat(&after, "=")) && !span_starts(after, "//")) {
        sift_name(draft, entry.value);
        level->key = entry.value;
        level->wants_key = false;
        *rest = after;
        return;
    }
    level->label = level->is_list || span_among_nocase(level->key, "name key") ? format_label_of(entry) : SPAN("");
    if (entry.needs_quotes && !entry.is_strict && harmless_name_kind(entry.name) < NAME_SURE)
        sift_text(draft, entry.value, span_until(entry.value, "-0123456789").len ? SIFT_COMMENT : SIFT_RANDOM);
    else
        sift_value(draft, entry);
}

void format_take_flow(struct stand_in_draft *draft, struct span *rest, struct sift_entry parent,
                      enum flow_syntax syntax)
{
    struct flow_level levels[FORMATS_MAX_DEPTH] = { { parent, .wants_key = true } }, *level = levels;

    while (rest->len && !draft->failure) {
        char c = rest->data[0];

        if (!ascii_in(c, " \t\r\n,[]{}")) {
            if (!take_comment(draft, rest, syntax))
                take_element(draft, rest, level, syntax);
            continue;
        }
        *rest = span_skip(*rest, 1);
        if (c == ',' || c == '\n') {
            level->wants_key = !level->is_list;
        } else if (c == '[' || c == '{') {
            struct sift_entry inner = entry_in(level);

            inner.is_strict |= harmless_name_is_group(inner.name);
            if (++level == levels + COUNT(levels)) {
                draft->failure = -E2BIG;
                return;
            }
            *level = (struct flow_level){ inner, .is_list = c == '[', .wants_key = c == '{' };
        } else if (c == ']' || c == '}') {
            level -= level > levels;
            if (level == levels && syntax != FLOW_JSON)
                return;
        }
    }
}

void format_scan_json(struct stand_in_draft *draft, struct span text)
{
    format_take_flow(draft, &text, (struct sift_entry){ SPAN(""), .is_strict = draft->is_strict }, FLOW_JSON);
}
