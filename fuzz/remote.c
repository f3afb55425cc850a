/* What a server says first and of its guest, and the URL that names it. */
#include "backend/remote/protocol.h"
#include "backend/ssh/url.h"
#include "fuzz.h"

static void check_word(const char *word)
{
    REQUIRE(word[0] != '-' && !strpbrk(word, " \t\n\"'`$\\;&|<>(){}*?%#!~/"));
}

static void fuzz(struct span input)
{
    AUTO(remote_facts_free) struct remote_facts facts = { 0 };
    AUTO(remote_facts_free) struct remote_facts again = { 0 };
    AUTO_BUF struct buf first = { 0 };
    AUTO_BUF struct buf second = { 0 };
    struct reader reader = reader_of(input);
    struct span version, rest;
    struct ssh_url url;

    if (ssh_url_parse(input, &url, NULL) == 0) {
        REQUIRE(url.name[0]);
        check_word(url.name);
        check_word(url.user);
        check_word(url.port);
    }
    if (remote_find_greeting(input, &version, &rest))
        REQUIRE(!span_has(version, '\n') && version.len + strlen(REMOTE_GREETING) + rest.len < input.len);
    if (!remote_get_facts(&reader, &facts))
        return;
    remote_put_facts(&first, &facts);
    reader = reader_of(buf_span(&first));
    REQUIRE(remote_get_facts(&reader, &again) && again.folder[0] == '/');
    remote_put_facts(&second, &again);
    REQUIRE(same(&first, &second));
}
