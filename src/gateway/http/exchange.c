#include "gateway/http/exchange.h"

#include "credential/foreign/field_name.h"
#include "credential/foreign/setting.h"
#include "credential/minted/capture.h"
#include "gateway/dial.h"
#include "gateway/http/request.h"
#include "gateway/report.h"

#define HOOKED_PIECE_BYTES (128 * KIB)

_Static_assert(LIMIT_HEAD_BYTES / KIB == 128 && LIMIT_HEAD_FIELDS == 512, "REASON_HEAD_TOO_LARGE names these");

void exchange_reset(struct exchange *exchange)
{
    hooks_free(&exchange->hooks);
    held_drop(&exchange->held[false]);
    held_drop(&exchange->held[true]);
    url_path_free(&exchange->path);
    filter_free(&exchange->upload);
    filter_free(&exchange->download);
    override_body_free(&exchange->override_body);
    replacer_free(exchange->body_swap);
    replacer_free(exchange->json_swap);
    replacer_free(exchange->own_scrubber);
    buf_free(&exchange->own_hidden);
    buf_free(&exchange->own_open);
    replace_stream_free(&exchange->placeholder_search);
    buf_free(&exchange->hooked);
    buf_free(&exchange->upgrade);
    buf_free(&exchange->refusal);
    exchange->session->connection->unscrubbed_count -= exchange->counts_as_unscrubbed;
    *exchange = (struct exchange){ .session = exchange->session };
}

struct held_message *exchange_hold(struct exchange *exchange, bool of_response, const struct http_head *head)
{
    struct held_message **held = &exchange->held[of_response];

    if (!*held && (*held = held_new(head)))
        (*held)->is_sized |= !of_response && exchange->upload_was_sized;
    return *held;
}

bool exchange_take_expectation(struct exchange *exchange)
{
    struct held_message *held = exchange->held[false];

    if (!held || !held->owes_continue)
        return false;
    held->owes_continue = false;
    return true;
}

bool exchange_release(struct exchange *exchange, bool of_response)
{
    struct held_message **held = &exchange->held[of_response];

    if (*held && buf_len(&(*held)->body))
        (*held)->stage = HELD_RELEASED;
    else
        held_drop(held);
    return *held;
}

size_t exchange_count_held(const struct exchange *exchange)
{
    const struct held_message *held = exchange->held[false];

    return held && held->stage != HELD_READING ? 1 + buf_len(&held->body) : 0;
}

enum hook_verdict exchange_refuse_request(struct exchange *exchange, unsigned status, const char *reason)
{
    struct connection *connection = exchange->session->connection;
    struct query query = destination_query(&connection->destination);
    struct record record = { .event = "request", .query = &query, .reason = reason };

    report_decision(connection->gateway, &record);
    report_explain(&record, &exchange->refusal);
    exchange->refusal_status = status;
    return HOOK_REFUSE;
}

enum hook_verdict exchange_refuse_response(struct exchange *exchange, const char *reason)
{
    report_connection_failure(exchange->session->connection, "a response was not passed on: %s", reason);
    buf_printf(&exchange->refusal, "the response was not passed on: %s", reason);
    exchange->refusal_status = 502;
    return HOOK_REFUSE;
}

static const struct replacer *scrubber_of(const struct exchange *exchange)
{
    return exchange->own_scrubber ? exchange->own_scrubber : exchange->session->connection->gateway->scrubber;
}

static void scrub_text(struct exchange *exchange, struct http_head *head, struct span *text)
{
    AUTO_BUF struct buf clean = { 0 };

    if (replace_whole(scrubber_of(exchange), *text, &clean)) {
        *text = http_head_keep(head, &clean);
        request_note_scrubbed(exchange);
    }
}

static void scrub_head(struct exchange *exchange, struct http_head *head)
{
    scrub_text(exchange, head, &head->reason);
    for (size_t i = 0; i < head->field_count; i++) {
        scrub_text(exchange, head, &head->fields[i].name);
        scrub_text(exchange, head, &head->fields[i].value);
    }
}

void exchange_make_answer(struct exchange *exchange, struct http_head *head, struct buf *body)
{
    const struct hook_answer *answer = exchange->hooks.answer;

    http_head_init(head);
    head->status = exchange->refusal_status;
    if (!answer) {
        http_head_add(head, SPAN("content-type"), SPAN("text/plain"));
        buf_printf(body, "hushbox: %s\n", buf_string(&exchange->refusal));
        return;
    }
    for (size_t i = 0; i < answer->fields.count; i++) {
        struct span value = span_of(answer->fields.items[i]), name = span_next(&value, ':');

        if (http_is_token(name) && span_fits_in_header(value))
            http_head_add(head, name, span_trim(value));
    }
    if (scrubber_of(exchange))
        scrub_head(exchange, head);
    if (!scrubber_of(exchange) || !replace_whole(scrubber_of(exchange), buf_span(&answer->body), body))
        buf_add(body, buf_span(&answer->body));
    body->failed |= head->scratch.failed;
}

void exchange_take_trailers(struct exchange *exchange, struct http_head *trailers, bool of_response)
{
    /* Some servers merge trailers into the head, where a method override or a foreign key would take effect. */
    if (!of_response && exchange->is_scoped && override_is_in(trailers))
        trailers->field_count = 0;
    if (!of_response && exchange->session->connection->decision.has_secret &&
        foreign_is_blocked(&exchange->session->connection->gateway->spec))
        foreign_drop_accounts(trailers);
    http_head_remove(trailers, "host");
    http_head_remove(trailers, "connection");
    http_head_remove(trailers, "content-length");
    http_head_remove(trailers, "transfer-encoding");
    if (of_response && exchange->hooks.used.count)
        capture_drop_cookies(trailers);
    if (of_response && exchange->scrubs)
        scrub_head(exchange, trailers);
}

static bool is_text(struct span type)
{
    static const char *const marks[] = { "text/", "json", "xml", "javascript", "yaml", "urlencoded" };

    for (size_t i = 0; i < COUNT(marks); i++)
        if (span_contains_nocase(type, marks[i]))
            return true;
    return type.len == 0;
}

static bool has_envelopes(struct span type)
{
    return (span_eat(&type, "application/grpc") && !span_eat(&type, "-web-text")) ||
           span_eat(&type, "application/connect+");
}

static bool is_encoded(const struct http_head *head)
{
    struct span name = http_head_get(head, "content-encoding");

    return http_head_count(head, "content-encoding") > 1 || (name.len && !span_is_nocase(name, "identity"));
}

/* choose_decoder() and the three functions after it return why the body cannot be read, or NULL. */

/* An unknown encoding, several at once, or a part of something encoded is searched as it is, like an archive. */
static const char *choose_decoder(struct exchange *exchange, const struct http_head *head)
{
    struct span name = http_head_get(head, "content-encoding");
    /* A client that asked for gzip expects to unpack it, and so relies on neither its bytes nor its length. */
    bool may_rewrite = exchange->takes_gzip && span_is_nocase(name, "gzip") && !exchange->range.trims;

    exchange->download.stream.fixed = true;
    if (http_head_count(head, "content-encoding") > 1 || !span_among_nocase(name, DECODER_NAMES) ||
        exchange->range.starts_late)
        return NULL;
    if (!(exchange->download.encoded = encoded_new(name, scrubber_of(exchange), may_rewrite)))
        return "too many compressed responses are under way; fetch fewer at once";
    exchange->download_changes_length = may_rewrite;
    return NULL;
}

static const char *choose_message_decoder(struct exchange *exchange, const struct http_head *head)
{
    struct filter *filter = &exchange->download;
    struct span name = http_head_get(head, "grpc-encoding");

    if (name.len == 0)
        name = http_head_get(head, "connect-content-encoding");

    bool is_compressed = name.len && !span_is_nocase(name, "identity");
    /*
     * With gRPC framing, no bytes are held back past the end of a message. A body of known length is no conversation,
     * so it does without: it may be a stored file that a guest crafted so that a "message" ends inside a secret.
     */
    if (is_compressed || !http_head_count(head, "content-length"))
        filter->framing = FRAMING_GRPC;
    if (!is_compressed)
        return NULL;
    if (!span_among_nocase(name, DECODER_NAMES) ||
        !span_copy(name, filter->message_encoding, sizeof(filter->message_encoding)))
        return "its messages are in an encoding that cannot be searched for secrets; use gzip";
    exchange->download_changes_length = true;
    return NULL;
}

static const char *choose_filter(struct exchange *exchange, struct http_head *head, bool has_body)
{
    struct replace_stream *stream = &exchange->download.stream;
    struct span type = span_until(http_head_get(head, "content-type"), ";");

    stream->replacer = scrubber_of(exchange);
    if (!has_body)
        return NULL;
    if (!range_narrow(&exchange->range, head))
        return "it is a part without the bytes around it, so it cannot be searched for secrets; ask for the whole";
    if (is_encoded(head))
        return choose_decoder(exchange, head);
    if (has_envelopes(type) && head->status != 206 && !exchange->range.trims) {
        stream->fixed = true;
        return choose_message_decoder(exchange, head);
    }
    /* As with gRPC, a body of known length is no conversation. */
    if (span_is_nocase(span_trim(type), "application/vnd.amazon.eventstream") && head->status != 206 &&
        !exchange->range.trims && !http_head_count(head, "content-length")) {
        stream->fixed = true;
        exchange->download.framing = FRAMING_AWS_EVENTS;
        return NULL;
    }
    /*
     * Clients rely on a download's length and offsets, and those that sign ask stores, whose text is a download too.
     * Other text is better served by a whole placeholder.
     */
    stream->fixed = head->status == 206 || exchange->range.trims ||
                    (http_head_count(head, "content-length") &&
                     (exchange->own_scrubber || replacer_keeps_length(stream->replacer) || !is_text(type)));
    exchange->download_changes_length |= !stream->fixed;
    return NULL;
}

static const char *switch_protocols(struct exchange *exchange, const struct http_head *head)
{
    struct span chosen = http_head_get(head, "upgrade");

    if (!span_equal_nocase(chosen, buf_span(&exchange->upgrade)) || chosen.len == 0)
        return "it switches to a protocol that was not asked for";
    if (!exchange->scrubs)
        return NULL;
    if (http_head_count(head, "sec-websocket-extensions"))
        return "it uses a WebSocket extension, so it cannot be searched for secrets";
    exchange->download = (struct filter){ .stream.replacer = scrubber_of(exchange), .framing = FRAMING_WEBSOCKET };
    exchange->upload = (struct filter){ .stream.replacer = exchange->body_swap,
                                        .framing = FRAMING_WEBSOCKET,
                                        .json_replacer = exchange->json_swap };
    return NULL;
}

/* After the hooks, the head is scrubbed, and the body gets the filter that will scrub it. */
static enum hook_verdict resume_response(struct exchange *exchange, struct http_head *head)
{
    enum hook_verdict verdict = hooks_run(exchange, true, head);
    const char *reason = NULL;

    if (verdict == HOOK_REFUSE) {
        exchange_refuse_response(exchange, exchange->hooks.reason);
        exchange->refusal_status = exchange->hooks.status;
    }
    if (verdict != HOOK_PASS)
        return verdict;
    if (head->status == 101)
        reason = switch_protocols(exchange, head);
    else if (head->status >= 200 && exchange->scrubs)
        reason = choose_filter(exchange, head, exchange->has_body[true]);
    if (reason)
        return exchange_refuse_response(exchange, reason);
    /* Alt-Svc would only send the client to QUIC, which is refused. */
    http_head_remove(head, "alt-svc");
    if (exchange->scrubs) {
        struct span length = http_head_get(head, "content-length");

        scrub_head(exchange, head);
        /* Scrubbing can change Content-Length itself, if a short secret occurs in its digits. */
        if (head->status >= 200 && !span_equal(length, http_head_get(head, "content-length")))
            exchange->download_changes_length = true;
    }
    if (exchange->download_changes_length)
        http_head_remove(head, "content-length");
    return head->scratch.failed ? exchange_refuse_response(exchange, REASON_NO_MEMORY) : HOOK_PASS;
}

enum hook_verdict exchange_take_response(struct exchange *exchange, struct http_head *head, bool has_body)
{
    if (head->status == 407 && exchange->session->connection->forwarder)
        dial_report_refusal(exchange->session->connection, exchange->session->connection->forwarder, head->status);
    if (head->status < 200 && exchange->hooks.used.count)
        capture_drop_cookies(head);
    exchange->has_body[true] = has_body;
    exchange->hooks.due = head->status >= 200 ? exchange->hooks.first : NULL;
    return resume_response(exchange, head);
}

enum hook_verdict exchange_resume(struct exchange *exchange, bool of_response)
{
    struct http_head *head = &exchange->held[of_response]->head;

    return of_response ? resume_response(exchange, head) : request_resume(exchange, head);
}

/*
 * Each body goes through its filter, and then through the checks or the trimming that it needs.
 *
 * A request's body is held after its filter, so that a hook sees what the server will get. A response's is held before
 * its filter, so that a hook sees what the server sent, and what the hook leaves is still scrubbed.
 */

/* With a NULL `in`, the body has ended. */
static int run(struct filter *filter, struct span *in, struct buf *out)
{
    return in ? filter_run(filter, in, out) : filter_finish(filter, out);
}

static int refuse_body(struct exchange *exchange, bool of_response, unsigned request_status, const char *reason)
{
    if (of_response)
        exchange_refuse_response(exchange, reason);
    else
        exchange_refuse_request(exchange, request_status, reason);
    return -EPERM;
}

static int pass_checked_upload(struct exchange *exchange, struct span *in, struct buf *out)
{
    struct replace_stream *search = &exchange->placeholder_search;
    AUTO_BUF struct buf piece = { 0 };
    AUTO_BUF struct buf searched = { 0 };
    int r = run(&exchange->upload, in, &piece);

    if (r < 0)
        return r;

    const char *reason = override_body_take(&exchange->override_body, buf_span(&piece));
    if (reason || !in)
        override_body_free(&exchange->override_body);
    if (reason)
        return refuse_body(exchange, false, 403, reason);
    if (search->replacer)
        replace_feed(search, buf_span(&piece), &searched);
    if (search->replacer && !in)
        replace_flush(search, &searched);
    if (search->replaced)
        return refuse_body(exchange, false, 403, REASON_WRITE_BACK);
    buf_add(out, buf_span(search->replacer ? &searched : &piece));
    return searched.failed || out->failed ? -ENOMEM : r;
}

static int pass_download(struct exchange *exchange, struct span *in, struct buf *out)
{
    AUTO_BUF struct buf piece = { 0 };
    int r = run(&exchange->download, in, exchange->range.trims ? &piece : out);

    if (filter_has_replaced(&exchange->download))
        request_note_scrubbed(exchange);
    if (r < 0 && r != -ENOMEM) {
        exchange_refuse_response(exchange, r == -EPERM ? "a secret is in its compressed body, so it was cut; ask the "
                                                         "server for it without a Content-Encoding"
                                                       : REASON_BODY_CUT);
        return -EPERM;
    }
    if (r >= 0 && exchange->range.trims)
        buf_add(out, range_trim(&exchange->range, buf_span(&piece)));
    return r >= 0 && out->failed ? -ENOMEM : r;
}

static int pass_upload(struct exchange *exchange, struct span *in, struct buf *out)
{
    return exchange_checks_upload(exchange) ? pass_checked_upload(exchange, in, out) : run(&exchange->upload, in, out);
}

static int pass_hooks(struct exchange *exchange, bool of_response, struct span piece, bool is_last, struct buf *out)
{
    int r = hooks_pass_body(exchange, of_response, piece, is_last, out);

    if (r != -EPERM)
        return r;
    refuse_body(exchange, of_response, exchange->hooks.status, exchange->hooks.reason);
    exchange->refusal_status = exchange->hooks.status;
    return r;
}

static int pass_hooked_upload(struct exchange *exchange, struct span *in, struct buf *out)
{
    AUTO_BUF struct buf swapped = { 0 };

    /* Most such bodies have no swap, and are large. */
    if (in && !exchange->upload.stream.replacer && !exchange_checks_upload(exchange)) {
        struct span piece = span_head(*in, HOOKED_PIECE_BYTES);

        *in = span_skip(*in, piece.len);
        return pass_hooks(exchange, false, piece, false, out);
    }

    int has_more = pass_upload(exchange, in, &swapped);
    int r = has_more < 0 ? has_more : pass_hooks(exchange, false, buf_span(&swapped), !in, out);
    return r < 0 ? r : has_more;
}

static int pass_hooked_download(struct exchange *exchange, struct span *in, struct buf *out)
{
    struct buf *hooked = &exchange->hooked;
    int r = 0;

    if (!in || (in->len && buf_len(hooked) == 0)) {
        struct span piece = in ? span_head(*in, HOOKED_PIECE_BYTES) : SPAN("");

        if (in)
            *in = span_skip(*in, piece.len);
        if ((r = pass_hooks(exchange, true, piece, !in, hooked)) < 0)
            return r;
    }
    do {
        struct span rest = buf_span(hooked);

        r = pass_download(exchange, &rest, out);
        buf_consume(hooked, buf_len(hooked) - rest.len);
    } while (!in && r >= 0 && (r || buf_len(hooked)));
    if (r < 0 || in)
        return r < 0 ? r : r || buf_len(hooked);
    return pass_download(exchange, NULL, out);
}

static int pass(struct exchange *exchange, bool of_response, struct span *in, struct buf *out)
{
    if (exchange->hooks.filters[of_response])
        return (of_response ? pass_hooked_download : pass_hooked_upload)(exchange, in, out);
    return (of_response ? pass_download : pass_upload)(exchange, in, out);
}

static int hold(struct exchange *exchange, bool of_response, struct span *in)
{
    struct held_message *held = exchange->held[of_response];
    int r = of_response ? run(&(struct filter){ 0 }, in, &held->body) : pass(exchange, false, in, &held->body);

    if (r < 0)
        return r;
    r = held_check_size(held);
    if (r < 0 && !held->is_for_hook) /* a body is gathered only if it is small, so the swap has made it large */
        return refuse_body(exchange, of_response, 400, "a body has too many placeholders");
    if (r < 0)
        return refuse_body(exchange, of_response, r == -EFBIG ? 413 : 503,
                           r == -EFBIG ? REASON_HELD_TOO_LARGE : REASON_HELD_TOO_MUCH);
    if (in)
        return 0;
    held->stage = HELD_WHOLE;
    held_correct_length(held);
    if (!of_response) { /* the swap and the checks are done, and must not run again when the body is released */
        filter_free(&exchange->upload);
        hooks_end_upload(&exchange->hooks);
        replace_stream_free(&exchange->placeholder_search);
        exchange->placeholder_search.replacer = NULL;
        exchange->override_body = (struct override_body){ 0 };
        exchange->upload_changes_length = false;
    }
    return held->head.scratch.failed ? -ENOMEM : 0;
}

static int pass_released(struct exchange *exchange, bool of_response, struct buf *out)
{
    struct buf *body = &exchange->held[of_response]->body;
    struct span rest = buf_span(body);
    int r = pass(exchange, of_response, &rest, out);

    buf_consume(body, buf_len(body) - rest.len);
    if (rest.len == 0)
        held_drop(&exchange->held[of_response]);
    return r < 0 ? r : r || rest.len;
}

int exchange_pass_body(struct exchange *exchange, bool of_response, struct span *in, struct buf *out)
{
    if (!exchange->held[of_response])
        return pass(exchange, of_response, in, out);
    return exchange_wants_body(exchange, of_response) ? hold(exchange, of_response, in)
                                                      : pass_released(exchange, of_response, out);
}
