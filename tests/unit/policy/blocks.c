/* What --kube-direct lets out. Pure decisions: nothing here sends a packet. */
#include "policy/blocks.h"
#include "rules.h"

#define SAMPLE_POLICIES 300
#define SAMPLE_QUERIES 300

static const struct block *find_block(const struct blocks *blocks, const struct address *address, uint16_t port)
{
    for (const struct block *block = blocks->items; block < blocks->items + blocks->count; block++) {
        bool is_in = network_has(&block->rule->network, address) && rule_has_port(block->rule, port);

        for (size_t i = 0; i < block->except.count; i++)
            is_in &= !network_has(&block->except.items[i], address);
        if (is_in)
            return block;
    }
    return NULL;
}

static size_t count_exceptions(const struct block *block, const struct network *network)
{
    size_t count = 0;

    for (size_t i = 0; i < block->except.count; i++)
        count += !strcmp(network_text(&block->except.items[i]).text, network_text(network).text);
    return count;
}

/* Kubernetes refuses a policy with an exception that is not strictly inside its block. */
static void check_shape(const struct policy *policy, const struct blocks *blocks, const char *rules)
{
    const struct networks *protected = &policy->ranges.protected;

    for (const struct block *block = blocks->items; block < blocks->items + blocks->count; block++) {
        const struct network *cidr = &block->rule->network;

        for (const struct network *range = protected->items; range < protected->items + protected->count; range++)
            check(count_exceptions(block, range) == network_contains(cidr, range), "%s: %s", rules,
                  network_text(range).text);
        for (size_t i = 0; i < block->except.count; i++)
            check(network_contains(cidr, &block->except.items[i]) && block->except.items[i].bits > cidr->bits, "%s: %s",
                  rules, network_text(&block->except.items[i]).text);
    }
}

static void make_blocks(const char *rules, struct policy *policy, struct blocks *out)
{
    struct error error;

    check(add_rules(policy, rules, &error) == 0 && blocks_of_policy(policy, out, &error) == 0, "%s: %s", rules,
          error.message);
    check_shape(policy, out, rules);
}

static void address_rules_become_blocks_with_their_exceptions(void **state)
{
    static const char *const rows[][2] = {
        { "", "" },
        { "192.0.2.7:5432|2001:db8::/32", "192.0.2.7/32;2001:db8::/32;" },
        { "10.0.0.0/8", "10.0.0.0/8 10.42.0.0/16 10.43.0.0/16;" },
        { "::ffff:100.64.0.0/106", "100.64.0.0/10 100.100.100.200/32;" },
        { "fd00::/8", "fd00::/8 fd00:ec2::/32 fd20:ce::254/128;" },
        { "2002:a00::/24", "2002:a00::/24 2002:a2a::/32 2002:a2b::/32;" },
        /* These take the gateway. */
        { "public|public:*|a.test|*.a.test|~b.test|host:5432", "" },
        { "udp:192.0.2.0/24|GET 192.0.2.7|https://192.0.2.7/path|$192.0.2.8", "" },
        /* So does all of an address that has a secret, or any denial. */
        { "192.0.2.0/24|$192.0.2.7", "192.0.2.0/24 192.0.2.7/32;" },
        { "192.0.2.0/24|!192.0.2.128/25", "192.0.2.0/24 192.0.2.128/25;" },
        { "!192.0.2.7:22|!POST 192.0.2.8|192.0.2.0/24", "192.0.2.0/24 192.0.2.7/32 192.0.2.8/32;" },
        { "64:ff9b::c000:200/120|!192.0.2.7", "64:ff9b::c000:200/120 64:ff9b::c000:207/128;" },
        { "10.0.0.0/8|!10.42.0.0/16", "10.0.0.0/8 10.42.0.0/16 10.43.0.0/16;" },
        { "192.0.2.0/24|!198.51.100.0/24|!::/0|!host:22", "192.0.2.0/24;" },
        { "192.0.2.0/24|!192.0.2.0/24", "" },
        { "192.0.2.0/24|198.51.100.7|!192.0.0.0/8", "198.51.100.7/32;" },
        { "192.0.2.7|$192.0.2.7", "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        AUTO_BLOCKS struct blocks blocks = { 0 };
        AUTO_BUF struct buf text = { 0 };

        make_blocks(rows[i][0], &policy, &blocks);
        for (const struct block *block = blocks.items; block < blocks.items + blocks.count; block++) {
            buf_add_string(&text, network_text(&block->rule->network).text);
            for (size_t e = 0; e < block->except.count; e++)
                buf_printf(&text, " %s", network_text(&block->except.items[e]).text);
            buf_add_char(&text, ';');
        }
        assert_holds(&text, span_of(rows[i][1]));
    }
}

static void the_widest_blocks_leave_out_every_protected_range(void **state)
{
    AUTO(policy_free) struct policy policy = { 0 };
    AUTO_BLOCKS struct blocks blocks = { 0 };
    struct address v4 = address_of(SPAN("192.0.2.7")), v6 = address_of(SPAN("2001:db8::7"));

    make_blocks("0.0.0.0/0|::/0", &policy, &blocks);
    for (size_t i = 0; i < policy.ranges.protected.count; i++)
        assert_null(find_block(&blocks, &policy.ranges.protected.items[i].base, 80));
    assert_ptr_equal(find_block(&blocks, &v4, 80), &blocks.items[0]);
    assert_ptr_equal(find_block(&blocks, &v6, 80), &blocks.items[1]);
}

static void what_no_block_can_enforce_is_refused(void **state)
{
    static const char *const rows[][2] = {
        { "10.42.0.0/16", "wholly in the protected range" },
        { "10.43.0.10:53", "wholly in the protected range" },
        { "10.42.0.0/15", "wholly in the protected range" },
        { "64:ff9b::a2a:0/112", "wholly in the protected range" },
        { "192.0.2.0/24|!a.test", "--deny 'a.test' cannot be enforced" },
        { "192.0.2.0/24|!*.a.test", "--deny '*.a.test' cannot be enforced" },
        { "192.0.2.0/24|!POST a.test/x", "--deny 'POST a.test/x' cannot be enforced" },
        { "192.0.2.0/24|!public:25", "--deny 'public:25' cannot be enforced" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(policy_free) struct policy policy = { 0 };
        AUTO_BLOCKS struct blocks blocks = { 0 };
        struct error error = { "" };
        int r = add_rules(&policy, rows[i][0], &error);

        r = r < 0 ? r : blocks_of_policy(&policy, &blocks, &error);
        check(r == -EINVAL && strstr(error.message, rows[i][1]) && !blocks.count, "%s: %s", rows[i][0], error.message);
    }
}

/* The cluster's own ranges are learnt after the rules are read. */
static void a_range_that_is_protected_later_is_left_out_too(void **state)
{
    AUTO(policy_free) struct policy policy = { 0 };
    AUTO_BLOCKS struct blocks blocks = { 0 };
    struct network range;

    assert_int_equal(add_rules(&policy, "172.20.0.0/16|172.16.0.0/12", NULL), 0);
    assert_true(network_parse(SPAN("172.20.0.0/16"), &range));
    assert_int_equal(networks_add(&policy.ranges.protected, &range), 0);
    assert_int_equal(blocks_of_policy(&policy, &blocks, NULL), 0);
    assert_int_equal(blocks.count, 1);
    assert_int_equal(count_exceptions(&blocks.items[0], &range), 1);
}

static size_t pick(unsigned *seed, size_t count)
{
    return (size_t)rand_r(seed) % count;
}

/* At or near the start of a rule's network or a protected range, in any embedding. */
static struct address pick_address(unsigned *seed, const struct policy *policy)
{
    const struct networks *protected = &policy->ranges.protected;
    struct network forms[NETWORK_MAX_FORMS];
    size_t count = network_forms(pick(seed, 2) ? &policy->rules[pick(seed, policy->rule_count)].network
                                               : &protected->items[pick(seed, protected->count)],
                                 forms);
    struct network near = forms[pick(seed, 2) ? 0 : pick(seed, count)];

    for (size_t bit = near.bits - MIN(near.bits, pick(seed, 3)); bit < 128; bit++)
        near.base.bytes[bit / 8] ^= (uint8_t)(pick(seed, 2) << (7 - bit % 8));
    return near.base;
}

static void what_a_block_lets_out_the_policy_allows_unread(void **state)
{
    static const char *const rules[] = {
        "0.0.0.0/0:443",       "::/0",
        "10.0.0.0/8",          "192.0.2.0/24:8000-8100",
        "192.0.2.7",           "[2001:db8::/32]:22",
        "64:ff9b::/96",        "2002::/16",
        "128.0.0.0/1:80",      "public",
        "udp:198.51.100.0/24", "GET 198.51.100.0/24",
        "$192.0.2.7",          "$[2001:db8::7]",
        "!10.1.0.0/16",        "!192.0.2.0/25:8000",
        "!POST 192.0.2.200",   "!2001:db8:1::/48",
        "!192.0.0.0/8",
    };
    static const uint16_t ports[] = { 1, 22, 80, 443, 7999, 8000, 8100, 8101, 65535 };
    size_t let_out = 0, refused = 0;
    unsigned seed = 1;

    for (size_t p = 0; p < SAMPLE_POLICIES; p++) {
        AUTO(policy_free) struct policy policy = { 0 };
        AUTO_BLOCKS struct blocks blocks = { 0 };
        AUTO_BUF struct buf text = { 0 };

        for (size_t left = 1 + pick(&seed, 8); left; left--)
            buf_printf(&text, "%s|", rules[pick(&seed, COUNT(rules))]);
        make_blocks(buf_string(&text), &policy, &blocks);
        for (size_t q = 0; q < SAMPLE_QUERIES; q++) {
            struct address address = pick_address(&seed, &policy);
            struct query query = { .address = &address, .port = ports[pick(&seed, COUNT(ports))] };
            struct decision decision = policy_decide(&policy, &query);
            bool is_let_out = find_block(&blocks, &address, query.port);

            check(!is_let_out || (decision_allows(decision) && !decision.per_request && !decision.has_secret),
                  "%s: %s port %u", buf_string(&text), address_text(&address).text, query.port);
            let_out += is_let_out;
            refused += !decision_allows(decision);
        }
    }
    check(MIN(let_out, refused) > SAMPLE_POLICIES * SAMPLE_QUERIES / 20, "%zu let out, %zu refused", let_out, refused);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(address_rules_become_blocks_with_their_exceptions),
        cmocka_unit_test(the_widest_blocks_leave_out_every_protected_range),
        cmocka_unit_test(what_no_block_can_enforce_is_refused),
        cmocka_unit_test(a_range_that_is_protected_later_is_left_out_too),
        cmocka_unit_test(what_a_block_lets_out_the_policy_allows_unread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
