#include "workspace/stand_in/format_git.h"

#include "credential/redact.h"
#include "workspace/git/config.h"
#include "workspace/stand_in/harmless.h"

/* Sections whose names and values are often random, as a branch's or a gist's is, and that git needs as they are. */
#define PLAIN_SECTIONS "branch core extensions remote submodule user"

/* Finds the login of a URL in `text`, with its "@", if git must do without it. */
static bool find_login(const struct stand_in_draft *draft, struct span text, struct span *login)
{
    struct span scheme;

    if (!span_cut(&text, SPAN("://"), &scheme))
        return false;

    struct guessed_url url = guess_split_url(text);
    *login = span_make(text.data, url.user.len + url.has_password + url.password.len);
    if (!login->len || redact_login_is_harmless(*login, scheme) ||
        draft_is_placeholder(draft,
                             url.has_password && !span_is(url.password, "x-oauth-basic") ? url.password : url.user))
        return false;
    login->len++;
    return true;
}

/* Returns whether `text` had such a login, and no other credential. It has then been replaced. */
static bool leave_login_out(struct stand_in_draft *draft, struct span name, struct span text, struct span after)
{
    AUTO_BUF struct buf kept = { 0 };
    size_t count = draft->edit_count;
    struct span login;

    if (!find_login(draft, text, &login))
        return false;

    struct span head = span_up_to(text, login), tail = span_after(text, login), query = tail;
    sift_text(draft, head, SIFT_NAMED);
    sift_text(draft, span_take_until(&query, "?"), SIFT_NAMED);
    if (draft->edit_count > count || span_has(text, '\n') || span_contains(tail, SPAN("://")))
        return false;
    buf_add(&kept, head);
    buf_add(&kept, span_up_to(tail, query));
    span_take_until(&query, "\"");
    buf_add(&kept, span_is(query, "\"") || span_is(query, "\"]") ? query : SPAN(""));
    buf_add_string(&kept, " # ");
    if (kept.failed)
        draft->failure = -ENOMEM;
    draft_replace(draft, name, text, buf_span(&kept), after);
    return true;
}

static void sift_git_entry(struct stand_in_draft *draft, const struct git_config_parser *parser)
{
    struct span key = buf_span(&parser->key), name = span_word(parser->written, "-");
    struct span section = span_until(key, "."), value = parser->written_value;
    bool is_plain = span_among(section, PLAIN_SECTIONS) && harmless_name_kind(name) < NAME_SURE;
    bool is_url = span_among_nocase(name, "url pushurl insteadof pushinsteadof proxy");
    size_t count = draft->edit_count;

    if (is_url && leave_login_out(draft, key, value, SPAN("")))
        return;
    if (span_starts(value, "\"") && span_ends(value, "\"") && !span_has(span_unquote(value), '"'))
        value = span_unquote(value);
    if (span_is_nocase(name, "extraheader") && span_has(value, ':')) {
        struct span header = span_next(&value, ':');

        sift_name(draft, header);
        sift_value(draft, (struct sift_entry){ header, value, true });
    } else if (is_plain || is_url) {
        sift_text(draft, value, SIFT_NAMED);
    } else {
        sift_value(draft, (struct sift_entry){ name, value, draft->is_strict });
    }
    sift_name(draft, name);
    /* A URL with a placeholder in its query is still better than none. */
    if (draft->edit_count > count && !is_url && !draft_has_brokered(draft, value)) {
        draft->edit_count = count;
        draft_replace(draft, key, parser->written, SPAN("# "), SPAN(""));
    }
}

void format_scan_git_config(struct stand_in_draft *draft, struct span text)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { text };

    for (enum git_config_item item; !draft->failure && (item = git_config_step(&parser)) != GIT_CONFIG_END;) {
        if (parser.section.failed || parser.key.failed) {
            draft->failure = -ENOMEM;
        } else if (parser.is_malformed) {
            struct span line = parser.written;

            if (!span_ends(span_up_to(line, parser.rest), "\n"))
                span_take_until(&parser.rest, "\n");
            sift_unparsed(draft, span_up_to(line, parser.rest), true, "# ");
        } else if (item == GIT_CONFIG_COMMENT) {
            sift_text(draft, span_skip(parser.written, 1), SIFT_COMMENT);
        } else if (item == GIT_CONFIG_ENTRY) {
            sift_git_entry(draft, &parser);
        } else if (!leave_login_out(draft, SPAN(""), parser.written,
                                    span_trim(span_until(span_head(parser.rest, 256), "\n")).len ? SPAN("\n")
                                                                                                 : SPAN(""))) {
            sift_text(draft, parser.written, SIFT_NAMED);
        }
    }
}
