#include "gateway/http/exchange.h"

#include "gateway/http/write_back.h"
#include "gateway/report.h"

_Static_assert(LIMIT_HEAD_BYTES / KIB == 128 && LIMIT_HEAD_FIELDS == 512, "REASON_HEAD_TOO_LARGE names these");

void exchange_reset(struct exchange *exchange)
{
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

void exchange_note_scrubbed(struct exchange *exchange)
{
    if (exchange->url_key)
        write_back_remember(exchange->url_key);
    exchange->url_key = 0;
}

unsigned exchange_refuse_request(struct exchange *exchange, unsigned status, const char *reason)
{
    struct connection *connection = exchange->session->connection;
    struct query query = destination_query(&connection->destination);
    struct record record = { .event = "request", .query = &query, .reason = reason };

    report_decision(connection->gateway, &record);
    report_explain(&record, &exchange->refusal);
    return status;
}

unsigned exchange_refuse_response(struct exchange *exchange, const char *reason)
{
    report_connection_failure(exchange->session->connection, "a response was not passed on: %s", reason);
    buf_printf(&exchange->refusal, "the response was not passed on: %s", reason);
    return 502;
}
