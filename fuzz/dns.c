/* A reply fits in a plain datagram, repeats the question, and is never itself answered. */
#include "fuzz.h"
#include "gateway/dns/wire.h"

#define HEADER_BYTES 12

static void fuzz(struct span input)
{
    static const struct address addresses[2 * DNS_MAX_ANSWERS];
    AUTO_BUF struct buf reply = { 0 };
    struct dns_query query, echoed;
    struct name name;
    int code = dns_parse_query(input, &query);

    if (code < 0)
        return;
    if (query.name.text[0])
        REQUIRE(name_parse(span_of(query.name.text), &name) && name_equal(&name, &query.name) &&
                query.question_len == strlen(name.text) + 6);
    dns_write_reply(&query, (enum dns_code)code, addresses, code == DNS_OK ? COUNT(addresses) : 0, &reply);
    REQUIRE(buf_len(&reply) <= 512 && dns_parse_query(buf_span(&reply), &echoed) < 0 && echoed.id == query.id);
    REQUIRE(span_equal(span_head(span_skip(buf_span(&reply), HEADER_BYTES), query.question_len),
                       span_head(span_skip(input, HEADER_BYTES), query.question_len)));
}
