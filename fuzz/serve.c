/* Any bytes become valid text, the same however they are cut; and a route's name is one whole segment of the path. */
#include "fuzz.h"
#include "serve/parse.h"

static struct span span_in(const json_t *text)
{
    return span_make(json_string_value(text), json_string_length(text));
}

static void check_text(struct span input, size_t cut)
{
    json_auto_t *whole = parse_text(span_make(input.data, input.len), NULL);
    json_auto_t *checked = json_stringn(json_string_value(whole), json_string_length(whole));
    json_auto_t *if_valid = json_stringn(input.data, input.len);
    size_t unfinished;

    REQUIRE(checked && (!if_valid || json_equal(whole, if_valid)));

    json_auto_t *head = parse_text(span_make(input.data, cut), &unfinished);
    REQUIRE(unfinished <= MIN(cut, 3));

    json_auto_t *tail = parse_text(span_make(input.data + cut - unfinished, input.len - cut + unfinished), NULL);
    REQUIRE(span_equal(span_head(span_in(whole), span_in(head).len), span_in(head)));
    REQUIRE(span_equal(span_skip(span_in(whole), span_in(head).len), span_in(tail)));
}

static void check_path(struct span input)
{
    AUTO_FREE char *path = span_dup(input);
    AUTO_BUF struct buf rebuilt = { 0 };
    char name[16] = "";

    if (!path_matches("/a/*/b", path, name, sizeof(name)))
        return;
    buf_printf(&rebuilt, "/a/%s/b", name);
    REQUIRE(name[0] && !strchr(name, '/'));
    REQUIRE(strlen(name) == sizeof(name) - 1 || strcmp(buf_string(&rebuilt), path) == 0);
}

static void fuzz(struct span input)
{
    struct hushbox_error error = { "" };
    size_t cut = take_byte(&input);

    if (input.len == 0)
        return;
    check_text(input, MIN(cut, input.len));
    check_path(input);

    json_auto_t *value = parse_json(input.data, input.len, &error);
    REQUIRE(!value != !error.message[0]);
}
