#include "serve/metrics.h"

#include <stdatomic.h>

#define STATUS_MAX 600

static const uint64_t bounds_ms[] = { 5, 25, 100, 500, 2500, 10000, 60000 };
static atomic_ullong by_status[STATUS_MAX], by_time[COUNT(bounds_ms) + 1], total_ms, cut_count;
static atomic_int connection_count;

void metrics_count_request(unsigned status, uint64_t elapsed_ms)
{
    size_t bucket = 0;

    while (bucket < COUNT(bounds_ms) && elapsed_ms > bounds_ms[bucket])
        bucket++;
    by_status[status % STATUS_MAX]++;
    by_time[bucket]++;
    total_ms += elapsed_ms;
}

void metrics_count_connection(int change)
{
    connection_count += change;
}

void metrics_count_cut(void)
{
    cut_count++;
}

static void print_heading(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP hushbox_%s %s\n# TYPE hushbox_%s %s\n", name, help, name, type);
}

void metrics_print(struct buf *out)
{
    unsigned long long count = 0;

    print_heading(out, "http_requests_total", "counter", "Requests that were answered, by status.");
    for (unsigned status = 0; status < STATUS_MAX; status++)
        if (by_status[status])
            buf_printf(out, "hushbox_http_requests_total{code=\"%u\"} %llu\n", status, by_status[status] + 0);
    print_heading(out, "http_request_duration_seconds", "histogram",
                  "From a request's head to the start of its reply.");
    for (size_t i = 0; i < COUNT(bounds_ms); i++)
        buf_printf(out, "hushbox_http_request_duration_seconds_bucket{le=\"%g\"} %llu\n", (double)bounds_ms[i] / 1000,
                   count += by_time[i]);
    count += by_time[COUNT(bounds_ms)];
    buf_printf(out, "hushbox_http_request_duration_seconds_bucket{le=\"+Inf\"} %llu\n", count);
    buf_printf(out, "hushbox_http_request_duration_seconds_sum %.3f\n", (double)total_ms / 1000);
    buf_printf(out, "hushbox_http_request_duration_seconds_count %llu\n", count);
    print_heading(out, "http_connections", "gauge", "Open connections.");
    buf_printf(out, "hushbox_http_connections %d\n", connection_count + 0);
    print_heading(out, "http_connections_cut_total", "counter", "Connections that were closed for being idle or slow.");
    buf_printf(out, "hushbox_http_connections_cut_total %llu\n", cut_count + 0);
}
