#include "gateway/http/hooks.h"

#include "gateway/http/exchange.h"
#include "gateway/report.h"

static struct exchange *exchange_of(struct hook_call *call)
{
    return ((struct bound_secret *)call)->exchange;
}

static struct gateway *gateway_of(const struct exchange *exchange)
{
    return exchange->session->connection->gateway;
}

static void resume(struct hook_call *call)
{
    struct hooks *hooks = &exchange_of(call)->hooks;

    if (hooks->state != HOOKS_WAITING || call != &hooks->due->call)
        return;
    hooks->state = HOOKS_RESUMED;
    event_active(hooks->timer, EV_TIMEOUT, 0);
}

static void swap_in_stream(struct hook_call *call, struct span from, struct span to, bool in_json)
{
    struct exchange *exchange = exchange_of(call);
    struct replacer **replacer = in_json ? &exchange->json_swap : &exchange->body_swap;

    if ((call->has_body && call->body) || (!*replacer && !(*replacer = replacer_new())) ||
        replacer_add(*replacer, from, to) < 0) {
        call->head->scratch.failed = true;
        return;
    }
    exchange->session->connection->outlasts_request = true;
    if (in_json || exchange->wants_websocket)
        return;
    exchange->upload.stream.replacer = *replacer;
    exchange->upload_changes_length = !replacer_keeps_length(*replacer);
    if (exchange->upload_changes_length) {
        exchange->upload_was_sized |= http_head_count(call->head, "content-length") != 0;
        http_head_remove(call->head, "content-length");
    }
}

static void notice(struct hook_call *call, const char *text)
{
    report_notice(gateway_of(exchange_of(call)), "%s", text);
}

bool hooks_bind(struct exchange *exchange, const struct spec_secret *secret, const struct credential_hooks *functions)
{
    static const struct hook_services services = { resume, swap_in_stream, notice };
    struct hooks *hooks = &exchange->hooks;
    struct bound_secret **end = &hooks->first;
    size_t name_size = strlen(secret->name) + 1;
    struct bound_secret *bound = malloc(sizeof(*bound) + name_size);

    if (!bound)
        return false;
    *bound = (struct bound_secret){
        .call = { .secret = secret, .loop = gateway_of(exchange)->base, .gateway = &services },
        .exchange = exchange,
        .hooks = functions,
    };
    memcpy(bound->name, secret->name, name_size);
    while (*end)
        end = &(*end)->next;
    *end = bound;
    hooks->due = hooks->first;
    return true;
}

bool hooks_find_secret(struct bound_secret *bound)
{
    const struct spec_secret *secret = spec_find_secret(&gateway_of(bound->exchange)->spec, span_of(bound->name));

    bound->call.secret = secret;
    return secret && secret->value && credential_hooks_of(secret) == bound->hooks;
}

static enum hook_verdict refuse(struct hooks *hooks, unsigned status, const char *reason)
{
    hooks->status = status;
    hooks->reason = reason;
    return HOOK_REFUSE;
}

static void on_wait_over(evutil_socket_t fd, short what, void *context)
{
    struct exchange *exchange = context;

    (void)fd, (void)what;
    event_del(exchange->hooks.timer);
    exchange->hooks.state = exchange->hooks.state == HOOKS_RESUMED ? HOOKS_RUNNING : HOOKS_TIMED_OUT;
    session_resume(exchange->session, exchange, exchange->is_judged);
}

static enum hook_verdict begin_wait(struct exchange *exchange, bool of_response, const struct http_head *head)
{
    struct hooks *hooks = &exchange->hooks;

    if (!hooks->timer)
        hooks->timer = evtimer_new(gateway_of(exchange)->base, on_wait_over, exchange);
    if (!hooks->timer || !exchange_hold(exchange, of_response, head))
        return refuse(hooks, 502, REASON_NO_MEMORY);
    event_add_ms(hooks->timer, LIMIT_HOOK_WAIT_MS);
    /* A wait without its time limit might never end. */
    if (!evtimer_pending(hooks->timer, NULL))
        return refuse(hooks, 502, REASON_NO_MEMORY);
    hooks->state = HOOKS_WAITING;
    return HOOK_WAIT;
}

static enum hook_verdict begin_reading(struct exchange *exchange, bool of_response, const struct http_head *head)
{
    uint64_t len;

    if (span_to_number(http_head_get(head, "content-length"), UINT64_MAX, &len) && len > LIMIT_HELD_BODY_BYTES)
        return refuse(&exchange->hooks, of_response ? 502 : 413, REASON_HELD_TOO_LARGE);

    struct held_message *held = exchange_hold(exchange, of_response, head);
    if (!held)
        return refuse(&exchange->hooks, 502, REASON_NO_MEMORY);
    held->is_for_hook = true;
    held_read_body(held, LIMIT_HELD_BODY_BYTES);
    return HOOK_NEEDS_BODY;
}

static enum hook_verdict call_hook(struct bound_secret *bound, bool of_response, struct http_head *head)
{
    enum hook_verdict (*hook)(struct hook_call *) = of_response ? bound->hooks->reply : bound->hooks->request;
    struct exchange *exchange = bound->exchange;
    struct held_message *held = exchange->held[of_response];
    bool is_whole = held && held->stage == HELD_WHOLE;
    struct hook_call *call = &bound->call;
    AUTO_BUF struct buf no_body = { 0 };

    if (!hook)
        return HOOK_PASS;
    /* The reply may have something that only this hook would have kept from the guest. */
    if (of_response && !hooks_find_secret(bound))
        return hook_refuse(call, 502, REASON_REVOKED);
    call->head = head;
    call->has_body = exchange->has_body[of_response];
    call->body = is_whole ? &held->body : call->has_body ? NULL : &no_body;
    call->opens_websocket = exchange->wants_websocket;

    enum hook_verdict verdict = hook(call);
    if (verdict == HOOK_NEEDS_BODY && call->body)
        verdict = hook_refuse(call, 502, "a credential asked for a body that it had, which is a fault in hushbox");
    if (is_whole)
        held_correct_length(held);
    call->head = NULL;
    call->body = NULL;
    return verdict;
}

enum hook_verdict hooks_run(struct exchange *exchange, bool of_response, struct http_head *head)
{
    struct hooks *hooks = &exchange->hooks;

    if (hooks->state == HOOKS_TIMED_OUT)
        return refuse(hooks, 504, "a credential that it needs was not ready in time");
    for (; hooks->due; hooks->due = hooks->due->next) {
        switch (call_hook(hooks->due, of_response, head)) {
        case HOOK_PASS:
            break;
        case HOOK_REFUSE:
            return refuse(hooks, hooks->due->call.status, hooks->due->call.reason);
        case HOOK_NEEDS_BODY:
            return begin_reading(exchange, of_response, head);
        case HOOK_WAIT:
            return begin_wait(exchange, of_response, head);
        }
    }
    return HOOK_PASS;
}

void hooks_free(struct hooks *hooks)
{
    hooks->state = HOOKS_RUNNING;
    while (hooks->first) {
        struct bound_secret *bound = hooks->first;

        hooks->first = bound->next;
        if (bound->call.state && bound->hooks->free_state)
            bound->hooks->free_state(bound->call.state);
        free(bound);
    }
    event_drop(&hooks->timer);
    *hooks = (struct hooks){ 0 };
}
