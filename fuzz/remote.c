/* What the far end of --host says first and of its guest, and the URL that names it. */
#include "backend/remote/remote.h"
#include "fuzz.h"
#include "spec/host.h"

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
    struct host host;

    if (host_parse(input, &host, NULL) == 0) {
        REQUIRE(host.name[0]);
        check_word(host.name);
        check_word(host.user);
        check_word(host.port);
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
