#include "policy/show.h"

#include "base/text.h"

/* Each adds its items with `quote` around them and ", " between, and counts them in `*count`. */

static void add_networks(const struct networks *list, const struct network *within, const char *quote, size_t *count,
                         struct buf *out)
{
    for (size_t i = 0; i < list->count; i++)
        if (!within || network_contains(within, &list->items[i]))
            buf_printf(out, "%s%s%s%s", (*count)++ ? ", " : "", quote, network_text(&list->items[i]).text, quote);
}

static void add_ports(const struct rule *rule, const char *quote, struct buf *out)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        buf_printf(out, "%s%s%u", i ? ", " : "", quote, rule->ports[i].first);
        if (rule->ports[i].last != rule->ports[i].first)
            buf_printf(out, "-%u", rule->ports[i].last);
        buf_add_string(out, quote);
    }
}

static void add_host(const struct rule *rule, struct buf *out)
{
    if (rule->kind == RULE_NETWORK)
        buf_add_string(out, network_text(&rule->network).text);
    else if (rule->kind == RULE_PUBLIC || rule->kind == RULE_HOST)
        buf_add_string(out, rule->kind == RULE_PUBLIC ? "public" : NAME_OF_HOST);
    else
        buf_printf(out, "%s%s", rule->kind == RULE_WILDCARD ? "*." : "", rule->name.text);
}

static void show_rule(const struct policy *policy, const struct rule *rule, struct buf *out)
{
    AUTO_BUF struct buf carved = { 0 };
    size_t count = 0;

    buf_add_string(out, rule->role == ROLE_DENY ? "deny  " : "allow ");
    add_host(rule, out);
    buf_printf(out, ", %s ", !rule->udp ? "tcp" : rule->tcp ? "tcp and udp" : "udp");
    if (rule_has_every_port(rule))
        buf_add_string(out, "on every port");
    else
        add_ports(rule, "", out);
    if (rule_is_http(rule)) {
        buf_printf(out, ", only %s%s", rule->methods ? rule->methods : "", rule->methods && rule->has_path ? " " : "");
        text_add_plain(out, buf_span(&rule->path.strict));
    }
    if (rule->role == ROLE_ALLOW_PRIVATE || rule->role == ROLE_SECRET)
        buf_add_string(out, rule->role == ROLE_SECRET ? ", for a secret" : ", at private addresses too");
    if (rule->is_narrowed)
        buf_add_string(out, ", only as the other rules for it allow");
    if (rule->role == ROLE_PASSTHROUGH)
        buf_add_string(out, ", unread");
    if (rule->kind == RULE_NETWORK && rule->role != ROLE_DENY)
        add_networks(&policy->ranges.protected, &rule->network, "", &count, &carved);
    buf_printf(out, "%s%s\n", count ? ", except " : "", buf_string(&carved));
}

void policy_show_rules(const struct policy *policy, const char *indent, struct buf *out)
{
    for (size_t i = 0; i < policy->rule_count; i++) {
        buf_add_string(out, indent);
        show_rule(policy, &policy->rules[i], out);
    }
    buf_printf(out, "%sdeny  everything%s\n", indent, policy->rule_count ? " else" : "");
}

static bool is_form_of(const struct network *network, const struct network *original)
{
    struct network forms[NETWORK_MAX_FORMS];

    for (size_t i = network_forms(original, forms); i--;)
        if (forms[i].bits == network->bits && address_equal(&forms[i].base, &network->base))
            return true;
    return false;
}

void policy_show_text(const struct policy *policy, struct buf *out)
{
    const struct networks *protected = &policy->ranges.protected;

    policy_show_rules(policy, "", out);
    buf_add_string(out, "\nprotected, so that no rule opens them (IPv4 ranges also in their IPv6 forms):\n");
    for (size_t i = 0, shown = 0; i < protected->count; i++) {
        if (i && is_form_of(&protected->items[i], &protected->items[shown]))
            continue;
        buf_printf(out, "  %s\n", network_text(&protected->items[i]).text);
        shown = i;
    }
}

static void add_json_rule(const struct policy *policy, const struct rule *rule, const struct network *network,
                          struct buf *out)
{
    size_t count = 0;

    if (network) {
        buf_printf(out, "{\"cidr\": \"%s\"", network_text(network).text);
    } else {
        buf_add_string(out, "{\"host\": \"");
        add_host(rule, out);
        buf_add_char(out, '"');
    }
    buf_add_string(out, ", \"except\": [");
    if (network && (rule->role != ROLE_DENY || rule->kind == RULE_PUBLIC))
        add_networks(&policy->ranges.protected, network, "\"", &count, out);
    if (network && rule->kind == RULE_PUBLIC)
        add_networks(&policy->ranges.private, network, "\"", &count, out);
    buf_printf(out, "], \"protocols\": [%s], \"ports\": [",
               !rule->udp  ? "\"tcp\""
               : rule->tcp ? "\"tcp\", \"udp\""
                           : "\"udp\"");
    add_ports(rule, "\"", out);
    buf_add_string(out, rule->methods ? "], \"methods\": [" : "");
    for (struct span rest = span_of(rule->methods); rest.len; buf_add_string(out, rest.len ? ", " : ""))
        text_add_quoted(out, span_next(&rest, ' '));
    buf_add_string(out, rule->has_path ? "], \"path\": " : "]");
    if (rule->has_path)
        text_add_quoted(out, buf_span(&rule->path.strict));
    buf_printf(out, "%s%s%s%s, \"rule\": ", rule->role == ROLE_ALLOW_PRIVATE ? ", \"private\": true" : "",
               rule->role == ROLE_SECRET ? ", \"secret\": true" : "", rule->is_narrowed ? ", \"narrowed\": true" : "",
               rule->role == ROLE_PASSTHROUGH ? ", \"passthrough\": true" : "");
    text_add_quoted(out, span_of(rule->text));
    buf_add_char(out, '}');
}

static void add_json_rules(const struct policy *policy, bool denials, struct buf *out)
{
    struct network all_v4, all_v6;
    size_t count = 0;

    network_parse(SPAN("0.0.0.0/0"), &all_v4);
    network_parse(SPAN("::/0"), &all_v6);
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];

        if ((rule->role == ROLE_DENY) != denials)
            continue;
        buf_add_string(out, count++ ? ", " : "");
        if (rule->kind == RULE_PUBLIC) {
            add_json_rule(policy, rule, &all_v4, out);
            buf_add_string(out, ", ");
        }
        add_json_rule(policy, rule,
                      rule->kind == RULE_PUBLIC    ? &all_v6
                      : rule->kind == RULE_NETWORK ? &rule->network
                                                   : NULL,
                      out);
    }
}

void policy_show_json(const struct policy *policy, struct buf *out)
{
    size_t count = 0;

    buf_add_string(out, "{\"allow\": [");
    add_json_rules(policy, false, out);
    buf_add_string(out, "], \"deny\": [");
    add_json_rules(policy, true, out);
    buf_add_string(out, "], \"protected\": [");
    add_networks(&policy->ranges.protected, NULL, "\"", &count, out);
    buf_add_string(out, "]}\n");
}
