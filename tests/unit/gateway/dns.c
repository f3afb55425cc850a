#include "gateway/dns/pins.h"
#include "gateway/dns/settings.h"
#include "gateway/dns/wire.h"
#include "gateway/limits.h"
#include "unit.h"

#define HEADER "\0\7\1\0\0\1\0\0\0\0\0\0"
#define FOR_A "\0\0\1\0\1"
#define WITH_RECORDS(count) "\0\7\1\0\0\1\0\0\0\0\0" count
#define EDNS(version) "\0\0\x29\x10\0\0" version "\0\0\0\0"
#define OUR_EDNS(upper_code) "\0\0\x29\x04\xd0" upper_code "\0\0\0\0\0"

static struct address address_number(uint32_t number)
{
    return address_from_v4(&(uint32_t){ htonl(0xc6120000 + number) });
}

static struct name name_number(unsigned number)
{
    struct name name;

    snprintf(name.text, sizeof(name.text), "n%u.test", number);
    return name;
}

static void a_query_gives_a_canonical_name_or_none(void **state)
{
    static const struct {
        struct span bytes;
        int code;
        const char *name;
    } rows[] = {
        { BYTES(HEADER "\3API\4test" FOR_A), DNS_OK, "api.test" },
        { BYTES(HEADER "\3api\4test" FOR_A "more records"), DNS_OK, "api.test" },
        { BYTES(HEADER "\10api.test" FOR_A), DNS_OK },
        { BYTES(HEADER "\3a\0i\4test" FOR_A), DNS_OK },
        { BYTES(HEADER FOR_A), DNS_OK },
        { BYTES(HEADER "\xc0\x0c" FOR_A), DNS_MALFORMED },
        { BYTES(HEADER "\3ap"), DNS_MALFORMED },
        { BYTES(HEADER "\3api\0\0\1\0\3"), DNS_NOT_IMPLEMENTED },
        { BYTES("\0\7\1\0\0\2\0\0\0\0\0\0\3api" FOR_A), DNS_MALFORMED },
        { BYTES("\0\7\x28\0\0\1\0\0\0\0\0\0\3api" FOR_A), DNS_NOT_IMPLEMENTED },
        { BYTES("\0\7\x81\0\0\1\0\0\0\0\0\0\3api" FOR_A), -1 },
        { BYTES("\0\7\1\0\0\1"), -1 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct dns_query query;

        check(dns_parse_query(rows[i].bytes, &query) == rows[i].code, "row %zu", i);
        check(span_is(span_of(query.name.text), rows[i].name), "row %zu", i);
    }
}

static void a_reply_repeats_the_question_and_has_only_its_family(void **state)
{
    struct address addresses[] = { { { 0x20, 0x01 } }, address_number(1) };
    AUTO_BUF struct buf reply = { 0 };
    struct dns_query query;

    assert_int_equal(dns_parse_query(SPAN(HEADER "\3ApI" FOR_A), &query), DNS_OK);
    dns_write_reply(&query, DNS_OK, addresses, COUNT(addresses), &reply);
    assert_holds(&reply, SPAN("\0\7\x81\x80\0\1\0\1\0\0\0\0\3ApI" FOR_A "\xc0\x0c\0\1\0\1\0\0\0\x1e\0\4\xc6\x12\0\1"));
}

static void edns_is_answered_in_kind(void **state)
{
    static const struct span rows[][2] = {
        { BYTES(WITH_RECORDS("\1") "\1a" FOR_A "\0\0\x29\x10\0\0\0\0\0\0\4\0\x0c\0\0"),
          BYTES("\0\7\x81\x80\0\1\0\0\0\0\0\1\1a" FOR_A OUR_EDNS("\0")) },
        { BYTES(WITH_RECORDS("\2") "\1a" FOR_A "\xc0\x0c\0\x10\0\1\0\0\0\0\0\1x" EDNS("\0")),
          BYTES("\0\7\x81\x80\0\1\0\0\0\0\0\1\1a" FOR_A OUR_EDNS("\0")) },
        /* BADVERS, and FORMERR twice. */
        { BYTES(WITH_RECORDS("\1") "\1a" FOR_A EDNS("\1")),
          BYTES("\0\7\x81\x80\0\1\0\0\0\0\0\1\1a" FOR_A OUR_EDNS("\1")) },
        { BYTES(WITH_RECORDS("\2") "\1a" FOR_A EDNS("\0") EDNS("\0")),
          BYTES("\0\7\x81\x81\0\1\0\0\0\0\0\1\1a" FOR_A OUR_EDNS("\0")) },
        { BYTES(WITH_RECORDS("\1") "\1a" FOR_A), BYTES("\0\7\x81\x81\0\1\0\0\0\0\0\0\1a" FOR_A) },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf reply = { 0 };
        struct dns_query query;

        dns_write_reply(&query, (enum dns_code)dns_parse_query(rows[i][0], &query), NULL, 0, &reply);
        check(span_equal(buf_span(&reply), rows[i][1]), "row %zu", i);
    }
}

static void the_longest_name_gets_a_reply_that_fits_a_datagram(void **state)
{
    static const struct address addresses[64];

    for (int is_too_long = 0; is_too_long <= 1; is_too_long++) {
        AUTO_BUF struct buf bytes = { 0 };
        AUTO_BUF struct buf reply = { 0 };
        struct dns_query query;

        buf_add(&bytes, SPAN(WITH_RECORDS("\1")));
        add_repeated(&bytes, "\1x", 126);
        buf_add_string(&bytes, is_too_long ? "\2xx" : "\1x");
        buf_add(&bytes, SPAN("\0\0\x1c\0\1" EDNS("\0")));
        assert_int_equal(dns_parse_query(buf_span(&bytes), &query), is_too_long ? DNS_MALFORMED : DNS_OK);
        dns_write_reply(&query, DNS_OK, addresses, COUNT(addresses), &reply);
        assert_in_range(buf_len(&reply), is_too_long ? 12 : 480, 512);
    }
}

/* Nothing frees pins, so they stay reachable for the leak checker. */
static struct pins *lasting_pins(void)
{
    static struct pins *volatile all[3];
    static size_t count;

    assert_true(count < COUNT(all));
    return all[count++] = pins_new();
}

static void a_name_keeps_its_most_recent_addresses(void **state)
{
    struct address first = address_number(0), second = address_number(1);
    struct name name = name_number(0);
    struct pins *pins = lasting_pins();

    for (uint32_t i = 0; i <= LIMIT_PINS_PER_NAME; i++) {
        struct address address = address_number(i);

        assert_false(pins_add(pins, &name, &address) || pins_add(pins, &name, &first));
        assert_true(pins_has(pins, &name, &address));
    }
    assert_int_equal(pins_find(pins, &name)->count, LIMIT_PINS_PER_NAME);
    assert_true(pins_has(pins, &name, &first));
    assert_false(pins_has(pins, &name, &second));
}

static void the_least_recently_given_name_goes_first(void **state)
{
    struct name first = name_number(0), second = name_number(1);
    struct address address = address_number(0), other = address_number(1);
    struct pins *pins = lasting_pins();
    size_t count = 0;

    for (unsigned i = 0; i <= LIMIT_PINNED_NAMES; i++) {
        struct name name = name_number(i);

        assert_false(pins_add(pins, &name, &address) || pins_add(pins, &first, &address));
    }
    assert_true(name_equal(&pins_next_at(pins, &address, NULL)->name, &first));
    assert_null(pins_find(pins, &second));
    assert_null(pins_next_at(pins, &other, NULL));
    for (const struct pin *pin = NULL; (pin = pins_next_at(pins, &address, pin));)
        count++;
    assert_int_equal(count, LIMIT_PINNED_NAMES);
}

static void each_name_keeps_a_synthetic_address_of_its_own(void **state)
{
    struct name one = name_number(0), other = name_number(1);
    struct address first, second, again, host = pins_address_of_host(), real = address_number(0);
    struct pins *pins = lasting_pins();

    assert_false(pins_add(pins, &one, &real) || pins_add_synthetic(pins, &one, &first) ||
                 pins_add_synthetic(pins, &other, &second) || pins_add_synthetic(pins, &one, &again));
    assert_true(address_equal(&first, &again) && pins_is_synthetic(&first) && pins_is_synthetic(&host));
    assert_false(address_equal(&first, &second) || address_equal(&first, &host) || pins_is_synthetic(&real));
}

#define REPLY(count) "\0\7\x81\x80\0\1\0" count "\0\0\0\0\2db\4test\0\0\x0f\0\1"
#define MX(len) "\xc0\x0c\0\x0f\0\1\0\0\0\x3c\0" len "\0\5"

static void a_record_is_read_whole_or_not_at_all(void **state)
{
    static const struct {
        struct span reply;
        int result;
        struct span records;
        const char *name;
    } rows[] = {
        { BYTES(REPLY("\1") MX("\7") "\2mx\xc0\x0f"), 0, BYTES("\0\x0b\0\5\2mx\4test\0"), "db.test" },
        { BYTES(REPLY("\2") "\xc0\x0c\0\5\0\1\0\0\0\1\0\4\1x\xc0\x0c" MX("\4") "\xc0\x25"), 0,
          BYTES("\0\x0d\0\5\1x\2db\4test\0"), "db.test" },
        { BYTES(REPLY("\0") MX("\3") "\0"), 0, BYTES(""), "" },
        { BYTES(REPLY("\1") MX("\4") "\xc0\x27"), -EBADMSG },
        { BYTES(REPLY("\1") MX("\6") "\1x\xc0\x27"), -EBADMSG },
        { BYTES(REPLY("\1") MX("\4") "\2mx\0"), -EBADMSG },
        { BYTES(REPLY("\2") MX("\3") "\0"), -EBADMSG },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct records records = { 0 };

        check(records_read(rows[i].reply, 15, &records) == rows[i].result, "row %zu", i);
        check(rows[i].result || span_equal(buf_span(&records.bytes), rows[i].records), "row %zu", i);
        check(rows[i].result || strcmp(records.name.text, rows[i].name) == 0, "row %zu", i);
        buf_free(&records.bytes);
    }
}

static void names_are_searched_for_as_resolv_conf_says(void **state)
{
    static const char *const rows[][4] = {
        { "", "db", "db. ", "127.0.0.1" },
        { "search a.test b.test\nnameserver 2001:db8::1\n", "db", "db.a.test. db.b.test. db. ", "2001:db8::1" },
        { "search a.test\ndomain B.test.\n#nameserver 192.0.2.1", "db.x", "db.x. db.x.b.test. ", "127.0.0.1" },
        { "\xef\xbb\xbfNameServer\t192.0.2.1 ; ours\r\n\r\nsearch . a.test\r\noptions edns0 ndots:2\r\n", "db.x",
          "db.x.a.test. db.x. ", "192.0.2.1" },
        { "nameserver nonsense\nnameserver 192.0.2.2", "db", "db. ", "192.0.2.2" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(settings_free) struct dns_settings settings = { 0 };
        AUTO_BUF struct buf all = { 0 };
        AUTO_BUF struct buf one = { 0 };
        struct name name;

        settings_parse(span_of(rows[i][0]), &settings);
        assert_true(name_parse(span_of(rows[i][1]), &name));
        for (size_t attempt = 0; settings_search(&settings, &name, attempt, &one); attempt++, buf_clear(&one))
            buf_printf(&all, "%s ", buf_string(&one));
        assert_holds(&all, span_of(rows[i][2]));
        assert_int_equal(settings.server_count, 1);
        assert_string_equal(address_text(&settings.servers[0].address).text, rows[i][3]);
    }
}

static void a_hosts_file_gives_each_address_of_a_name(void **state)
{
    struct span hosts = SPAN("\xef\xbb\xbf"
                             "192.0.2.1 db\r\n\r\n192.0.2.9 dbs # db\n#192.0.2.8 db\ndb db\n"
                             "2001:db8::1\tother  DB.");
    AUTO_BUF struct buf all = { 0 };

    for (struct address address; settings_next_host(&hosts, &(struct name){ "db" }, &address);)
        buf_printf(&all, "%s ", address_text(&address).text);
    assert_holds(&all, SPAN("192.0.2.1 2001:db8::1 "));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_query_gives_a_canonical_name_or_none),
        cmocka_unit_test(a_reply_repeats_the_question_and_has_only_its_family),
        cmocka_unit_test(edns_is_answered_in_kind),
        cmocka_unit_test(the_longest_name_gets_a_reply_that_fits_a_datagram),
        cmocka_unit_test(a_name_keeps_its_most_recent_addresses),
        cmocka_unit_test(the_least_recently_given_name_goes_first),
        cmocka_unit_test(each_name_keeps_a_synthetic_address_of_its_own),
        cmocka_unit_test(a_record_is_read_whole_or_not_at_all),
        cmocka_unit_test(names_are_searched_for_as_resolv_conf_says),
        cmocka_unit_test(a_hosts_file_gives_each_address_of_a_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
