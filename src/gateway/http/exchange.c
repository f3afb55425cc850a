#include "gateway/http/exchange.h"

#include "gateway/http/write_back.h"
#include "gateway/report.h"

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
    replace_stream_free(&exchange->placeholder_search);
    buf_free(&exchange->upgrade);
    buf_free(&exchange->refusal);
    exchange->session->connection->unscrubbed_count -= exchange->counts_as_unscrubbed;
    *exchange = (struct exchange){ .session = exchange->session };
}

struct held *exchange_hold(struct exchange *exchange, bool of_response, const struct http_head *head)
{
    struct held **held = &exchange->held[of_response];

    if (!*held && (*held = held_new(head)))
        (*held)->is_sized |= !of_response && exchange->upload_was_sized;
    return *held;
}

enum hook_verdict exchange_gather_request(struct exchange *exchange, const struct http_head *head, size_t max_bytes)
{
    struct held *held = exchange_hold(exchange, false, head);

    if (!held)
        return exchange_refuse_request(exchange, 502, REASON_NO_MEMORY);
    held_read_body(held, max_bytes);
    return HOOK_NEEDS_BODY;
}

bool exchange_take_expectation(struct exchange *exchange)
{
    struct held *held = exchange->held[false];

    if (!held || !held->owes_continue)
        return false;
    held->owes_continue = false;
    return true;
}

enum hook_verdict exchange_resume(struct exchange *exchange, bool of_response)
{
    struct http_head *head = &exchange->held[of_response]->head;

    return of_response ? exchange_resume_response(exchange, head) : exchange_resume_request(exchange, head);
}

bool exchange_release(struct exchange *exchange, bool of_response)
{
    struct held **held = &exchange->held[of_response];

    if (*held && buf_len(&(*held)->body))
        (*held)->stage = HELD_RELEASED;
    else
        held_drop(held);
    return *held;
}

size_t exchange_count_held(const struct exchange *exchange)
{
    const struct held *held = exchange->held[false];

    return held && held->stage != HELD_READING ? 1 + buf_len(&held->body) : 0;
}

void exchange_note_scrubbed(struct exchange *exchange)
{
    if (exchange->url_key)
        write_back_remember(exchange->url_key);
    exchange->url_key = 0;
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
