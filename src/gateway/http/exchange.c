#include "gateway/http/exchange.h"

#include "gateway/report.h"

_Static_assert(LIMIT_HEAD_BYTES / KIB == 128 && LIMIT_HEAD_FIELDS == 512, "REASON_HEAD_TOO_LARGE names these");

void exchange_reset(struct exchange *exchange)
{
    filter_free(&exchange->upload);
    filter_free(&exchange->download);
    replacer_free(exchange->body_swap);
    replacer_free(exchange->json_swap);
    buf_free(&exchange->refusal);
    *exchange = (struct exchange){ .session = exchange->session };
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
