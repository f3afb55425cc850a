#include "spec/github_name.h"

#define NAME_PART_MAX_BYTES 100

/* Takes the scheme and the host off a URL, in any of the forms that git accepts. */
static bool eat_site(struct span *text)
{
    struct span rest = *text;

    span_eat(&rest, "git+");
    (void)(span_eat(&rest, "https://") || span_eat(&rest, "http://") || span_eat(&rest, "ssh://") ||
           span_eat(&rest, "git://"));
    (void)(span_eat(&rest, "git@") || span_eat(&rest, "www."));
    if (!span_eat(&rest, "github.com/") && !span_eat(&rest, "github.com:"))
        return false;
    *text = rest;
    return true;
}

static void add_lower(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        buf_add_char(out, ascii_lower(text.data[i]));
}

bool github_name_parse(struct span text, struct buf *out)
{
    bool is_url = eat_site(&text);

    if (is_url)
        text = span_until(text, "?#");

    struct span owner = span_next(&text, '/'), name = span_next(&text, '/');
    span_eat_ending(&name, ".git");
    /* A URL may go on to a page of the repository. */
    if ((text.len && !is_url) || !span_is_word(owner, "-_") || !span_is_word(name, "-_.") || span_among(name, ". ..") ||
        owner.len > NAME_PART_MAX_BYTES || name.len > NAME_PART_MAX_BYTES)
        return false;
    add_lower(out, owner);
    buf_add_char(out, '/');
    add_lower(out, name);
    return true;
}
