/* What the two ends of a connection to another machine say to each other, and the URL of --host. */
#include "backend/kubernetes/protocol.h"
#include "backend/remote/protocol.h"
#include "backend/ssh/protocol.h"
#include "fuzz.h"

static void check_word(const char *word)
{
    REQUIRE(word[0] != '-' && !strpbrk(word, " \t\n\"'`$\\;&|<>(){}*?%#!~/"));
}

/* A message that is taken is put again in as many bytes as were read. */
static void check_request(struct span input)
{
    AUTO(remote_request_free) struct remote_request request = { 0 };
    AUTO_BUF struct buf again = { 0 };
    struct reader reader = reader_of(input);

    if (!remote_get_request(&reader, &request))
        return;
    remote_put_request(&again, &request);
    REQUIRE(buf_len(&again) == input.len - reader.rest.len);
}

static void check_pod_facts(struct span input)
{
    AUTO(pod_facts_free) struct pod_facts facts = { 0 };
    AUTO_BUF struct buf again = { 0 };
    struct reader reader = reader_of(input);

    if (!pod_get_facts(&reader, &facts))
        return;
    pod_put_facts(&again, &facts);
    REQUIRE(facts.folder[0] == '/' && buf_len(&again) == input.len - reader.rest.len);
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
    check_request(input);
    check_pod_facts(input);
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
