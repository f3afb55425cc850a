/* Each input is read as a guest's query, as a name server's reply, and as the host's settings. */
#include "fuzz.h"
#include "gateway/dns/settings.h"
#include "gateway/dns/wire.h"
#include "gateway/limits.h"

#define HEADER_BYTES 12

/* What is passed on of a reply is bounded, and reads the same once more. */
static void fuzz_reply(struct span input, uint16_t type)
{
    struct dns_query query = {
        .type = type, .question = "\1a\0\0\0\0\1", .question_len = 7, .reply_max_bytes = UINT16_MAX
    };
    struct records records = { 0 }, again = { 0 };
    AUTO_BUF struct buf reply = { 0 };

    if (records_read(input, type, &records) == 0) {
        dns_write_records(&query, DNS_OK, buf_span(&records.bytes), &reply);
        REQUIRE(buf_len(&reply) <= HEADER_BYTES + query.question_len + LIMIT_RECORDS_BYTES);
        REQUIRE(records_read(buf_span(&reply), type, &again) == 0 && same(&records.bytes, &again.bytes));
    }
    buf_free(&records.bytes);
    buf_free(&again.bytes);
}

static void fuzz_settings(struct span input)
{
    static const struct name name = { "db" };
    AUTO(settings_free) struct dns_settings settings = { 0 };
    AUTO_BUF struct buf asked = { 0 };
    struct address address;

    settings_parse(input, &settings);
    REQUIRE(settings.server_count >= 1);
    for (size_t attempt = 0; settings_search(&settings, &name, attempt, &asked); attempt++, buf_clear(&asked))
        REQUIRE(attempt <= SETTINGS_MAX_DOMAINS && buf_len(&asked) <= NAME_MAX_BYTES + 1);
    while (settings_next_host(&input, &name, &address))
        continue;
}

/* A reply fits in a plain datagram, repeats the question, and is never itself answered. */
static void fuzz_query(struct span input)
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
    if (service_owner(&query.name, &name))
        REQUIRE(name_is_below(query.name.text, name.text) && strlen(query.name.text) - strlen(name.text) <= 23);
    dns_write_reply(&query, (enum dns_code)code, addresses, code == DNS_OK ? COUNT(addresses) : 0, &reply);
    REQUIRE(buf_len(&reply) <= 512 && dns_parse_query(buf_span(&reply), &echoed) < 0 && echoed.id == query.id);
    REQUIRE(span_equal(span_head(span_skip(buf_span(&reply), HEADER_BYTES), query.question_len),
                       span_head(span_skip(input, HEADER_BYTES), query.question_len)));
}

static void fuzz(struct span input)
{
    static const uint16_t types[] = { 6, 15, 16, 33, 35 };

    fuzz_query(input);
    for (size_t i = 0; i < COUNT(types); i++)
        fuzz_reply(input, types[i]);
    fuzz_settings(input);
}
