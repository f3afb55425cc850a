#include "gateway/http/request.h"

#include "credential/mention.h"
#include "gateway/http/signature.h"
#include "gateway/login/refresh.h"
#include "gateway/report.h"
#include "gateway/update.h"

#define REASON_DOTS "its path has '.' or '..' in it, and the rules for paths must allow it however a server reads those"

/* A request while it is being judged. It points into the spec, so it is made afresh after a hook has waited. */
struct trial {
    struct exchange *exchange;
    struct gateway *gateway;
    struct http_head *head;
    struct query query;
    struct record record;
    struct strv misused;
};

static uint64_t scrubbed_urls[LIMIT_SCRUBBED_URLS];
static size_t scrubbed_count;

static void trial_free(struct trial *trial)
{
    /* A stream may last long, and only another trial would need the path. */
    if (trial->exchange && !exchange_is_held(trial->exchange, false))
        url_path_free(&trial->exchange->path);
    strv_free(&trial->misused);
}

static bool is_tls(const struct exchange *exchange)
{
    return exchange->session->server.ssl;
}

/* Whether a request is for the server whose certificate was verified. */
static bool names_destination(const struct authority *authority, const struct destination *destination)
{
    if (authority->port && authority->port != destination->at.port)
        return false;
    if (destination->to_host)
        return span_among(
            span_of(authority->name.text[0] ? authority->name.text : address_text(&authority->address).text),
            "localhost 127.0.0.1 ::1 " NAME_OF_HOST);
    if (destination->name.text[0] || authority->name.text[0])
        return name_equal(&authority->name, &destination->name);
    return address_equal(&authority->address, &destination->at.address);
}

/* An authority without a port has `usual_port`, the scheme's default. */
static bool is_same_authority(struct span a_text, struct span b_text, uint16_t usual_port)
{
    struct authority a, b;

    return authority_parse(a_text, &a) && authority_parse(b_text, &b) && name_equal(&a.name, &b.name) &&
           address_equal(&a.address, &b.address) && (a.port ? a.port : usual_port) == (b.port ? b.port : usual_port);
}

/* If a rule allows the address itself, Host may name any site that is not denied. Such a site gets no secret. */
static bool may_name_another_site(struct exchange *exchange, const struct authority *authority)
{
    struct destination claimed = exchange->destination;

    if (decision_needs_http(exchange->session->connection->decision) || claimed.is_synthetic ||
        !authority->name.text[0])
        return false;
    claimed.name = authority->name;
    claimed.name_is_claimed = true;

    struct decision decision = destination_decide(exchange->session->connection->gateway, &claimed);
    if (!decision_allows(decision) && decision.cause != CAUSE_DENY_RULE)
        return false;
    exchange->destination = claimed;
    return true;
}

static enum hook_verdict check_identity(struct exchange *exchange, struct http_head *head)
{
    struct connection *connection = exchange->session->connection;
    size_t host_count = http_head_count(head, "host");
    struct span host = http_head_get(head, "host");
    struct authority authority = { 0 };

    exchange->destination = connection->destination;
    if (host_count > 1 ||
        (host_count && head->authority.len && !is_same_authority(host, head->authority, is_tls(exchange) ? 443 : 80)))
        return exchange_refuse_request(exchange, 400, "a request names two hosts");
    if (host_count)
        head->authority = host;
    /* Without a Host the request would get the server's default site, which need not be the verified or allowed one. */
    if (head->is_http10 && is_tls(exchange) && !host_count && !head->authority.len) {
        AUTO_BUF struct buf verified = { 0 };
        const struct destination *destination = &exchange->destination;

        buf_add_string(&verified, destination->name.text[0] ? destination->name.text
                                                            : address_host_text(&destination->at.address).text);
        head->authority = http_head_keep(head, &verified);
    }
    if ((head->authority.len || !head->is_http10 || is_tls(exchange)) && !authority_parse(head->authority, &authority))
        return exchange_refuse_request(exchange, 400, "a request has no valid Host");
    if (!is_tls(exchange))
        destination_claim(connection->gateway, &exchange->destination, &authority.name);
    else if (!names_destination(&authority, &exchange->destination) && !may_name_another_site(exchange, &authority))
        return exchange_refuse_request(exchange, 421, "a request's Host is not the server that the connection is to");
    return HOOK_PASS;
}

static bool is_plain_target(const struct http_head *head)
{
    for (size_t i = 0; i < head->target.len; i++)
        if ((uint8_t)head->target.data[i] <= ' ' || head->target.data[i] == '#')
            return false;
    return span_starts(head->target, "/") || (span_is(head->target, "*") && span_is(head->method, "OPTIONS"));
}

static bool is_scoping(const struct rule *target)
{
    return rule_is_http(target) || target->is_narrowed;
}

/* Whether the secret's targets cover the request. Sets `is_scoped` if only a rule for methods or paths does. */
static bool is_bound(struct trial *trial, const struct spec_secret *secret)
{
    const struct rule *match = NULL;

    for (size_t i = 0; i < secret->target_count && (!match || is_scoping(match)); i++) {
        const struct rule *target = &trial->gateway->spec.policy.rules[secret->targets[i]];

        if (policy_target_binds(&trial->gateway->spec.policy, target, &trial->query))
            match = target;
    }
    trial->exchange->is_scoped |= match && is_scoping(match);
    return match;
}

static void sort_secrets(struct trial *trial)
{
    const struct spec *spec = &trial->gateway->spec;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (secret->value && is_tls(trial->exchange) && is_bound(trial, secret))
            strv_add(&trial->exchange->hooks.bound, span_of(secret->name));
        else if (credential_is_mentioned(secret, trial->head))
            strv_add(&trial->misused, span_of(secret->name));
    }
}

/* Returns whether the request may go on. */
static bool handle_misuse(struct trial *trial)
{
    enum misuse_action action = trial->gateway->spec.on_misuse;
    struct record record = { "misuse", &trial->query, trial->record.decision, NULL, &trial->misused };
    AUTO_BUF struct buf what = { 0 };
    AUTO_BUF struct buf text = { 0 };

    buf_add_string(&what, "the placeholder of ");
    strv_join(&trial->misused, " and ", &what);
    buf_add_string(&what, is_tls(trial->exchange) ? ", whose targets do not cover this request"
                                                  : ", and secrets go only over HTTPS");
    if (action == MISUSE_PASS) {
        policy_describe_target(&trial->query, false, &text);
        if (decision_allows(record.decision))
            report_notice(trial->gateway, "a request to %s went unswapped: it has %s", buf_string(&text),
                          buf_string(&what));
        return report_decision(trial->gateway, &record);
    }
    buf_printf(&text, "it has %s (--on-misuse %s)", buf_string(&what), action == MISUSE_STOP ? "stop" : "block");
    record.reason = buf_string(&text);
    report_decision(trial->gateway, &record);
    if (action == MISUSE_STOP)
        refresh_end_sandbox(
            "the sandbox was ended: a placeholder was sent where its secret is not bound (--on-misuse stop)");
    report_explain(&record, &trial->exchange->refusal);
    return false;
}

/* Whether the rules allow the request, and all its secrets are bound, if its path is read as `path`. */
static bool allows_reading(struct trial *trial, const struct url_path *path)
{
    const struct strv *bound = &trial->exchange->hooks.bound;

    trial->query.path = path;

    bool is_allowed = decision_allows(gateway_decide(trial->gateway, &trial->query));
    for (size_t i = 0; i < bound->count && is_allowed; i++)
        is_allowed = is_bound(trial, spec_find_secret(&trial->gateway->spec, span_of(bound->items[i])));
    trial->query.path = &trial->exchange->path;
    return is_allowed;
}

/* The server must get a path that the rules saw. False if it is to keep its dot segments, and may not. */
static bool normalise_target(struct trial *trial)
{
    struct http_head *head = trial->head;
    struct span written = span_until(head->target, "?");
    bool keeps_dots = trial->exchange->hooks.keeps_dots;
    AUTO_URL_PATH struct url_path literal = { 0 };
    AUTO_BUF struct buf target = { 0 };

    if (!span_starts(head->target, "/"))
        return true;
    if (keeps_dots && (url_path_parse_literally(written, &literal) < 0 || !allows_reading(trial, &literal)))
        return false;
    buf_add(&target, buf_span(keeps_dots ? &literal.strict : &trial->exchange->path.strict));
    buf_add(&target, span_skip(head->target, written.len));
    head->target = http_head_keep(head, &target);
    return true;
}

static bool must_scrub(const struct trial *trial)
{
    const struct proxy *forwarder = trial->exchange->session->connection->forwarder;

    /* A server that is only allowed may know a value too, and may tell it in plain HTTP. */
    return trial->gateway->scrubber &&
           ((forwarder && forwarder->login) ||
            (trial->gateway->spec.policy.has_had_secret && !trial->record.decision.is_passed_through));
}

static void keep_readable_encodings(struct http_head *head, struct http_field *field)
{
    AUTO_BUF struct buf readable = { 0 };
    bool has_other = false;

    for (struct span rest = field->value; rest.len;) {
        struct span item = span_trim(span_next(&rest, ','));

        if (!span_among_nocase(span_trim(span_until(item, ";")), "identity " DECODER_NAMES)) {
            has_other = true;
            continue;
        }
        buf_add_string(&readable, buf_len(&readable) ? "," : "");
        buf_add(&readable, item);
    }
    head->scratch.failed |= readable.failed;
    if (has_other)
        field->value = buf_len(&readable) ? http_head_keep(head, &readable) : SPAN("identity");
}

/* Asks for a response without compression. */
static void ask_for_readable_response(struct exchange *exchange, struct http_head *head)
{
    exchange->takes_gzip = span_contains_nocase(http_head_get(head, "accept-encoding"), "gzip");
    http_head_remove(head, "sec-websocket-extensions");
    FOR_EACH (struct http_field, field, head->fields, head->field_count) {
        if (span_is_nocase(field->name, "accept-encoding"))
            field->value = SPAN("identity");
        else if (span_contains_nocase(field->name, "accept-encoding")) /* of gRPC's messages */
            keep_readable_encodings(head, field);
    }
}

static void describe_cure(const struct trial *trial, const char *cause, struct buf *out)
{
    buf_add_string(out, cause);
    if (decision_needs_http(trial->record.decision))
        return;
    buf_add_string(out, "; to relay it unread, add ");
    policy_describe_passthrough(&trial->query, out);
}

/* After an Upgrade only WebSocket can be read, so other protocols pass only if nothing is scrubbed or scoped. */
static void choose_upgrade(struct trial *trial, bool has_body)
{
    struct exchange *exchange = trial->exchange;
    struct span wanted = trial->head->is_http10 ? SPAN("") : http_head_get(trial->head, "upgrade");
    AUTO_BUF struct buf text = { 0 };

    if (http_head_lists(trial->head, "upgrade", "websocket")) {
        exchange->wants_websocket = wanted.len && !has_body;
        buf_add_string(&exchange->upgrade, exchange->wants_websocket ? "websocket" : "");
    } else if (!wanted.len || span_contains_nocase(wanted, "h2") || span_contains_nocase(wanted, "http/") ||
               span_contains_nocase(wanted, "tls/")) {
        /* Upgrades to HTTP or TLS are mere offers, and would bring requests that no rule has seen. */
    } else if (!exchange->scrubs && !exchange->is_scoped) {
        buf_add(&exchange->upgrade, wanted);
    } else {
        describe_cure(trial, "a request's Upgrade was dropped, as that protocol cannot be read", &text);
        report_failure(trial->gateway, &trial->query, "%s", buf_string(&text));
    }
    http_head_remove(trial->head, "upgrade");
    trial->head->scratch.failed |= exchange->upgrade.failed;
}

/* A hash of the request's destination and path, without the query. Never 0. */
static uint64_t url_key_of(const struct exchange *exchange)
{
    const struct destination *destination = &exchange->destination;
    struct span host = span_of(destination->name.text), route = buf_span(&exchange->path.loose);
    uint64_t key = span_hash(SPAN_HASH_START, host.len ? host : address_bytes(&destination->at.address));

    key = span_hash(key, span_make(&destination->at.port, sizeof(destination->at.port)));
    return span_hash(key, span_head(route, route.len - span_ends(route, "/"))) | 1;
}

static bool was_scrubbed(uint64_t url_key)
{
    for (size_t i = 0; i < MIN(scrubbed_count, COUNT(scrubbed_urls)); i++)
        if (scrubbed_urls[i] == url_key)
            return true;
    return false;
}

void request_note_scrubbed(struct exchange *exchange)
{
    if (exchange->url_key && !was_scrubbed(exchange->url_key))
        scrubbed_urls[scrubbed_count++ % COUNT(scrubbed_urls)] = exchange->url_key;
    exchange->url_key = 0;
}

/* The guard_ functions return why the request is refused, or NULL. */

static const char *guard_signed_fields(const struct http_head *head)
{
    struct span offer = http_head_get(head, "accept-encoding");

    if (offer.len && !span_is(offer, "identity") && signature_covers(head, "accept-encoding"))
        return "its Accept-Encoding is signed, so the response cannot be asked for uncompressed";
    return range_is_signed(head) ? "its Range is signed, so the bytes around it cannot be searched for secrets" : NULL;
}

static const char *guard_override(struct trial *trial, bool has_body)
{
    if (override_is_in(trial->head))
        return "a header or parameter overrides its method or path, where rules for those apply";
    return has_body ? override_body_begin(&trial->exchange->override_body, trial->head) : NULL;
}

/* For a body that streams. The search comes after its swap. */
static const char *guard_write_back_in_body(struct trial *trial, bool has_body)
{
    struct exchange *exchange = trial->exchange;

    exchange->url_key = url_key_of(exchange);
    exchange->may_write_back =
        scrubbed_count && span_among_nocase(trial->head->method, "PUT PATCH") && was_scrubbed(exchange->url_key);
    if (!exchange->may_write_back || !has_body)
        return NULL;
    if (!trial->gateway->placeholders && update_find_placeholders(trial->gateway) < 0)
        return REASON_NO_MEMORY;
    exchange->placeholder_search = (struct replace_stream){ trial->gateway->placeholders, .fixed = true };
    return NULL;
}

/* Runs after the hooks, so that only a placeholder which the server would get counts. */
static const char *guard_write_back_in_held(const struct trial *trial)
{
    const struct spec *spec = &trial->gateway->spec;
    const struct held_message *held = trial->exchange->held[false];
    AUTO_BUF struct buf searched = { 0 };

    if (!trial->exchange->may_write_back)
        return NULL;
    for (size_t i = 0; i < spec->secret_count; i++)
        if (credential_is_mentioned(&spec->secrets[i], trial->head))
            return REASON_WRITE_BACK;
    if (held && buf_len(&held->body) && trial->gateway->placeholders &&
        replace_whole(trial->gateway->placeholders, buf_span(&held->body), &searched))
        return REASON_WRITE_BACK;
    return NULL;
}

static enum hook_verdict refuse(struct trial *trial, const char *reason)
{
    if (decision_allows(trial->record.decision))
        trial->record.reason = reason;
    trial->record.secrets = NULL;
    report_decision(trial->gateway, &trial->record);
    report_explain(&trial->record, &trial->exchange->refusal);
    return HOOK_REFUSE;
}

static void begin_trial(struct trial *trial, struct exchange *exchange, struct http_head *head)
{
    *trial = (struct trial){ exchange, exchange->session->connection->gateway, head };
    trial->query = destination_query(&exchange->destination);
    trial->query.method = exchange->method;
    trial->query.path = &exchange->path;
    trial->record = (struct record){ "request", &trial->query, gateway_decide(trial->gateway, &trial->query), NULL,
                                     &exchange->hooks.used };
    exchange->refusal_status = 403; /* unless a hook chooses another */
}

/* Runs the hooks that are due and, once all have passed the request, records it. */
static enum hook_verdict conclude(struct trial *trial)
{
    struct exchange *exchange = trial->exchange;
    enum hook_verdict verdict = hooks_run(exchange, false, trial->head);
    const char *reason;

    if (verdict == HOOK_REFUSE) {
        exchange->refusal_status = exchange->hooks.status;
        return refuse(trial, exchange->hooks.reason);
    }
    if (verdict != HOOK_PASS && verdict != HOOK_ANSWER)
        return verdict;

    struct hook_answer *answer = TAKE(exchange->hooks.answer);
    if (!answer && (reason = guard_write_back_in_held(trial)))
        return refuse(trial, reason);
    if (trial->head->scratch.failed)
        return refuse(trial, REASON_NO_MEMORY);
    if (!report_decision(trial->gateway, &trial->record)) {
        buf_add_string(&exchange->refusal, "blocked a request that cannot be audited");
        return HOOK_REFUSE;
    }
    if (answer) {
        exchange->hooks.answer = answer;
        exchange->refusal_status = exchange->hooks.status;
        return HOOK_REFUSE;
    }
    exchange->is_judged = true;
    return HOOK_PASS;
}

static enum hook_verdict judge(struct trial *trial, bool has_body)
{
    struct exchange *exchange = trial->exchange;
    struct http_head *head = trial->head;
    AUTO_BUF struct buf text = { 0 };
    const char *reason;

    exchange->is_scoped = trial->record.decision.per_request;
    sort_secrets(trial);
    if (trial->misused.count && !handle_misuse(trial))
        return buf_len(&exchange->refusal) ? HOOK_REFUSE : refuse(trial, "it cannot be audited");
    if (!decision_allows(trial->record.decision))
        return refuse(trial, NULL);
    if (exchange->is_scoped && (reason = guard_override(trial, has_body)))
        return refuse(trial, reason);

    bool is_signed_anew = hooks_begin(exchange, head);
    if (exchange->is_scoped && !normalise_target(trial))
        return refuse(trial, REASON_DOTS);
    exchange->scrubs = must_scrub(trial);
    if (exchange->scrubs && !is_signed_anew && (reason = guard_signed_fields(head))) {
        describe_cure(trial, reason, &text);
        return refuse(trial, buf_string(&text));
    }
    if (exchange->scrubs) {
        ask_for_readable_response(exchange, head);
        range_widen(&exchange->range, head,
                    is_signed_anew ? REPLACER_MARGIN_MAX_BYTES : replacer_margin(trial->gateway->scrubber));
    }
    exchange->counts_as_unscrubbed = !exchange->scrubs;
    exchange->session->connection->unscrubbed_count += exchange->counts_as_unscrubbed;
    choose_upgrade(trial, has_body);
    exchange->session->connection->outlasts_request |= buf_len(&exchange->upgrade) != 0;
    if (exchange->scrubs && (reason = guard_write_back_in_body(trial, has_body)))
        return refuse(trial, reason);
    return head->scratch.failed || trial->misused.failed ? refuse(trial, REASON_NO_MEMORY) : conclude(trial);
}

enum hook_verdict request_resume(struct exchange *exchange, struct http_head *head)
{
    AUTO(trial_free) struct trial trial = { 0 };
    bool was_scoped = exchange->is_scoped;

    if (exchange->is_judged) /* the request was held only because its engine gathered the body */
        return HOOK_PASS;
    /* An update may have come meanwhile, and nothing has been sent yet. */
    begin_trial(&trial, exchange, head);
    if (!decision_allows(trial.record.decision))
        return refuse(&trial, NULL);
    for (size_t i = 0; i < exchange->hooks.bound.count; i++) {
        const struct spec_secret *secret =
            spec_find_secret(&trial.gateway->spec, span_of(exchange->hooks.bound.items[i]));

        if (!secret || !is_bound(&trial, secret))
            return refuse(&trial, REASON_REVOKED);
    }
    if (hooks_lost_secret(exchange))
        return refuse(&trial, REASON_REVOKED);
    /* Rules for methods or paths need the search for overrides and the normalised path, which precede the hooks. */
    if (!was_scoped && (exchange->is_scoped || trial.record.decision.per_request))
        return refuse(&trial, "rules for its method or path were added meanwhile; send it again");
    if (was_scoped && exchange->hooks.keeps_dots && !normalise_target(&trial))
        return refuse(&trial, REASON_DOTS);
    return conclude(&trial);
}

enum hook_verdict request_judge(struct exchange *exchange, struct http_head *head, bool has_body)
{
    AUTO(trial_free) struct trial trial = { 0 };

    exchange->is_head = span_is(head->method, "HEAD");
    exchange->has_body[false] = has_body;
    if (span_is_nocase(head->method, "CONNECT"))
        return exchange_refuse_request(
            exchange, 403,
            "CONNECT would make a tunnel, which no rule can see into; for a proxy that you trust, use --passthrough");
    if (!span_copy(head->method, exchange->method, sizeof(exchange->method)) || !http_is_token(head->method) ||
        !is_plain_target(head))
        return exchange_refuse_request(exchange, 400, "a request's method or path is malformed");
    if (check_identity(exchange, head) == HOOK_REFUSE)
        return HOOK_REFUSE;
    if (url_path_parse(span_until(head->target, "?"), &exchange->path) < 0)
        return exchange_refuse_request(exchange, 502, REASON_NO_MEMORY);

    http_head_remove(head, "http2-settings");
    http_head_remove(head, "proxy-authorization");
    http_head_remove(head, "proxy-connection");
    begin_trial(&trial, exchange, head);
    return judge(&trial, has_body);
}
