/* The response half of exchange.h: after the hooks, the head is scrubbed, and the body gets the filter that will scrub
 * it. */
#include "gateway/dial.h"
#include "gateway/http/exchange.h"
#include "gateway/http/override.h"

static const struct replacer *scrubber_of(const struct exchange *exchange)
{
    return exchange->session->connection->gateway->scrubber;
}

static void scrub_text(struct exchange *exchange, struct http_head *head, struct span *text)
{
    AUTO_BUF struct buf clean = { 0 };

    if (replace_whole(scrubber_of(exchange), *text, &clean)) {
        *text = http_head_keep(head, &clean);
        exchange_note_scrubbed(exchange);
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

void exchange_take_trailers(struct exchange *exchange, struct http_head *trailers, bool of_response)
{
    /* Some readers merge trailers into the head. */
    if (!of_response && exchange->is_scoped && override_is_in(trailers))
        trailers->field_count = 0;
    http_head_remove(trailers, "host");
    http_head_remove(trailers, "connection");
    http_head_remove(trailers, "content-length");
    http_head_remove(trailers, "transfer-encoding");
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

/* These return why the body cannot be read, or NULL. */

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
     * Nothing is held back past the end of a message. A body of known length is no conversation and need not risk that:
     * it may be a stored file, whose type and first length a guest chose so that a "message" ends inside a value.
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
    /* Clients rely on a download's length and offsets. Text is better served by a whole placeholder. */
    stream->fixed =
        head->status == 206 || exchange->range.trims ||
        (http_head_count(head, "content-length") && (replacer_keeps_length(stream->replacer) || !is_text(type)));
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

enum hook_verdict exchange_resume_response(struct exchange *exchange, struct http_head *head)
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
    /* It would only send the client to QUIC, which is refused. */
    http_head_remove(head, "alt-svc");
    if (exchange->scrubs) {
        struct span length = http_head_get(head, "content-length");

        scrub_head(exchange, head);
        /* A short value can turn up in the very field that frames the body. */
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
    exchange->has_body[true] = has_body;
    exchange->hooks.due = head->status >= 200 ? exchange->hooks.first : NULL;
    return exchange_resume_response(exchange, head);
}
