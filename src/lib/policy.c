/* `policy check` and `policy show`, and what is said of the rules before they are used. */
#include "lib/policy.h"

#include "base/json_writer.h"
#include "policy/show.h"
#include "spec/own_addresses.h"
#include "spec/public_suffix.h"

struct question {
    struct rule target;
    struct address address;
    struct query query;
};

static void question_free(struct question *question)
{
    rule_free(&question->target);
}

static int read_question(const char *text, const char *resolves_to, struct question *out, struct error *error)
{
    struct rule *target = &out->target;
    struct query *query = &out->query;
    int r = rule_parse(span_of(text), ROLE_QUESTION, target, error);

    if (r < 0)
        return r;
    if (target->kind == RULE_WILDCARD || target->kind == RULE_PUBLIC ||
        target->ports[0].first != target->ports[0].last ||
        (target->kind == RULE_NETWORK && target->network.bits != 128) ||
        (target->methods && strchr(target->methods, ' ')))
        return error_refuse(error, "'%s' is more than one destination; write HOST:PORT", target->text);
    if (resolves_to && (target->kind != RULE_NAME || !address_parse(span_of(resolves_to), &out->address)))
        return error_refuse(error, "--resolves-to takes the address of a name, such as 203.0.113.7");

    *query = (struct query){ .to_host = target->kind == RULE_HOST, .udp = target->udp, .port = target->ports[0].first };
    query->name = target->kind == RULE_NAME ? target->name.text : NULL;
    query->address = target->kind == RULE_NETWORK ? &target->network.base : resolves_to ? &out->address : NULL;
    if (!rule_is_http(target))
        return 0;
    query->method = target->methods ? target->methods : "GET";
    query->path = &target->path;
    return target->has_path || url_path_parse(SPAN("/"), &target->path) == 0 ? 0 : error_memory(error);
}

int lib_review_targets(const struct hushbox_spec *told, const struct policy *policy, struct error *error)
{
    AUTO_BUF struct buf line = { 0 };
    int r = public_suffix_check_targets(policy, error);

    policy_describe_narrowing(policy, &line);
    if (r == 0 && buf_len(&line))
        handle_notify(told, HUSHBOX_EVENT_NOTICE, "%s", buf_string(&line));
    return r;
}

int hushbox_policy_check(struct hushbox_spec *spec, const char *target, const char *resolves_to, unsigned flags,
                         bool *allowed, char **text, struct hushbox_error *error)
{
    AUTO(question_free) struct question question = { 0 };
    AUTO_BUF struct buf why = { 0 };
    AUTO_BUF struct buf out = { 0 };
    int r;

    if ((r = handle_compile(spec, inner(error))) < 0 ||
        (r = lib_review_targets(NULL, &spec->spec.policy, inner(error))) < 0 ||
        (r = read_question(target, resolves_to, &question, inner(error))) < 0)
        return r;
    if ((r = own_addresses_refresh(&spec->spec.policy.ranges)) < 0)
        return error_set(inner(error), r, "list this host's addresses");

    struct decision decision = policy_decide(&spec->spec.policy, &question.query);
    *allowed = decision_allows(decision);
    policy_explain(&question.query, decision, &why);
    if (*allowed && question.query.name && !question.query.address && decision.rule->role != ROLE_ALLOW_PRIVATE)
        buf_add_string(&why, ", if the name resolves to a public address");
    if (flags & HUSHBOX_JSON) {
        struct json_writer json = { &out };

        json_begin_object(&json, NULL);
        json_add_string(&json, "decision", *allowed ? "allow" : "deny");
        json_add_span(&json, "reason", buf_span(&why));
        json_end(&json);
    } else {
        buf_printf(&out, "%s\n%s\n", *allowed ? "allow" : "deny", buf_string(&why));
    }
    return lib_give_text(&out, text, inner(error));
}

int hushbox_policy_show(struct hushbox_spec *spec, unsigned flags, char **text, struct hushbox_error *error)
{
    AUTO_BUF struct buf out = { 0 };
    int r = handle_compile(spec, inner(error));

    if (r < 0 || (r = lib_review_targets(NULL, &spec->spec.policy, inner(error))) < 0)
        return r;
    (flags & HUSHBOX_JSON ? policy_show_json : policy_show_text)(&spec->spec.policy, &out);
    return lib_give_text(&out, text, inner(error));
}
