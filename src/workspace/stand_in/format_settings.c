#include "workspace/stand_in/format_settings.h"

#include "credential/redact.h"
#include "workspace/stand_in/format_flow.h"
#include "workspace/stand_in/formats.h"
#include "workspace/stand_in/harmless.h"

struct settings_scan {
    struct stand_in_draft *draft;
    struct span rest;
    struct sift_entry last; /* which an indented line may continue */
    size_t last_indent;
    bool is_strict; /* in this section */
};

static bool take_comment(struct settings_scan *scan)
{
    struct span *rest = &scan->rest, comment, end;

    if (span_eat(rest, "/*")) {
        if (!span_cut(rest, SPAN("*/"), &comment))
            comment = span_next(rest, '\0');
    } else if (span_eat(rest, "#") || span_eat(rest, ";") || span_eat(rest, "!") ||
               /* In an npmrc, "//" starts a registry's key. */
               (span_starts(*rest, "//") && !span_contains(span_until(*rest, "= \t\r\n"), SPAN("/:")) &&
                span_eat(rest, "//"))) {
        comment = redact_take_line(rest, &end);
    } else {
        return false;
    }
    sift_text(scan->draft, comment, SIFT_COMMENT);
    return true;
}

/* Whether only a comment is left of the line. */
static bool is_at_line_end(struct span rest)
{
    bool is_spaced = span_eat_all(&rest, " \t").len;

    span_eat(&rest, ",");
    return !rest.len || ascii_in(rest.data[0], is_spaced ? "\r\n#;" : "\r\n") || (is_spaced && span_starts(rest, "//"));
}

/* Takes "[section]", or the line that opens or closes one of HCL's blocks. */
static bool take_section(struct settings_scan *scan)
{
    struct span rest = scan->rest, name;

    if (span_eat_all(&rest, "[").len) {
        name = span_take_until(&rest, "]\r\n");
        if (!span_eat_all(&rest, "]").len)
            return false;
    } else {
        name = span_take_until(&rest, "{}=:#\r\n");
        if (!span_eat(&rest, name.len ? "{" : "}"))
            return false;
    }
    if (!is_at_line_end(rest))
        return false;
    sift_name(scan->draft, name);
    scan->is_strict = scan->draft->is_strict || harmless_name_is_group(name);
    scan->last.name = SPAN("");
    scan->rest = rest;
    return true;
}

/* Takes a key and what parts it from its value, or returns an empty span. */
static struct span take_key(struct settings_scan *scan)
{
    struct span rest = scan->rest, inside;
    const char *signs = span_starts(rest, "//") || span_starts(rest, "@") ? "-_./:@~%" : "-_.[]";

    for (size_t len = 0; len != rest.len;) {
        len = rest.len;
        rest = span_skip(rest, span_word(rest, signs).len);

        struct span quoted = span_until(span_skip(span_head(rest, 1024), 1), "\r\n");
        if (rest.len && ascii_in(rest.data[0], "\"'") && sift_take_quoted(&quoted, span_head(rest, 1), true, &inside))
            rest = span_skip(rest, inside.len + 2);
    }

    struct span key = span_up_to(scan->rest, rest);
    bool is_spaced = span_eat_all(&rest, " \t").len;
    if (span_starts(rest, "://") || span_starts(rest, "==") || (span_is_word(key, "") && harmless_looks_random(key)) ||
        !(span_eat(&rest, "=") || span_eat(&rest, ":") || (is_spaced && !scan->is_strict && !is_at_line_end(rest))))
        return SPAN("");
    if (key.len)
        scan->rest = rest;
    return key;
}

static bool take_quoted_value(struct settings_scan *scan, struct sift_entry *entry)
{
    struct span start = scan->rest;
    bool is_long = span_starts(start, "\"\"\"") || span_starts(start, "'''");
    struct span quote = span_head(start, is_long ? 3 : 1);
    struct span rest = span_skip(is_long ? start : span_until(start, "\r\n"), quote.len);

    if (!start.len || !ascii_in(start.data[0], "\"'"))
        return false;
    if (!sift_take_quoted(&rest, quote, quote.data[0] == '"', &entry->value)) {
        /* It may go on in the lines that follow. */
        rest = span_skip(start, quote.len);
        if (!sift_take_quoted(&rest, quote, quote.data[0] == '"', &entry->value) || !is_at_line_end(rest)) {
            entry->value = span_next(&scan->rest, '\0');
            entry->is_strict = true;
            return true;
        }
    }
    rest = span_after(start, span_head(rest, 0));
    if (!is_at_line_end(rest))
        return false;
    scan->rest = rest;
    return true;
}

/* Whether a bracket opens a list or a table, and is not just a password's first byte. */
static bool starts_flow(struct span rest)
{
    if (!span_eat(&rest, "[") && !span_eat(&rest, "{"))
        return false;
    span_eat_all(&rest, " \t");

    struct span after = span_skip(rest, span_word(rest, "-_.").len);
    return !rest.len || ascii_in(rest.data[0], "\"'[]{}#\r\n") || span_starts(after, " =") ||
           (ascii_is_digit(rest.data[0]) && (span_starts(after, ",") || span_is(span_until(after, "\r\n"), "]")));
}

static void take_value(struct settings_scan *scan, struct sift_entry entry)
{
    span_eat_all(&scan->rest, " \t");
    if (starts_flow(scan->rest)) {
        format_take_flow(scan->draft, &scan->rest, entry, FLOW_SETTINGS);
        if (!is_at_line_end(scan->rest))
            sift_unparsed(scan->draft, span_take_until(&scan->rest, "\r\n"), true, "");
        return;
    }
    if (!take_quoted_value(scan, &entry)) {
        struct span line = format_take_joined_line(&scan->rest), digits = line, comment = line, before;

        entry.value = line;
        if (span_starts(line, "<<") && format_take_heredoc(line, &scan->rest, &entry.value)) {
            sift_text(scan->draft, line, SIFT_COMMENT);
        } else if ((span_cut(&comment, SPAN(" #"), &before) || span_cut(&comment, SPAN(" ;"), &before)) &&
                   harmless_value(entry.name, harmless_name_kind(entry.name), span_trim(before))) {
            /* Otherwise the comment is hidden with the value, as to some programs it is a part of it. */
            sift_text(scan->draft, comment, SIFT_COMMENT);
            return;
        } else {
            /* TOML's numbers and dates. */
            entry.needs_quotes = span_eat_all(&digits, "0123456789_.:-+TZ ").len == line.len;
        }
    }
    sift_value(scan->draft, entry);
}

void format_scan_settings(struct stand_in_draft *draft, struct span text)
{
    struct settings_scan scan = { draft, text, .is_strict = draft->is_strict };

    while (span_eat_all(&scan.rest, "\r\n,"), scan.rest.len && !draft->failure) {
        size_t indent = span_eat_all(&scan.rest, " \t").len;

        if (!scan.rest.len || ascii_in(scan.rest.data[0], "\r\n") || take_comment(&scan) || take_section(&scan))
            continue;

        /* In Python's files, a line that is indented further than a key continues its value. */
        struct span line = span_until(scan.rest, "\r\n"), key;
        if (scan.last.name.len && indent > scan.last_indent && !span_contains(line, SPAN(" = ")) &&
            (!span_has(line, '=') || harmless_name_kind(scan.last.name) == NAME_SURE || span_has(line, '/'))) {
            scan.last.value = span_take_until(&scan.rest, "\r\n");
            sift_value(draft, scan.last);
        } else if ((key = take_key(&scan)).len) {
            struct span table = key;

            span_take_last(&table, '.');
            sift_name(draft, key);
            scan.last = (struct sift_entry){
                span_unquote(key), .is_strict = scan.is_strict || (!span_has(key, '/') && harmless_name_is_group(table))
            };
            scan.last_indent = indent;
            take_value(&scan, scan.last);
        } else {
            sift_unparsed(draft, format_take_joined_line(&scan.rest), scan.is_strict, "# ");
        }
    }
}
