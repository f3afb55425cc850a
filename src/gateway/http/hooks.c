#include "gateway/http/hooks.h"

#include "gateway/http/exchange.h"
#include "gateway/report.h"

static struct exchange *exchange_of(struct hook_call *call)
{
    return ((struct bound_hook *)call)->exchange;
}

static struct gateway *gateway_of(const struct exchange *exchange)
{
    return exchange->session->connection->gateway;
}

static void resume(struct hook_call *call)
{
    struct hooks *hooks = &exchange_of(call)->hooks;

    if (!hooks->due || call != &hooks->due->call || hooks->state == HOOKS_TIMED_OUT)
        return;
    if (hooks->state == HOOKS_WAITING)
        event_active(hooks->timer, EV_TIMEOUT, 0);
    hooks->state = HOOKS_RESUMED;
}

/* False if the body would grow past its limit. */
static bool swap_in_held(struct buf *body, struct span from, struct span to)
{
    size_t len = buf_len(body);

    for (struct span rest = buf_span(body); len <= LIMIT_HELD_BODY_BYTES && span_cut(&rest, from, NULL);)
        len += to.len - from.len;
    if (len <= LIMIT_HELD_BODY_BYTES)
        buf_replace(body, from, to);
    return len <= LIMIT_HELD_BODY_BYTES;
}

static void swap_in_stream(struct hook_call *call, struct span from, struct span to, bool in_json)
{
    struct exchange *exchange = exchange_of(call);
    struct replacer **replacer = in_json ? &exchange->json_swap : &exchange->body_swap;

    if (exchange->hooks.forbids_swaps)
        return;
    if (call->has_body && call->body) {
        exchange->hooks.has_overgrown_body |= !swap_in_held(call->body, from, to);
        return;
    }
    if ((!*replacer && !(*replacer = replacer_new())) || replacer_add(*replacer, from, to) < 0) {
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

static void filter_body(struct hook_call *call, bool changes_length)
{
    struct exchange *exchange = exchange_of(call);
    bool of_response = exchange->is_judged;

    if (!call->has_body)
        return;
    ((struct bound_hook *)call)->filters[of_response] = exchange->hooks.filters[of_response] = true;
    if (!of_response) {
        exchange->session->connection->outlasts_request = true;
    } else if (changes_length) {
        exchange->download_changes_length = true;
        http_head_remove(call->head, "content-length");
    }
}

static void scrub_from_reply(struct hook_call *call, struct span from, struct span to)
{
    struct exchange *exchange = exchange_of(call);

    /* It is not locked: that would cost each request a mapping, and let a guest use up what the secrets need. */
    if (!exchange->own_scrubber) {
        buf_add(&exchange->own_hidden, from);
        replacer_spell(from, to, &exchange->own_open);
    }
    if (exchange->own_scrubber || exchange->own_hidden.failed || exchange->own_open.failed ||
        !(exchange->own_scrubber = replacer_new()) ||
        replacer_lend(exchange->own_scrubber, buf_span(&exchange->own_hidden), buf_span(&exchange->own_open)) < 0)
        call->head->scratch.failed = true;
    else
        replacer_chain(exchange->own_scrubber, gateway_of(exchange)->scrubber);
}

static void note_use(struct hook_call *call, const char *names)
{
    struct strv *used = &exchange_of(call)->hooks.used;

    FOR_EACH_PART (name, span_of(names), ' ')
        call->head->scratch.failed |= !strv_has_span(used, name) && strv_add(used, name) < 0;
}

static void forbid_swaps_in_body(struct hook_call *call)
{
    exchange_of(call)->hooks.forbids_swaps = true;
}

static bool audit(struct hook_call *call, const char *event, const char *refusal, const struct hook_fact *facts,
                  size_t count)
{
    struct exchange *exchange = exchange_of(call);
    struct query query = destination_query(&exchange->destination);
    struct record record = { event, &query, exchange->session->connection->decision, refusal };

    return report_facts(gateway_of(exchange), &record, facts, count);
}

static int begin_decoding(struct hook_call *call)
{
    struct decoder **decoder = &((struct bound_hook *)call)->decoder;
    struct span name = http_head_get(call->head, "content-encoding");

    if (http_head_count(call->head, "content-encoding") > 1 || !span_among_nocase(name, DECODER_NAMES))
        return -ENOTSUP;
    decoder_free(*decoder);
    return (*decoder = decoder_new(name)) ? 0 : -ENOMEM;
}

static int decode(struct hook_call *call, struct span *in, struct buf *out)
{
    return decoder_run(((struct bound_hook *)call)->decoder, in, out);
}

static void notice(struct hook_call *call, const char *text)
{
    report_notice(gateway_of(exchange_of(call)), "%s", text);
}

/* Returns where the next hook goes. */
static struct bound_hook **bind_hook(struct exchange *exchange, const struct credential_hooks *stage, const char *name,
                                     struct bound_hook **end, struct http_head *head)
{
    static const struct hook_services services = { .resume = resume,
                                                   .swap_in_stream = swap_in_stream,
                                                   .filter_body = filter_body,
                                                   .forbid_swaps_in_body = forbid_swaps_in_body,
                                                   .audit = audit,
                                                   .scrub_from_reply = scrub_from_reply,
                                                   .note_use = note_use,
                                                   .begin_decoding = begin_decoding,
                                                   .decode = decode,
                                                   .notice = notice };
    struct bound_hook *bound = *end = malloc(sizeof(*bound));

    if (!bound) {
        head->scratch.failed = true;
        return end;
    }
    *bound = (struct bound_hook){
        .call = { .spec = &gateway_of(exchange)->spec,
                  .bound = &exchange->hooks.bound,
                  .used = &exchange->hooks.used,
                  .is_tls = exchange->session->server.ssl,
                  .loop = gateway_of(exchange)->base,
                  .gateway = &services },
        .exchange = exchange,
        .stage = stage,
        .name = name,
    };
    return &bound->next;
}

/* An update may have replaced the spec. NULL for a guard, and for a secret that is gone or of another kind now. */
static const struct spec_secret *find_secret(const struct bound_hook *bound)
{
    const struct spec_secret *secret = bound->name ? spec_find_secret(bound->call.spec, span_of(bound->name)) : NULL;

    return secret && secret->value && bound->stage->serves(secret) ? secret : NULL;
}

static void enter_hook(struct bound_hook *bound, bool of_response, struct http_head *head, struct query *query)
{
    struct exchange *exchange = bound->exchange;

    *query = destination_query(&exchange->destination);
    query->method = exchange->method;
    query->path = of_response ? NULL : &exchange->path;
    bound->call.secret = find_secret(bound);
    bound->call.query = query;
    bound->call.head = head;
    bound->call.has_body = exchange->has_body[of_response];
    bound->call.opens_websocket = exchange->wants_websocket;
}

static void leave_hook(struct hook_call *call)
{
    call->secret = NULL;
    call->query = NULL;
    call->head = NULL;
    call->body = NULL;
}

bool hooks_begin(struct exchange *exchange, struct http_head *head)
{
    const struct spec *spec = &gateway_of(exchange)->spec;
    struct hooks *hooks = &exchange->hooks;
    struct bound_hook **end = &hooks->first;
    const struct credential_hooks *stage;
    struct query query;
    bool signs = false;

    head->scratch.failed |= hooks->bound.failed;
    for (size_t s = 0; (stage = credential_hooks_at(s)); s++) {
        if (stage->guards && stage->guards(spec))
            end = bind_hook(exchange, stage, NULL, end, head);
        for (size_t i = 0; i < hooks->bound.count && stage->serves; i++)
            if (stage->serves(spec_find_secret(spec, span_of(hooks->bound.items[i]))))
                end = bind_hook(exchange, stage, hooks->bound.items[i], end, head);
    }
    hooks->due = hooks->first;
    for (struct bound_hook *bound = hooks->first; bound; bound = bound->next) {
        if (!bound->stage->inspect)
            continue;
        enter_hook(bound, false, head, &query);
        bound->stage->inspect(&bound->call);
        leave_hook(&bound->call);
        signs |= bound->call.signs;
        hooks->keeps_dots |= bound->call.keeps_dots;
    }
    return signs;
}

bool hooks_lost_secret(const struct exchange *exchange)
{
    for (const struct bound_hook *bound = exchange->hooks.first; bound; bound = bound->next)
        if (bound->name && !find_secret(bound))
            return true;
    return false;
}

static enum hook_verdict refuse(struct hooks *hooks, unsigned status, const char *reason)
{
    hooks->status = status;
    hooks->reason = reason;
    return HOOK_REFUSE;
}

/* Takes a hook's refusal or answer over. */
static enum hook_verdict take_answer(struct hooks *hooks, struct hook_call *call, enum hook_verdict verdict)
{
    if (call->answer.fields.failed || call->answer.body.failed)
        return refuse(hooks, 502, REASON_NO_MEMORY);
    hooks->status = call->status;
    hooks->reason = call->reason;
    hooks->answer = verdict == HOOK_ANSWER || call->answer.fields.count ? &call->answer : NULL;
    return verdict;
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
    if (hooks->state == HOOKS_RESUMED)
        event_active(hooks->timer, EV_TIMEOUT, 0);
    else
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
    /* Later hooks may swap placeholders in the held body, so it is searched for those after the last. */
    if (!of_response)
        exchange->placeholder_search.replacer = NULL;
    held_read_body(held, LIMIT_HELD_BODY_BYTES);
    return HOOK_NEEDS_BODY;
}

static enum hook_verdict call_hook(struct bound_hook *bound, bool of_response, struct http_head *head)
{
    enum hook_verdict (*hook)(struct hook_call *) = of_response ? bound->stage->reply : bound->stage->request;
    struct exchange *exchange = bound->exchange;
    struct held_message *held = exchange->held[of_response];
    bool is_whole = held && held->stage == HELD_WHOLE;
    struct hook_call *call = &bound->call;
    AUTO_BUF struct buf no_body = { 0 };
    struct query query;

    if (!hook)
        return HOOK_PASS;
    /* A reply may have something that only this hook would have kept from the guest. */
    if (bound->name && !find_secret(bound))
        return hook_refuse(call, 502, REASON_REVOKED);
    enter_hook(bound, of_response, head, &query);
    call->body = is_whole ? &held->body : call->has_body ? NULL : &no_body;

    enum hook_verdict verdict = hook(call);
    if ((verdict == HOOK_NEEDS_BODY && call->body) || (verdict == HOOK_ANSWER && of_response))
        verdict = hook_refuse(call, 502, "a credential gave a verdict out of turn, which is a fault in hushbox");
    if (exchange->hooks.has_overgrown_body)
        verdict = hook_refuse(call, 413, REASON_HELD_TOO_LARGE);
    if (is_whole)
        held_correct_length(held);
    if (verdict != HOOK_WAIT)
        exchange->hooks.state = HOOKS_RUNNING;
    if (call->used_secret && bound->name)
        head->scratch.failed |= strv_add_once(&exchange->hooks.used, bound->name) < 0;
    leave_hook(call);
    return verdict;
}

enum hook_verdict hooks_run(struct exchange *exchange, bool of_response, struct http_head *head)
{
    struct hooks *hooks = &exchange->hooks;

    if (hooks->state == HOOKS_TIMED_OUT)
        return refuse(hooks, 504, "a credential that it needs was not ready in time");
    for (; hooks->due; hooks->due = hooks->due->next) {
        enum hook_verdict verdict = call_hook(hooks->due, of_response, head);

        switch (verdict) {
        case HOOK_PASS:
            break;
        case HOOK_REFUSE:
        case HOOK_ANSWER:
            return take_answer(hooks, &hooks->due->call, verdict);
        case HOOK_NEEDS_BODY:
            return begin_reading(exchange, of_response, head);
        case HOOK_WAIT:
            return begin_wait(exchange, of_response, head);
        }
    }
    return HOOK_PASS;
}

static struct bound_hook *find_filter(struct bound_hook *bound, bool of_response)
{
    while (bound && !bound->filters[of_response])
        bound = bound->next;
    return bound;
}

int hooks_pass_body(struct exchange *exchange, bool of_response, struct span in, bool is_last, struct buf *out)
{
    AUTO_BUF struct buf earlier = { 0 };

    for (struct bound_hook *bound = find_filter(exchange->hooks.first, of_response), *next; bound; bound = next) {
        struct buf piece = { 0 };
        struct buf *to = (next = find_filter(bound->next, of_response)) ? &piece : out;
        enum hook_verdict verdict = bound->stage->pass_body(&bound->call, of_response, in, is_last, to);

        buf_free(&earlier);
        earlier = piece;
        if (verdict != HOOK_PASS) {
            take_answer(&exchange->hooks, &bound->call, HOOK_REFUSE);
            return -EPERM;
        }
        if (to->failed)
            return -ENOMEM;
        in = buf_span(&earlier);
    }
    return 0;
}

void hooks_end_upload(struct hooks *hooks)
{
    hooks->filters[false] = false;
    for (struct bound_hook *bound = hooks->first; bound; bound = bound->next)
        bound->filters[false] = false;
}

void hooks_free(struct hooks *hooks)
{
    hooks->due = NULL;
    while (hooks->first) {
        struct bound_hook *bound = hooks->first;

        hooks->first = bound->next;
        if (bound->call.state && bound->stage->free_state)
            bound->stage->free_state(bound->call.state);
        decoder_free(bound->decoder);
        strv_free(&bound->call.answer.fields);
        buf_free(&bound->call.answer.body);
        free(bound);
    }
    event_drop(&hooks->timer);
    strv_free(&hooks->bound);
    strv_free(&hooks->used);
    *hooks = (struct hooks){ 0 };
}
