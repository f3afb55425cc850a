/* The calls that say what would happen, and start no sandbox: `policy check`, `policy show`, --dry-run and `doctor`. */
#include "base/json_writer.h"
#include "lib/launch.h"
#include "lib/stored_spec.h"
#include "policy/show.h"
#include "spec/own_addresses.h"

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

int hushbox_policy_check(struct hushbox_spec *spec, const char *target, const char *resolves_to, unsigned flags,
                         bool *allowed, char **text, struct hushbox_error *error)
{
    AUTO(question_free) struct question question = { 0 };
    AUTO_BUF struct buf why = { 0 };
    AUTO_BUF struct buf out = { 0 };
    int r;

    if ((r = handle_compile(spec, inner(error))) < 0 ||
        (r = handle_review_targets(NULL, &spec->spec.policy, inner(error))) < 0 ||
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

    if (r < 0 || (r = handle_review_targets(NULL, &spec->spec.policy, inner(error))) < 0)
        return r;
    (flags & HUSHBOX_JSON ? policy_show_json : policy_show_text)(&spec->spec.policy, &out);
    return lib_give_text(&out, text, inner(error));
}

static int ask_new_keeper(const struct hushbox_spec *handle, struct message *request, struct message *answer,
                          struct error *error)
{
    AUTO_HELPER struct helper keeper = HELPER_INIT(KEEPER_HELPER);

    return launch_ask(&keeper, handle, request, answer, error);
}

int hushbox_spec_describe(struct hushbox_spec *spec, char **text, struct hushbox_error *error)
{
    AUTO_MESSAGE struct message request = { .type = CONTROL_DESCRIBE };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = handle_resolve(spec, 0, inner(error));

    if (r < 0)
        return r;
    spec->spec.storage.has_root = spec_has_base(&spec->spec);
    spec->spec.storage.is_named = spec_get(&spec->spec, OPTION_NAME) || spec_is_on(&spec->spec, OPTION_DETACH);
    if (spec->spec.storage.is_named && (r = stored_check(spec, inner(error))) < 0)
        return r;
    spec_put(&request.body, &spec->spec, FOR_KEEPER);
    r = ask_new_keeper(spec, &request, &answer, inner(error));
    return r < 0 ? r : lib_give_text(&answer.body, text, inner(error));
}

/* `json` is NULL for a line of text. Returns false if the check makes hushbox unusable. */
static bool render_check(const struct control_check *check, struct json_writer *json, struct buf *out)
{
    if (json) {
        json_begin_object(json, NULL);
        json_add_span(json, "part", check->part);
        json_add_span(json, "name", check->name);
        json_add_bool(json, "ok", check->works);
        json_add_bool(json, "essential", check->is_essential);
        json_add_span(json, "detail", check->detail);
        json_end(json);
    } else {
        buf_printf(out, "%-5s %-10.*s %-9.*s %.*s\n",
                   check->works          ? "ok"
                   : check->is_essential ? "FAIL"
                                         : "no",
                   SPAN_ARG(check->part), SPAN_ARG(check->name), SPAN_ARG(check->detail));
    }
    return check->works || !check->is_essential;
}

int hushbox_doctor(unsigned flags, bool *usable, char **text, struct hushbox_error *error)
{
    AUTO_MESSAGE struct message request = { .type = CONTROL_DOCTOR };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    AUTO_STRV struct strv variables = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct json_writer *json = flags & HUSHBOX_JSON ? &(struct json_writer){ &out } : NULL;
    struct control_check check;
    int r;

    /* The rule makes the gateway prepare to terminate TLS. Nothing is sent. */
    if ((r = hushbox_spec_new(&spec, error)) < 0 ||
        (r = hushbox_spec_set(spec, "allow", "GET doctor.invalid", error)) < 0 ||
        (r = handle_compile(spec, inner(error))) < 0)
        return r;
    for (char **entry = environ; entry && *entry; entry++)
        strv_add(&variables, span_of(*entry));
    control_doctor_put(&request.body, &spec->spec, &variables);
    if ((r = ask_new_keeper(spec, &request, &answer, inner(error))) < 0)
        return r;
    *usable = true;
    if (json) {
        json_begin_object(json, NULL);
        json_begin_array(json, "checks");
    }
    for (struct span checks = buf_span(&answer.body); control_check_get(&checks, &check) == 0;)
        *usable &= render_check(&check, json, &out);
    if (json) {
        json_end(json);
        json_add_bool(json, "usable", *usable);
        json_end(json);
    }
    return lib_give_text(&out, text, inner(error));
}
