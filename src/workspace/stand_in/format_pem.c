#include "workspace/stand_in/format_pem.h"

#define BEGIN "-----BEGIN "
#define DASHES "-----"

static bool is_public(struct span label)
{
    return !span_contains(label, SPAN("PRIVATE")) &&
           (span_contains(label, SPAN("PUBLIC KEY")) ||
            span_eat_ending(&label, "CERTIFICATE REQUEST CRL PARAMETERS PKCS7"));
}

/* Takes the next block that is whole, with what precedes it. */
static bool take_block(struct span *text, struct span *before, struct span *label, struct span *body)
{
    struct span rest = *text, closing;

    if (!span_cut(&rest, SPAN(BEGIN), before) || !span_cut(&rest, SPAN(DASHES), label) || !span_is_word(*label, " .") ||
        !span_cut(&rest, SPAN(DASHES), body) || !span_eat(&rest, "END ") || !span_cut(&rest, SPAN(DASHES), &closing) ||
        !span_equal(closing, *label))
        return false;
    *text = rest;
    return true;
}

void format_scan_pem(struct stand_in_draft *draft, struct span text)
{
    struct span rest = text, before, label, body;
    bool has_public = false, has_other = false;

    while (take_block(&rest, &before, &label, &body))
        *(is_public(label) && !span_contains(before, SPAN(DASHES)) ? &has_public : &has_other) = true;

    /* Bundles have notes between their certificates. Beside a key, such text may spell the key out. */
    bool is_bundle =
        has_public && !has_other && !span_contains(rest, SPAN(DASHES)) && !span_contains_nocase(text, "private-key");
    for (bool has_more = true; has_more && !draft->failure;) {
        if (!(has_more = take_block(&text, &before, &label, &body)))
            before = text;
        if (is_bundle)
            sift_text(draft, before, SIFT_NAMED);
        else
            sift_unparsed(draft, before, true, "");
        if (has_more && !is_public(label))
            draft_hide(draft, label, span_trim(body));
    }
}
