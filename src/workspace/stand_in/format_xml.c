#include "workspace/stand_in/format_xml.h"

#include "workspace/stand_in/formats.h"
#include "workspace/stand_in/harmless.h"

#define SPACES " \t\r\n"
#define NAME_SIGNS "-_.:"

struct xml_scan {
    struct stand_in_draft *draft;
    struct span rest;
    struct sift_entry levels[FORMATS_MAX_DEPTH];
    size_t depth;
    struct span label; /* what the last entry called "name" or "key" said, for one called "value" that follows */
    bool is_comment;
};

static struct span take_to(struct span *rest, struct span mark)
{
    struct span before;

    return span_cut(rest, mark, &before) ? before : span_next(rest, '\0');
}

/* Judges an attribute's value or an element's text. */
static void take_entry(struct xml_scan *scan, struct sift_entry entry)
{
    struct span name = entry.name;

    entry.value = span_trim(entry.value);
    if (!entry.value.len)
        return;
    entry.name = format_name_for(name, scan->label);
    scan->label = span_among_nocase(name, "name key") ? format_label_of(entry) : SPAN("");
    sift_value(scan->draft, entry);
}

/* Returns false at what is no attribute. */
static bool take_attribute(struct xml_scan *scan, struct span *label, bool is_strict)
{
    struct span rest = scan->rest, name = span_word(rest, NAME_SIGNS);
    struct sift_entry entry = { format_name_for(name, *label), .is_strict = is_strict };

    rest = span_skip(rest, name.len);
    span_eat_all(&rest, SPACES);
    if (!name.len || !span_eat(&rest, "="))
        return false;
    span_eat_all(&rest, SPACES);

    struct span quote = span_head(rest, 1);
    rest = span_skip(rest, 1);
    if (!span_among(quote, "\" '") || !sift_take_quoted(&rest, quote, false, &entry.value))
        return false;
    sift_name(scan->draft, name);
    if (span_among_nocase(name, "name key") && format_label_of(entry).len && !span_starts(entry.value, "-"))
        *label = entry.value;
    else if (span_starts(name, "xmlns") || span_starts(name, "xsi:"))
        sift_text(scan->draft, entry.value, SIFT_RANDOM);
    else
        take_entry(scan, entry);
    scan->rest = rest;
    return true;
}

/* `rest` follows the "<". */
static void take_tag(struct xml_scan *scan)
{
    bool is_end = span_eat(&scan->rest, "/");
    struct span name = span_word(scan->rest, NAME_SIGNS), label = SPAN("");
    bool is_strict = scan->levels[scan->depth].is_strict || harmless_name_is_group(name);

    sift_name(scan->draft, name);
    scan->rest = span_skip(scan->rest, name.len);
    while (span_eat_all(&scan->rest, SPACES), take_attribute(scan, &label, is_strict))
        continue;
    if (span_eat(&scan->rest, "/>"))
        return;
    if (!span_eat(&scan->rest, ">")) {
        /* A "<" in a password, or a broken attribute. */
        struct span broken = span_take_until(&scan->rest, "<");

        sift_unparsed(scan->draft, span_make(name.data, (size_t)(broken.data + broken.len - name.data)),
                      !scan->is_comment || scan->depth, "");
    } else if (is_end) {
        scan->depth -= scan->depth > 0;
    } else if (scan->depth + 1 == COUNT(scan->levels)) {
        scan->draft->failure = -E2BIG;
    } else {
        scan->levels[++scan->depth] =
            (struct sift_entry){ label.len ? label : name, .is_strict = is_strict || harmless_name_is_group(label) };
    }
}

static void scan_part(struct stand_in_draft *draft, struct span text, bool is_strict, bool is_comment)
{
    struct xml_scan scan = { draft, text, { { SPAN(""), .is_strict = is_strict } }, .is_comment = is_comment };

    while (scan.rest.len && !draft->failure) {
        struct sift_entry entry = scan.levels[scan.depth];

        if (!is_comment && span_eat(&scan.rest, "<!--")) {
            /* It may well have commented-out elements. */
            scan_part(draft, take_to(&scan.rest, SPAN("-->")), entry.is_strict, true);
        } else if (span_eat(&scan.rest, "<![CDATA[")) {
            entry.value = take_to(&scan.rest, SPAN("]]>"));
            take_entry(&scan, entry);
        } else if (!scan.depth && (span_eat(&scan.rest, "<?") || span_eat(&scan.rest, "<!"))) {
            sift_text(draft, span_next(&scan.rest, '>'), SIFT_RANDOM);
        } else if (span_eat(&scan.rest, "<")) {
            take_tag(&scan);
        } else if (scan.depth) {
            entry.value = span_take_until(&scan.rest, "<");
            take_entry(&scan, entry);
            if (is_comment && !entry.is_strict)
                sift_text(draft, entry.value, SIFT_COMMENT);
        } else {
            sift_unparsed(draft, span_take_until(&scan.rest, "<"), is_strict && !is_comment, "");
        }
    }
}

void format_scan_xml(struct stand_in_draft *draft, struct span text)
{
    scan_part(draft, text, draft->is_strict, false);
}
