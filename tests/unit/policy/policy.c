/* Pure decisions: nothing here sends a packet. */
#include "policy/show.h"
#include "rules.h"

static void names_have_one_canonical_form(void **state)
{
    static const struct {
        struct span text;
        const char *name;
    } rows[] = {
        { BYTES("API.Shop.test."), "api.shop.test" },
        { BYTES("_srv.1a"), "_srv.1a" },
        { BYTES("") },
        { BYTES(".") },
        { BYTES("a.test..") },
        { BYTES("a..test") },
        { BYTES(".a.test") },
        { BYTES("-a.test") },
        { BYTES("a.test\0.b.test") },
        { BYTES("[a.test]") },
        { BYTES("a b.test") },
        { BYTES("caf\xc3\xa9.test") },
        { BYTES("2130706433") },
        { BYTES("0x7f.1") },
        { BYTES("1.0X7F") },
    };
    AUTO_BUF struct buf longest = { 0 };
    AUTO_BUF struct buf label = { 0 };
    struct name name;

    for (size_t i = 0; i < COUNT(rows); i++)
        check(name_parse(rows[i].text, &name) ? rows[i].name && !strcmp(name.text, rows[i].name) : !rows[i].name, "%s",
              rows[i].text.data);
    add_repeated(&longest, "a.", 126);
    buf_add_string(&longest, "bb");
    assert_true(name_parse(span_head(buf_span(&longest), 253), &name));
    assert_false(name_parse(buf_span(&longest), &name));
    add_repeated(&label, "a", 64);
    assert_true(name_parse(span_head(buf_span(&label), 63), &name));
    assert_false(name_parse(buf_span(&label), &name));
}

static void networks_compare_as_networks(void **state)
{
    static const char *const rows[][2] = {
        { "10.1.2.3/8", "10.0.0.0/8" },
        { "192.0.2.7", "192.0.2.7/32" },
        { "::ffff:10.0.0.0/104", "10.0.0.0/8" },
        { "[2001:DB8:0::1/33]", "2001:db8::/33" },
        { "::/0", "::/0" },
        { "10.0.0.0/33" },
        { "10.0.0.0/" },
        { "::/129" },
        { "010.0.0.1" },
        { "10.1" },
        { "[10.0.0.1]" },
        { "2001:db8::1%lo" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct network network;
        bool valid = network_parse(span_of(rows[i][0]), &network);

        check(rows[i][1] ? valid && !strcmp(network_text(&network).text, rows[i][1]) : !valid, "%s", rows[i][0]);
    }
}

static void an_authority_is_a_host_and_a_port_and_no_more(void **state)
{
    static const struct {
        const char *text;
        int port; /* -1 if refused */
    } rows[] = {
        { "a.test", 0 },   { "a.test:65535", 65535 }, { "[2001:db8::1]:8", 8 }, { "2001:db8::1:8", 0 },
        { "a.test:", -1 }, { "a.test:0", -1 },        { "a.test:65536", -1 },   { "me@a.test", -1 },
        { ":80", -1 },     { "a.test:80:80", -1 },    { "a.test/", -1 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct authority authority;

        check((authority_parse(span_of(rows[i].text), &authority) ? authority.port : -1) == rows[i].port, "%s",
              rows[i].text);
    }
}

static void check_class(struct address address, enum address_class class)
{
    static const struct {
        const char *rules;
        enum cause causes[3]; /* by class */
    } policies[] = {
        { "public", { CAUSE_ALLOWED, CAUSE_PRIVATE, CAUSE_PROTECTED } },
        { "a.test", { CAUSE_ALLOWED, CAUSE_PRIVATE, CAUSE_PROTECTED } },
        { "$a.test", { CAUSE_ALLOWED, CAUSE_PRIVATE, CAUSE_PROTECTED } },
        { "~a.test", { CAUSE_ALLOWED, CAUSE_ALLOWED, CAUSE_PROTECTED } },
        { "0.0.0.0/1|128.0.0.0/1|::/0", { CAUSE_ALLOWED, CAUSE_ALLOWED, CAUSE_PROTECTED } },
        { "", { CAUSE_NO_RULE, CAUSE_NO_RULE, CAUSE_PROTECTED } },
    };

    for (size_t i = 0; i < COUNT(policies); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        struct query query = { .name = "a.test", .address = &address, .port = 443 };

        assert_int_equal(add_rules(&policy, policies[i].rules, NULL), 0);
        check(policy_decide(&policy, &query).cause == policies[i].causes[class], "%s under '%s'",
              address_text(&address).text, policies[i].rules);
    }
}

/* The two ends of every range, and the addresses just outside. */
static void every_range_has_its_class_in_every_embedding(void **state)
{
    static const char *const members[] = {
        [CLASS_PROTECTED] = "0.0.0.0 0.255.255.255 127.0.0.0 127.255.255.255 169.254.0.0 169.254.169.254 "
                            "169.254.255.255 192.0.0.0 192.0.0.255 224.0.0.0 239.255.255.255 240.0.0.0 255.255.255.255 "
                            "100.100.100.200 168.63.129.16 10.42.0.0 10.42.255.255 10.43.0.0 10.43.255.255 :: ::1 "
                            "fe80:: febf:ffff::1 ff00:: ffff::1 fd00:ec2:: fd00:ec2::254 fd00:ec2:ffff::1 fd20:ce::254",
        [CLASS_PRIVATE] = "10.0.0.0 10.41.255.255 10.44.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 "
                          "192.168.255.255 100.64.0.0 100.100.100.199 100.100.100.201 100.127.255.255 198.18.0.0 "
                          "198.19.255.255 fc00:: fdff::1 fd00:ec3:: fd20:ce::255 fec0:: feff::1 64:ff9b:1:: "
                          "64:ff9b:1:ffff::1",
        [CLASS_PUBLIC] = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
                         "168.63.129.15 168.63.129.17 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 "
                         "191.255.255.255 192.0.1.0 192.0.2.7 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 "
                         "203.0.113.1 223.255.255.255 2001:db8::1 fbff::1 fe7f::1 64:ff9b:2::",
    };
    static const char *const embeddings[][2] = {
        { "::ffff:", "" },
        { "::", "" },
        { "64:ff9b::", "" },
        { "2002:", ":1::2" },
    };

    for (enum address_class class = 0; class < COUNT(members); class ++) {
        for (struct span rest = span_of(members[class]); rest.len;) {
            struct address address = address_of(span_next(&rest, ' '));
            const uint8_t *v4 = address.bytes + 12;

            check_class(address, class);
            for (size_t i = 0; address_is_v4(&address) && i < COUNT(embeddings); i++) {
                char text[64];

                snprintf(text, sizeof(text), "%s%02x%02x:%02x%02x%s", embeddings[i][0], v4[0], v4[1], v4[2], v4[3],
                         embeddings[i][1]);
                check_class(address_of(span_of(text)), class);
            }
        }
    }
}

static void only_the_cluster_defaults_can_be_replaced(void **state)
{
    static const struct {
        const char *address;
        enum address_class class;
    } rows[] = {
        { "10.42.0.1", CLASS_PRIVATE },     { "10.96.0.1", CLASS_PROTECTED }, { "64:ff9b::10.96.0.1", CLASS_PROTECTED },
        { "169.254.0.1", CLASS_PROTECTED }, { "192.0.2.7", CLASS_PRIVATE },   { "192.0.2.8", CLASS_PUBLIC },
    };
    AUTO(ranges_free) struct ranges ranges = { 0 };
    struct network added, own;

    assert_true(network_parse(SPAN("10.96.0.0/12"), &added) && network_parse(SPAN("192.0.2.7"), &own));
    assert_false(ranges_init(&ranges, false) || networks_add(&ranges.protected, &added) ||
                 networks_add(&ranges.own, &own));
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct address address = address_of(span_of(rows[i].address));

        check(ranges_classify(&ranges, &address, NULL) == rows[i].class, "%s", rows[i].address);
    }
}

static void rules_are_read_as_people_type_them(void **state)
{
    static const char *const rows[][2] = {
        { " PyPI.test. ", "allow pypi.test, tcp 80, 443" },
        { "https://pypi.test/", "allow pypi.test, tcp 443" },
        { "*.a.test:8000-8100", "allow *.a.test, tcp 8000-8100" },
        { "udp:public:*", "allow public, udp on every port" },
        { "get,HEAD a.test/x/../%73imple/*", "allow a.test, tcp 80, 443, only GET HEAD /simple/*" },
        { "[2001:db8::/32]:443", "allow 2001:db8::/32, tcp 443" },
        { "10.0.0.0/8:5432", "allow 10.0.0.0/8, tcp 5432, except 10.42.0.0/16, 10.43.0.0/16" },
        { "100.64.0.0/10", "allow 100.64.0.0/10, tcp on every port, except 100.100.100.200/32" },
        { "fd00::/8", "allow fd00::/8, tcp on every port, except fd00:ec2::/32, fd20:ce::254/128" },
        { "192.0.2.0/24/v1/*", "allow 192.0.2.0/24, tcp on every port, only /v1/*" },
        { "https://192.0.2.7/1", "allow 192.0.2.7/32, tcp 443, only /1" },
        { "host:5432", "allow host.hushbox.internal, tcp 5432" },
        { "$a.test", "allow a.test, tcp 443, for a secret" },
        { "!https://a.test", "deny  a.test, tcp and udp on every port" },
        { "!*.test", "deny  *.test, tcp and udp on every port" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        AUTO_BUF struct buf shown = { 0 };
        struct error error;

        check(add_rules(&policy, rows[i][0], &error) == 0, "%s", error.message);
        policy_show_rules(&policy, "", &shown);
        check(span_is(span_until(buf_span(&shown), "\n"), rows[i][1]), "%s", buf_string(&shown));
    }
}

static void a_bad_rule_is_refused_with_its_cause_and_leaves_nothing(void **state)
{
    static const char *const rows[][2] = {
        { " ", "empty" },
        { "*", "'public'" },
        { "*.com", "top-level" },
        { "a.*.test", "leading labels" },
        { "a.test:0", "port" },
        { "a.test:9-8", "port" },
        { "a.test:65536", "port" },
        { "ftp://a.test", "http://" },
        { "a.test b.test", "not an HTTP method" },
        { "!, a.test", "methods is empty" },
        { "a.test/x?y", "query" },
        { "a.test/x/..%2f", "hides" },
        { "GET udp:a.test", "UDP" },
        { "https://me:hunter2@a.test", "login" },
        { "localhost:80", "host:PORT" },
        { "host", "host:5432" },
        { "host:*", "host:5432" },
        { "host:1-65", "more than 64" },
        { "192.0.2.7/1/x", "network, or an address" },
        { "127.0.0.1:80", "127.0.0.0/8" },
        { "169.254.169.254", "169.254.0.0/16" },
        { "[::ffff:169.254.169.254]", "169.254.0.0/16" },
        { "64:ff9b::a9fe:0/120", "protected" },
        { "10.42.0.0/15", "10.42.0.0/16" },
        { "~10.0.0.0/8", "host name" },
        { "$public", "anyone" },
        { "$192.0.2.0/24", "anyone" },
        { "$http://a.test", "HTTPS" },
        { "$udp:a.test", "HTTPS" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        struct error error = { "" };

        check(add_rules(&policy, rows[i][0], &error) == -EINVAL && policy.rule_count == 0, "%s", rows[i][0]);
        check(strstr(error.message, rows[i][1]) && !strstr(error.message, "hunter2"), "%s", error.message);
    }
}

static void a_method_list_belongs_to_the_target_after_it(void **state)
{
    AUTO_STRV struct strv rules = { 0 };
    AUTO_BUF struct buf joined = { 0 };

    assert_int_equal(rule_split(SPAN("a.test, GET,post b.test/*,c.test"), &rules), 0);
    strv_join(&rules, "|", &joined);
    assert_holds(&joined, SPAN("a.test|GET,post b.test/*|c.test"));
}

static void connections_are_decided_and_deny_wins(void **state)
{
    static const struct {
        const char *rules, *address;
        struct query query;
        enum cause cause;
    } rows[] = {
        { "*.shop.test", NULL, { "a.b.shop.test", .port = 80 }, CAUSE_ALLOWED },
        { "*.shop.test", NULL, { "shop.test", .port = 80 }, CAUSE_NO_RULE },
        { "*.shop.test", NULL, { "myshop.test", .port = 80 }, CAUSE_NO_RULE },
        { "a.test", NULL, { "a.test", .port = 22 }, CAUSE_NO_RULE },
        { "a.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_NO_RULE },
        { "a.test", "192.0.2.7", { "a.test", .name_is_claimed = true, .port = 443 }, CAUSE_NO_RULE },
        { "public|!a.test", "192.0.2.7", { "a.test", .name_is_claimed = true, .port = 443 }, CAUSE_DENY_RULE },
        { "a.test:*|!a.test", NULL, { "a.test", .port = 22 }, CAUSE_DENY_RULE },
        { "!a.test|$a.test", NULL, { "a.test", .port = 443 }, CAUSE_DENY_RULE },
        { "udp:a.test:*|!a.test", NULL, { "a.test", .port = 9, .udp = true }, CAUSE_DENY_RULE },
        { "a.test|!a.test:80", NULL, { "a.test", .port = 443 }, CAUSE_ALLOWED },
        { "a.test|!192.0.2.0/24", "192.0.2.7", { "a.test", .port = 443 }, CAUSE_DENY_RULE },
        { "::/0|!192.0.2.0/24", "64:ff9b::192.0.2.7", { .port = 443 }, CAUSE_DENY_RULE },
        { "::/0", "192.0.2.7", { .port = 443 }, CAUSE_NO_RULE },
        /* Without a port, whether the name may be looked up. */
        { "a.test|!a.test:80", NULL, { "a.test" }, CAUSE_ALLOWED },
        { "public|!a.test", NULL, { "a.test" }, CAUSE_DENY_RULE },
        { "0.0.0.0/0", NULL, { "a.test" }, CAUSE_NO_RULE },
        { "host:5432", NULL, { .to_host = true, .port = 5432 }, CAUSE_ALLOWED },
        { "host:5432", "127.0.0.1", { .port = 5432 }, CAUSE_PROTECTED },
        { "public:*|0.0.0.0/0", NULL, { .to_host = true, .port = 5432 }, CAUSE_NO_RULE },
        { "host:5432|!Host.hushbox.internal.", NULL, { .to_host = true, .port = 5432 }, CAUSE_DENY_RULE },
        { "udp:a.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_ALLOWED },
        { "udp:a.test|$a.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_INSPECTED },
        { "udp:a.test|GET a.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_INSPECTED },
        { "udp:a.test|!DELETE a.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_INSPECTED },
        { "udp:a.test|!DELETE b.test", NULL, { "a.test", .port = 443, .udp = true }, CAUSE_ALLOWED },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        struct address address = address_of(span_of(rows[i].address ? rows[i].address : "::"));
        struct query query = rows[i].query;

        query.address = rows[i].address ? &address : NULL;
        assert_int_equal(add_rules(&policy, rows[i].rules, NULL), 0);
        check(policy_decide(&policy, &query).cause == rows[i].cause, "row %zu, %s", i, rows[i].rules);
    }
}

static void a_path_has_a_strict_and_a_loose_reading(void **state)
{
    static const char *const rows[][3] = {
        { "", "/", "/" },
        { "/a/./b/../c/..", "/a/", "/a/" },
        { "/../%2e%2E/%61", "/a", "/a" },
        { "/@scope%2fname", "/@scope%2Fname", "/@scope/name" },
        { "//a;v=1\\b", "//a;v=1\\b", "/a/b" },
        { "/%2561/100%", "/%2561/100%", "/a/100%" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_URL_PATH struct url_path path = { 0 };

        assert_int_equal(url_path_parse(span_of(rows[i][0]), &path), 0);
        assert_holds(&path.strict, span_of(rows[i][1]));
        assert_holds(&path.loose, span_of(rows[i][2]));
    }
}

static void a_request_passes_only_if_every_reading_does(void **state)
{
    static const char scoped[] = "GET a.test/ok/*", denied[] = "a.test|!a.test/admin/*";
    static const struct {
        const char *rules, *method, *path;
        bool allowed;
    } rows[] = {
        { scoped, "GET", "/ok/x/y", true },
        { scoped, "GET", "/ok/@scope%2fname", true },
        { scoped, "GET", "/ok/c%23;v=1", true },
        { scoped, "POST", "/ok/x", false },
        { scoped, "get", "/ok/x", false },
        { scoped, "GET", "/OK/x", false },
        { scoped, "GET", "/ok%2fx", false },
        { scoped, "GET", "/ok/../x", false },
        { scoped, "GET", "/ok/..%2fx", false },
        { scoped, "GET", "/ok/..;/x", false },
        { scoped, "GET", "/ok/..\\x", false },
        { scoped, "GET", "/ok/%252e%252e/x", false },
        { scoped, "GET", "/ok/%%32%65%%32%65/x", false },
        { scoped, "GET", "/ok/%252525252e", false },
        { scoped, "GET", "/ok/x%00", false },
        { "a.test/*.png", "GET", "/logo.png", true },
        { "a.test/*.png", "GET", "/keys;.png", false },
        { "a.test/*.png", "GET", "/keys%3f.png", false },
        { "a.test/*.png", "GET", "/keys%23.png", false },
        { denied, "GET", "/administer", true },
        { denied, "GET", "/admin", false },
        { denied, "GET", "//Admin/x", false },
        { denied, "GET", "/%61dmin%2fx", false },
        { denied, "GET", "/admin;v=1/x", false },
        { denied, "GET", "/admin%3f", false },
        { denied, "GET", "/x/..%2fadmin/x", false },
        { denied, "GET", "/;%2fx/admin/x", false },
        { denied, "GET", "/%3b%255cx/admin/x", false },
        { "a.test|!DELETE a.test", "delete", "/", false },
        { "a.test|!DELETE a.test", "GET", "/", true },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        AUTO_URL_PATH struct url_path path = { 0 };
        struct query query = { "a.test", .port = 443, .path = &path };

        assert_false(add_rules(&policy, rows[i].rules, NULL) || url_path_parse(span_of(rows[i].path), &path));
        assert_true(policy_decide(&policy, &query).per_request);
        query.method = rows[i].method;
        check(decision_allows(policy_decide(&policy, &query)) == rows[i].allowed, "%s %s", query.method, rows[i].path);
    }
}

static void every_protected_range_is_shown_once(void **state)
{
    static const char *const added[] = { "64:ff9b::c000:207/128", "192.0.2.7/32", "2001:db8::/32" };
    AUTO(policy_free) struct policy policy = { 0 };
    AUTO_BUF struct buf shown = { 0 };

    for (size_t i = 0; i < COUNT(added); i++) {
        struct network network;

        assert_true(network_parse(span_of(added[i]), &network));
        assert_int_equal(networks_add(&policy.ranges.protected, &network), 0);
    }
    policy_show_text(&policy, &shown);
    assert_true(span_ends(buf_span(&shown), ":\n  64:ff9b::c000:207/128\n  192.0.2.7/32\n  2001:db8::/32\n"));
}

static bool first_covers_second(const char *rules)
{
    AUTO(policy_free) struct policy policy = { 0 };

    check(add_rules(&policy, rules, NULL) == 0 && policy.rule_count == 2, "%s", rules);
    return rule_covers(&policy.rules[0], &policy.rules[1]);
}

static void a_rule_covers_only_what_is_narrower(void **state)
{
    static const char *const narrower[] = {
        "public|*.a.test",           "*.a.test|*.b.a.test",     "*.a.test|b.a.test:443",     "~a.test|a.test",
        "a.test:1-99|a.test:80",     "a.test|$a.test",          "10.0.0.0/8|10.1.0.0/16:22", "a.test|GET a.test/x",
        "GET,PUT a.test|put a.test", "a.test/x/*|a.test/x/*/y",
    };
    static const char *const others[] = {
        "public|192.0.2.7:443", "*.a.test|a.test",       "*.a.test|ba.test",         "a.test|~a.test",
        "a.test|a.test:80-443", "a.test|udp:a.test",     "udp:a.test|a.test",        "!a.test|a.test",
        "::/0|192.0.2.7",       "public:*|host:80",      "GET a.test|a.test",        "GET a.test|GET,PUT a.test",
        "a.test/x/*|a.test",    "a.test/x/y|a.test/x/*", "a.test/x/*|a.test/x/../y", "a.test/x/%2A|a.test/x/*",
    };

    for (size_t i = 0; i < COUNT(narrower); i++)
        check(first_covers_second(narrower[i]), "%s", narrower[i]);
    for (size_t i = 0; i < COUNT(others); i++)
        check(!first_covers_second(others[i]), "%s", others[i]);
}

/* Takes one digit off a number that counts through every combination. */
#define PICK(choices, number) ((choices)[take_digit(number, COUNT(choices))])

static size_t take_digit(size_t *number, size_t base)
{
    size_t digit = *number % base;

    *number /= base;
    return digit;
}

/* False past the last. A combination that is no rule leaves the policy without one. */
static bool make_rule(size_t number, struct policy *out)
{
    static const char *const starts[] = { "", "~", "$", "udp:", "GET ", "GET,PUT " };
    static const char *const hosts[] = { "public", "a.test",     "*.a.test", "b.a.test",  "*.b.a.test",
                                         "host",   "10.0.0.0/8", "10.1.2.3", "192.0.2.7", "[::/0]" };
    static const char *const ports[] = { "", ":443", ":80-443" };
    static const char *const paths[] = { "", "/x/*", "/x/y", "/*y", "/x/%2A", "/x;p/*", "/x*%3F/y" };
    AUTO_BUF struct buf text = { 0 };

    buf_add_string(&text, PICK(starts, &number));
    buf_add_string(&text, PICK(hosts, &number));
    buf_add_string(&text, PICK(ports, &number));
    buf_add_string(&text, PICK(paths, &number));
    if (number == 0)
        add_rules(out, buf_string(&text), NULL);
    return number == 0;
}

/* Appends "1" or "0" for each question of a fixed series. */
static void add_verdicts(const struct policy *policy, struct buf *out)
{
    static const char *const names[] = { NULL, "a.test", "b.a.test", "c.b.a.test", "ba.test" };
    static const char *const addresses[] = { "192.0.2.7", "10.1.2.3", "10.9.9.9", "2001:db8::1", "64:ff9b::a01:203" };
    static const uint16_t ports[] = { 22, 80, 200, 443 };
    static const struct {
        const char *method, *path; /* without these, it is UDP */
    } requests[] = { { NULL },
                     { "GET", "/x/y" },
                     { "PUT", "/x/y" },
                     { "POST", "/x/y" },
                     { "GET", "/x/*" },
                     { "GET", "/x/%2A" },
                     { "GET", "/y" },
                     { "GET", "/x;p/y" },
                     { "GET", "/xz%3F/y" },
                     { "GET", "/x/..%2Fy" } };

    for (size_t r = 0; r < COUNT(requests); r++) {
        AUTO_URL_PATH struct url_path path = { 0 };

        assert_int_equal(url_path_parse(span_of(requests[r].path), &path), 0);
        for (size_t i = 0; i < COUNT(names) * COUNT(addresses) * COUNT(ports) * 2; i++) {
            size_t number = i;
            struct address address = address_of(span_of(PICK(addresses, &number)));
            struct query query = {
                .address = &address, .udp = !requests[r].method, .method = requests[r].method, .path = &path
            };

            query.name = PICK(names, &number);
            query.port = PICK(ports, &number);
            query.to_host = number;
            buf_add_char(out, decision_allows(policy_decide(policy, &query)) ? '1' : '0');
        }
    }
}

static void a_covered_rule_allows_nothing_that_its_cover_does_not(void **state)
{
    static struct {
        struct policy policy;
        struct buf verdicts;
    } all[2048];
    size_t count = 0, covered_count = 0;

    for (size_t number = 0; count < COUNT(all) && make_rule(number, &all[count].policy); number++) {
        if (all[count].policy.rule_count == 0) {
            policy_free(&all[count].policy);
            continue;
        }
        add_verdicts(&all[count].policy, &all[count].verdicts);
        count++;
    }
    for (size_t pair = 0; pair < count * count; pair++) {
        const struct rule *outer = all[pair / count].policy.rules, *inner = all[pair % count].policy.rules;
        struct span wide = buf_span(&all[pair / count].verdicts), narrow = buf_span(&all[pair % count].verdicts);
        bool covers = rule_covers(outer, inner);

        check(covers || outer != inner, "%s", outer->text);
        covered_count += covers;
        for (size_t i = 0; covers && i < narrow.len; i++)
            check(narrow.data[i] <= wide.data[i], "'%s' over '%s', question %zu", outer->text, inner->text, i);
    }
    assert_true(count > 500 && covered_count > 10 * count);
    while (count--) {
        policy_free(&all[count].policy);
        buf_free(&all[count].verdicts);
    }
}

static void dots_can_be_read_as_names_where_servers_agree_on_the_rest(void **state)
{
    static const char *const rows[][2] = {
        { "/b/a/../c", "/b/a/../c" },
        { "/b/%2e/a/%2E%2E", "/b/./a/.." },
        { "/b//a%20%2a/../c", "/b//a%20%2A/../c" },
        { "/../b" },
        { "/b//../c" },
        { "/b/a%2Fb/../c" },
        { "/b/;/../c" },
        { "/b/%252e/../c" },
        { "/b/a//x/../../c" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_URL_PATH struct url_path path = { 0 };

        assert_int_equal(url_path_parse_literally(span_of(rows[i][0]), &path), 0);
        check(rows[i][1] ? !path.ambiguous && span_is(buf_span(&path.strict), rows[i][1]) : path.ambiguous, "%s",
              rows[i][0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_have_one_canonical_form),
        cmocka_unit_test(dots_can_be_read_as_names_where_servers_agree_on_the_rest),
        cmocka_unit_test(networks_compare_as_networks),
        cmocka_unit_test(an_authority_is_a_host_and_a_port_and_no_more),
        cmocka_unit_test(every_range_has_its_class_in_every_embedding),
        cmocka_unit_test(only_the_cluster_defaults_can_be_replaced),
        cmocka_unit_test(rules_are_read_as_people_type_them),
        cmocka_unit_test(a_bad_rule_is_refused_with_its_cause_and_leaves_nothing),
        cmocka_unit_test(a_method_list_belongs_to_the_target_after_it),
        cmocka_unit_test(connections_are_decided_and_deny_wins),
        cmocka_unit_test(a_path_has_a_strict_and_a_loose_reading),
        cmocka_unit_test(a_request_passes_only_if_every_reading_does),
        cmocka_unit_test(every_protected_range_is_shown_once),
        cmocka_unit_test(a_rule_covers_only_what_is_narrower),
        cmocka_unit_test(a_covered_rule_allows_nothing_that_its_cover_does_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
