/*
 * --on-foreign: refuses a credential of the guest's own at a secret's target, where it would take data to another
 * account. It also explains a server's refusal of something that the guest has computed from a placeholder.
 */
#include "base/encoding.h"
#include "credential/foreign/field_name.h"
#include "credential/foreign/field_value.h"
#include "credential/foreign/known.h"
#include "credential/foreign/replies.h"
#include "credential/foreign/setting.h"

#define SHOWN_NAME_MAX_BYTES 64
#define SOUGHT_NAME_MAX_BYTES 256

/* Only a request to a target has one. */
struct foreign_visit {
    struct buf reason;
    struct buf sent;     /* the request's target and values: what a reply repeats of these, the server did not issue */
    const char *derived; /* how the request was computed from a secret, if it was */

    /* The destination is kept, as a body's pieces come without it. */
    struct query query;
    struct name name;
    struct address address;
    const struct spec *spec;

    struct issued_search search;
    enum reply_syntax syntax;
    struct buf body;
};

static void free_visit(void *state)
{
    struct foreign_visit *visit = state;

    buf_free(&visit->reason);
    buf_free(&visit->sent);
    buf_free(&visit->body);
    free(visit);
}

static bool guards(const struct spec *spec)
{
    return spec->policy.has_had_secret;
}

static const struct spec_secret *find_secret_here(const struct hook_call *call, bool must_be_swapped)
{
    FOR_EACH (const struct spec_secret, secret, call->spec->secrets, call->spec->secret_count)
        if ((!must_be_swapped || secret_is_swapped(secret)) && foreign_is_at_target(call->spec, secret, call->query))
            return secret;
    return NULL;
}

/* Servers behind CGI cannot tell "_" from "-". */
static struct span fold_name(struct span name, char folded[SOUGHT_NAME_MAX_BYTES])
{
    name = span_head(name, SOUGHT_NAME_MAX_BYTES);
    for (size_t i = 0; i < name.len; i++)
        folded[i] = (char)(ascii_is_alnum(name.data[i]) ? ascii_lower(name.data[i]) : '-');
    return span_make(folded, name.len);
}

static bool is_named_place(const struct hook_call *call, struct span name)
{
    char sent[SOUGHT_NAME_MAX_BYTES], named[SOUGHT_NAME_MAX_BYTES];

    FOR_EACH (const struct spec_secret, secret, call->spec->secrets, call->spec->secret_count)
        for (size_t i = 0; i < secret->headers.count; i++)
            if (span_equal(fold_name(name, sent), fold_name(span_of(secret->headers.items[i]), named)) &&
                foreign_is_at_target(call->spec, secret, call->query))
                return true;
    return false;
}

/* Whether a header or a cookie of this name carries a secret to the target, now or in an earlier request. */
static bool is_carrier(const struct hook_call *call, enum foreign_memory what, struct span name, struct span value)
{
    char folded[SOUGHT_NAME_MAX_BYTES];

    if (what == MEMORY_OF_HEADER)
        name = fold_name(name, folded);
    for (size_t i = 0; i < call->bound->count; i++) {
        const struct spec_secret *secret = spec_find_secret(call->spec, span_of(call->bound->items[i]));

        if (secret && secret_is_swapped(secret) && span_contains(value, span_of(secret->placeholder)))
            foreign_remember(call->spec, call->query, what, name);
    }
    return foreign_recalls(call->spec, call->query, what, name);
}

static bool has_foreign_cookie(const struct hook_call *call, struct span cookies, bool all_count)
{
    FOR_EACH_PART (cookie, cookies, ';') {
        struct span value = cookie, name = span_trim(span_next(&value, '='));

        if ((all_count || is_carrier(call, MEMORY_OF_COOKIE, name, value)) &&
            foreign_is_in_value(call, span_unquote(span_trim(value))))
            return true;
    }
    return false;
}

static bool is_foreign(const struct hook_call *call, const struct http_field *field, enum field_role role)
{
    bool is_named = is_named_place(call, field->name);

    if (role == FIELD_COOKIES)
        return has_foreign_cookie(call, field->value, is_named);
    /* Only the stage of credential/aws can verify these, and it judges every one in a request that has a secret. */
    if (call->bound->count && span_is_nocase(field->name, "authorization") && foreign_is_aws_signature(field->value))
        return false;
    return (is_named || role == FIELD_NAMES_ACCOUNT ||
            (role == FIELD_MAY_CARRY && is_carrier(call, MEMORY_OF_HEADER, field->name, field->value))) &&
           foreign_is_in_value(call, field->value);
}

static const struct http_field *find_foreign(const struct hook_call *call)
{
    bool has_doubtful = false;

    /* A placeholder shows which header the service reads, and that holds for the headers before it too. */
    for (int pass = 0; pass < 1 + has_doubtful; pass++) {
        FOR_EACH (const struct http_field, field, call->head->fields, call->head->field_count) {
            enum field_role role = foreign_role_of_field(field->name);

            has_doubtful |= role == FIELD_MAY_CARRY || role == FIELD_COOKIES;
            if (!field->is_for_this_hop && is_foreign(call, field, role))
                return field;
        }
    }
    return NULL;
}

static const char *find_derivation(const struct http_head *head)
{
    struct span authorization = http_head_get(head, "authorization");

    if (foreign_is_aws_signature(authorization))
        return NULL;
    FOR_EACH (const struct http_field, field, head->fields, head->field_count) {
        struct span name = field->name;

        if (span_eat_ending(&name, "signature -sign hmac"))
            return "a signature";
    }
    if (span_contains_nocase(head->target, "&signature="))
        return "a signature";
    return foreign_derived_scheme(authorization);
}

static void explain_derivation(const char *derived, const struct spec_secret *secret, struct buf *out)
{
    buf_printf(out,
               "it uses %s, which is computed from a secret, and hushbox can swap only one that is sent as it is; if "
               "that is %s, hand it to the guest with --mount-secret %s in place of --secret",
               derived, secret->name, secret->name);
}

static enum hook_verdict refuse(struct hook_call *call, const struct http_field *field)
{
    struct foreign_visit *visit = call->state;
    const struct spec_secret *swapped = find_secret_here(call, true);
    const char *derived = foreign_is_aws_signature(field->value) ? NULL : foreign_derived_scheme(field->value);

    /* The name is a token of HTTP, so it is safe to show. */
    buf_printf(&visit->reason, "its %.*s header has a credential that hushbox did not give the guest; ",
               SPAN_ARG(span_head(field->name, SHOWN_NAME_MAX_BYTES)));
    if (derived && swapped) {
        explain_derivation(derived, swapped, &visit->reason);
        buf_add_string(&visit->reason, "; for another login, add --on-foreign pass");
    } else {
        buf_add_string(&visit->reason, "if it is yours, pass it with --secret or -e, or add --on-foreign pass");
    }
    return hook_refuse(call, 403, visit->reason.failed ? "it has a foreign credential" : buf_string(&visit->reason));
}

static void remember_issued(void *context, struct span value)
{
    const struct foreign_visit *visit = context;

    if (!span_contains(buf_span(&visit->sent), value))
        foreign_remember(visit->spec, &visit->query, MEMORY_OF_VALUE, value);
}

static struct foreign_visit *begin_visit(const struct hook_call *call)
{
    struct foreign_visit *visit = calloc(1, sizeof(*visit));

    if (!visit)
        return NULL;
    visit->derived = find_derivation(call->head);
    visit->spec = call->spec;
    visit->search = (struct issued_search){ .was_post = span_is(call->head->method, "POST"),
                                            .take = remember_issued,
                                            .context = visit };
    visit->query = (struct query){ .to_host = call->query->to_host, .port = call->query->port };
    if (call->query->name && span_copy(span_of(call->query->name), visit->name.text, sizeof(visit->name.text)))
        visit->query.name = visit->name.text;
    if (call->query->address) {
        visit->address = *call->query->address;
        visit->query.address = &visit->address;
    }
    buf_add(&visit->sent, call->head->target);
    if (span_has(call->head->target, '%'))
        percent_decode(&visit->sent, call->head->target);
    FOR_EACH (const struct http_field, field, call->head->fields, call->head->field_count)
        buf_add(&visit->sent, field->value);
    return visit;
}

static enum hook_verdict judge_request(struct hook_call *call)
{
    const struct http_field *foreign;
    struct foreign_visit *visit;

    if (!find_secret_here(call, false))
        return HOOK_PASS;
    if (!(call->state = visit = begin_visit(call)) || visit->sent.failed) {
        call->head->scratch.failed = true;
        return hook_refuse(call, 502, "the gateway is short of memory");
    }
    return foreign_is_blocked(call->spec) && (foreign = find_foreign(call)) ? refuse(call, foreign) : HOOK_PASS;
}

static void explain_refusal(struct hook_call *call, const char *derived)
{
    const struct spec_secret *secret = find_secret_here(call, true);
    AUTO_BUF struct buf text = { 0 };

    if (!secret)
        return;
    policy_describe_target(call->query, true, &text);
    buf_add_string(&text, " refused a request: ");
    explain_derivation(derived, secret, &text);
    call->gateway->notice(call, buf_string(&text));
}

/* Replies are read under --on-foreign pass too, as an update may change that. */
static enum hook_verdict read_reply(struct hook_call *call)
{
    struct foreign_visit *visit = call->state;
    unsigned status = call->head->status;

    if (!visit)
        return HOOK_PASS;
    if (visit->derived && (status == 400 || status == 401 || status == 403))
        explain_refusal(call, visit->derived);
    /* Anyone on the way could have written a reply in plain HTTP. */
    if (call->is_tls) {
        visit->search.had_secret = call->used->count;
        replies_search_head(&visit->search, call->head);
        visit->syntax = call->has_body ? replies_syntax_of_body(&visit->search, call->head) : REPLY_UNREAD;
    }
    if (visit->syntax == REPLY_UNREAD)
        buf_free(&visit->sent);
    else
        call->gateway->filter_body(call, false);
    return HOOK_PASS;
}

/* The body goes on as it comes. Its copy is read at its end, which is before the guest can send another request. */
static enum hook_verdict read_body(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out)
{
    struct foreign_visit *visit = call->state;

    (void)of_response;
    buf_add(out, in);
    if (buf_len(&visit->body) + in.len > replies_max_bytes(visit->syntax))
        visit->syntax = REPLY_UNREAD;
    if (visit->syntax != REPLY_UNREAD)
        buf_add(&visit->body, in);
    if (is_last && !visit->body.failed)
        replies_search_body(&visit->search, visit->syntax, buf_span(&visit->body));
    if (is_last || visit->syntax == REPLY_UNREAD)
        buf_free(&visit->body);
    return HOOK_PASS;
}

const struct credential_hooks foreign_hooks = {
    .guards = guards, .request = judge_request, .reply = read_reply, .pass_body = read_body, .free_state = free_visit
};
