#include "workspace/stand_in/format_logins.h"

#include "credential/redact.h"

void format_scan_urls(struct stand_in_draft *draft, struct span rest)
{
    while (rest.len && !draft->failure) {
        struct span end, line = span_trim(redact_take_line(&rest, &end));
        struct span address = span_skip(line, span_word(line, "+").len), login;

        if (span_eat(&line, "#")) {
            sift_text(draft, line, SIFT_COMMENT);
        } else if (span_eat(&address, "://") && (login = address, span_take_last(&login, '@').len < address.len)) {
            /* Whatever it looks like, and wherever it leads: the file is for nothing else. */
            struct span password = login, user = span_next(&password, ':');

            if (password.len && !span_is(password, "x-oauth-basic"))
                sift_text(draft, user, SIFT_COMMENT);
            else
                draft_hide(draft, SPAN("user"), user);
            draft_hide(draft, SPAN("password"), password);
            sift_text(draft, span_after(line, login), SIFT_COMMENT);
        } else {
            sift_unparsed(draft, line, true, "");
        }
    }
}

void format_scan_netrc(struct stand_in_draft *draft, struct span text)
{
    struct span keyword = SPAN(""), machine = SPAN(""), part;
    const char *comment_end = text.data;

    for (struct netrc_reader reader = { text }; reader.rest.len && !draft->failure;) {
        enum netrc_part kind = redact_take_netrc(&reader, &part);

        if (kind == NETRC_SPACE)
            continue;
        if (kind != NETRC_VALUE && span_starts(part, "#") && part.data >= comment_end) {
            struct span comment = span_until(span_after(text, span_head(part, 1)), "\r\n");

            sift_text(draft, comment, SIFT_COMMENT);
            comment_end = comment.data + comment.len;
        }
        if (kind == NETRC_VALUE || (kind == NETRC_MORE_VALUE && !span_is(part, "#")))
            draft_hide(draft, machine, span_unquote(part));
        else if (kind == NETRC_OTHER && span_among(keyword, "machine port"))
            sift_name(draft, machine = part);
        else if (kind == NETRC_OTHER && part.data >= comment_end && !span_is(part, "#"))
            draft_hide(draft, machine, part);
        keyword = kind == NETRC_KEYWORD ? part : SPAN("");
    }
}
