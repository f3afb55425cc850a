#include "policy/show.h"

#include "base/json_writer.h"
#include "base/text.h"

/* Lists the networks that lie inside `within`, or all if `within` is NULL. */
static void list_networks(const struct networks *networks, const struct network *within, struct strv *out)
{
    for (size_t i = 0; i < networks->count; i++)
        if (!within || network_contains(within, &networks->items[i]))
            strv_add(out, span_of(network_text(&networks->items[i]).text));
}

static void list_ports(const struct rule *rule, struct strv *out)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        if (rule->ports[i].last == rule->ports[i].first)
            strv_printf(out, "%u", rule->ports[i].first);
        else
            strv_printf(out, "%u-%u", rule->ports[i].first, rule->ports[i].last);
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
    AUTO_STRV struct strv ports = { 0 };
    AUTO_STRV struct strv carved = { 0 };

    buf_add_string(out, rule->role == ROLE_DENY ? "deny  " : "allow ");
    add_host(rule, out);
    buf_printf(out, ", %s ", !rule->udp ? "tcp" : rule->tcp ? "tcp and udp" : "udp");
    list_ports(rule, &ports);
    if (rule_has_every_port(rule))
        buf_add_string(out, "on every port");
    else
        strv_join(&ports, ", ", out);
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
        list_networks(&policy->ranges.protected, &rule->network, &carved);
    buf_add_string(out, carved.count ? ", except " : "");
    strv_join(&carved, ", ", out);
    buf_add_char(out, '\n');
    out->failed |= ports.failed || carved.failed;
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

/* `network` is NULL for a rule that names a host. */
static void add_json_rule(const struct policy *policy, const struct rule *rule, const struct network *network,
                          struct json_writer *json)
{
    AUTO_STRV struct strv carved = { 0 };
    AUTO_STRV struct strv ports = { 0 };
    AUTO_BUF struct buf host = { 0 };

    add_host(rule, &host);
    list_ports(rule, &ports);
    if (network && (rule->role != ROLE_DENY || rule->kind == RULE_PUBLIC))
        list_networks(&policy->ranges.protected, network, &carved);
    if (network && rule->kind == RULE_PUBLIC)
        list_networks(&policy->ranges.private, network, &carved);
    json->out->failed |= host.failed;

    json_begin_object(json, NULL);
    json_add_string(json, network ? "cidr" : "host", network ? network_text(network).text : buf_string(&host));
    json_add_strv(json, "except", &carved);
    json_begin_array(json, "protocols");
    if (rule->tcp || !rule->udp)
        json_add_string(json, NULL, "tcp");
    if (rule->udp)
        json_add_string(json, NULL, "udp");
    json_end(json);
    json_add_strv(json, "ports", &ports);
    if (rule->methods) {
        json_begin_array(json, "methods");
        for (struct span rest = span_of(rule->methods); rest.len;)
            json_add_span(json, NULL, span_next(&rest, ' '));
        json_end(json);
    }
    if (rule->has_path)
        json_add_span(json, "path", buf_span(&rule->path.strict));
    if (rule->role == ROLE_ALLOW_PRIVATE || rule->role == ROLE_SECRET)
        json_add_bool(json, rule->role == ROLE_SECRET ? "secret" : "private", true);
    if (rule->is_narrowed)
        json_add_bool(json, "narrowed", true);
    if (rule->role == ROLE_PASSTHROUGH)
        json_add_bool(json, "passthrough", true);
    json_add_string(json, "rule", rule->text);
    json_end(json);
}

static void add_json_rules(const struct policy *policy, bool denials, struct json_writer *json)
{
    struct network all_v4, all_v6;

    network_parse(SPAN("0.0.0.0/0"), &all_v4);
    network_parse(SPAN("::/0"), &all_v6);
    json_begin_array(json, denials ? "deny" : "allow");
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        if ((rule->role == ROLE_DENY) != denials)
            continue;
        if (rule->kind == RULE_PUBLIC) {
            add_json_rule(policy, rule, &all_v4, json);
            add_json_rule(policy, rule, &all_v6, json);
        } else {
            add_json_rule(policy, rule, rule->kind == RULE_NETWORK ? &rule->network : NULL, json);
        }
    }
    json_end(json);
}

void policy_show_json(const struct policy *policy, struct buf *out)
{
    AUTO_STRV struct strv protected = { 0 };
    struct json_writer json = { out };

    list_networks(&policy->ranges.protected, NULL, &protected);
    json_begin_object(&json, NULL);
    add_json_rules(policy, false, &json);
    add_json_rules(policy, true, &json);
    json_add_strv(&json, "protected", &protected);
    json_end(&json);
}
