#include "workspace/stand_in/format_yaml.h"

#include "workspace/stand_in/format_flow.h"
#include "workspace/stand_in/formats.h"
#include "workspace/stand_in/harmless.h"

struct yaml_level {
    size_t column; /* of its key */
    struct sift_entry entry;
};

struct yaml_scan {
    struct stand_in_draft *draft;
    struct span rest;
    const char *line_start;
    struct yaml_level levels[FORMATS_MAX_DEPTH]; /* the first is the document */
    size_t depth;
    struct span label;
    struct span anchors[256]; /* an alias of any further one is taken for a value */
    size_t anchor_count;
};

static bool is_at_space(struct span rest)
{
    return !rest.len || ascii_in(rest.data[0], " \t\r\n");
}

/* Takes a sign such as "-" or ":", which counts only before a space. */
static bool eat_sign(struct span *rest, const char *sign)
{
    return span_starts(*rest, sign) && is_at_space(span_skip(*rest, strlen(sign))) && span_eat(rest, sign);
}

static bool take_quoted(struct span *rest, struct span *inside)
{
    struct span quote = span_head(*rest, 1), after = span_skip(*rest, 1), start = after;

    do {
        if (!sift_take_quoted(&after, quote, quote.data[0] == '"', inside))
            return false;
    } while (quote.data[0] == '\'' && span_eat(&after, "'"));
    *inside = span_make(start.data, start.len - after.len - 1);
    *rest = after;
    return true;
}

static bool take_key(struct span *text, struct span *key)
{
    struct span line = span_until(span_head(*text, 1024), "\r\n"), rest = line;

    if (ascii_in(line.data[0], "[{|>"))
        return false;
    if (ascii_in(line.data[0], "\"'")) {
        if (!take_quoted(&rest, key))
            return false;
        span_eat_all(&rest, " \t");
    } else {
        rest = format_before_comment(line);
        while (rest.len && !(rest.data[0] == ':' && is_at_space(span_skip(rest, 1))))
            rest = span_skip(rest, 1);
        *key = span_trim(span_up_to(line, rest));
    }
    rest = span_after(*text, span_head(rest, 0));
    if (!eat_sign(&rest, ":"))
        return false;
    *text = rest;
    return true;
}

/* Takes the lines that follow, as long as they are blank or start beyond `column`. `rest` is at a line's end. */
static void take_indented(struct span *rest, size_t column, bool ends_at_comment)
{
    for (struct span next = *rest; next.len;) {
        span_eat_all(&next, "\r\n");

        size_t indent = span_eat_all(&next, " \t").len;
        struct span line = span_take_until(&next, "\r\n");
        if (line.len && (indent <= column || (ends_at_comment && line.data[0] == '#')))
            return;
        if (line.len)
            *rest = next;
    }
}

/* `column` is that of the key or the dash that the value belongs to. */
static void take_value(struct yaml_scan *scan, struct sift_entry entry, size_t column)
{
    struct span *rest = &scan->rest, start = *rest;

    if (ascii_in(start.data[0], "[{") && !span_starts(start, "{{")) {
        format_take_flow(scan->draft, rest, entry, FLOW_YAML);
    } else if (ascii_in(start.data[0], "\"'")) {
        if (!take_quoted(rest, &entry.value) || !is_at_space(*rest)) {
            sift_unparsed(scan->draft, start, true, "");
            *rest = span_skip(start, start.len);
            return;
        }
        sift_value(scan->draft, entry);
    } else if (ascii_in(start.data[0], "|>") &&
               is_at_space(span_skip(start, 1 + span_until(span_head(span_skip(start, 1), 2), " \t\r\n").len))) {
        sift_text(scan->draft, span_take_until(rest, "\r\n"), SIFT_COMMENT);
        start = *rest;
        take_indented(rest, column, false);
        entry.value = span_up_to(start, *rest);
        sift_value(scan->draft, entry);
    } else {
        *rest = span_skip(start, format_before_comment(span_until(start, "\r\n")).len);
        if (!span_starts(*rest, "#"))
            take_indented(rest, column, true);
        entry.value = span_trim(span_up_to(start, *rest));
        sift_value(scan->draft, entry);
    }
    scan->label = format_label_of(entry);
    span_eat_all(rest, " \t");
    if (!span_starts(*rest, "#"))
        sift_unparsed(scan->draft, span_take_until(rest, "\r\n"), true, "");
}

static bool has_anchor(const struct yaml_scan *scan, struct span name)
{
    FOR_EACH (const struct span, anchor, scan->anchors, scan->anchor_count)
        if (span_equal(*anchor, name))
            return true;
    return false;
}

/* Takes an anchor, an alias or a tag. A password that is written bare may start with the same signs. */
static bool take_property(struct yaml_scan *scan, size_t column)
{
    struct span word = span_until(span_head(scan->rest, 64), " \t\r\n"), name = word,
                signs = span_eat_all(&name, "&*!");
    struct span after = span_skip(scan->rest, word.len), next = span_head(after, 256);

    if (!signs.len || !span_is_word(name, "-_") || harmless_looks_random(name) || !is_at_space(after))
        return false;
    span_eat_all(&next, " \t");

    bool is_last = span_eat_all(&next, "\r\n").len;
    size_t indent = span_eat_all(&next, " ").len;
    bool has_node =
        is_last ? indent > column || (indent == column && span_starts(next, "- ")) : next.len && next.data[0] != '#';
    if (span_is(signs, "*") ? !has_anchor(scan, name) : !has_node)
        return false;
    if (span_is(signs, "&") && scan->anchor_count < COUNT(scan->anchors))
        scan->anchors[scan->anchor_count++] = name;
    scan->rest = after;
    return true;
}

static void enter_key(struct yaml_scan *scan, struct span key, size_t column)
{
    while (scan->depth && scan->levels[scan->depth].column >= column)
        scan->depth--;

    struct sift_entry parent = scan->levels[scan->depth].entry;
    sift_name(scan->draft, key);
    if (scan->depth + 1 == COUNT(scan->levels)) {
        scan->draft->failure = -E2BIG;
        return;
    }
    scan->levels[++scan->depth] = (struct yaml_level){
        column,
        { span_is(key, "value") ? format_name_for(key, scan->label) : key,
          .is_strict = parent.is_strict || harmless_name_is_group(parent.name) },
    };
}

void format_scan_yaml(struct stand_in_draft *draft, struct span text)
{
    struct yaml_scan scan = { draft, text, text.data, { { 0, { SPAN(""), .is_strict = draft->is_strict } } } };
    size_t owner = 0; /* the column of the last key or dash */
    bool has_key = false, is_item = false;

    while (span_eat_all(&scan.rest, " \t"), scan.rest.len && !draft->failure) {
        size_t column = (size_t)(scan.rest.data - scan.line_start);
        struct span key;

        if (span_eat_all(&scan.rest, "\r\n").len) {
            scan.line_start = scan.rest.data;
            has_key = is_item = false;
        } else if (span_eat(&scan.rest, "#")) {
            sift_text(draft, span_take_until(&scan.rest, "\r\n"), SIFT_COMMENT);
        } else if (column == 0 && (eat_sign(&scan.rest, "---") || eat_sign(&scan.rest, "..."))) {
            scan.depth = 0;
        } else if (!has_key && eat_sign(&scan.rest, "-")) {
            while (scan.depth && scan.levels[scan.depth].column > column)
                scan.depth--;
            owner = column;
            is_item = true;
        } else if (take_property(&scan, owner)) {
            continue;
        } else if (!has_key && take_key(&scan.rest, &key)) {
            enter_key(&scan, key, owner = column);
            has_key = true;
        } else {
            struct sift_entry entry = scan.levels[scan.depth].entry;

            if (is_item && !has_key) {
                entry.is_strict |= harmless_name_is_group(entry.name);
                entry.name = format_name_for(entry.name, scan.label);
            }
            take_value(&scan, entry, owner);
        }
    }
}
