/* The pure parts of what the gateway does to a request and its response. */
#include "credential/brokered/credential_header.h"
#include "gateway/http/override.h"
#include "gateway/http/range.h"
#include "gateway/protocol.h"
#include "gateway/tls/ca.h"
#include "unit.h"

#include <inttypes.h>

#define DAY_SECONDS (24L * 60 * 60)

static void credential_headers_are_told_by_whole_words(void **state)
{
    static const char *const rows[] = {
        [true] =
            "Authorization X-API-Key x-goog-api-key apikey DOAPIKEY PRIVATE-TOKEN X-Auth-Email X_Auth_Token Cookie "
            "X-ShopifyAccessToken CF-Access-Client-Secret APCA-API-KEY-ID X-RapidAPI-Key X-Amz-Security-Token "
            "Grpc-Metadata-Authorization",
        [false] = "X-Amz-Meta-Author X-Amz-Meta-Key X-Goog-Meta-Token Idempotency-Key X-Keywords X-Monkey X-Hotkey "
                  "X-Author X-Authority X-Secretary X-Tokenizer Surrogate-Key X-Ms-Continuation-Token Lock-Token "
                  "X-Auth-Request-Redirect X-Api-Key-Name User-Agent -",
    };

    for (size_t carries = 0; carries < COUNT(rows); carries++) {
        for (struct span rest = span_of(rows[carries]); rest.len;) {
            struct span name = span_next(&rest, ' ');

            check(header_carries_credentials(name) == carries, "%.*s", SPAN_ARG(name));
        }
    }
}

static void a_method_parameter_is_found_however_the_body_is_split(void **state)
{
    static const struct {
        const char *body;
        enum override_syntax syntax;
        bool is_found;
    } rows[] = {
        { "_method=DELETE", OVERRIDE_FORM, true },
        { "a=1&%5fMETHO%44=x", OVERRIDE_FORM, true },
        { "a=1;+%20.method=x", OVERRIDE_FORM, true },
        { "a&[_method]=x", OVERRIDE_FORM, true },
        { "_method%00junk=x", OVERRIDE_FORM, true },
        { "payment_method=card&a=_method&b=_method=x&_methods=x&a[_method]=x&_m%ethod=x", OVERRIDE_FORM, false },
        { "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE", OVERRIDE_MULTIPART, true },
        { "--b\nccontent-disposition: form-data;\n name = _method\n\nDELETE", OVERRIDE_MULTIPART, true },
        { "Content-Disposition: form-data; name='\\_method'\r\n", OVERRIDE_MULTIPART, true },
        { "Content-Disposition: form-data; name*=UTF-8''%5Fmethod; x\r\n", OVERRIDE_MULTIPART, true },
        { "Content-Disposition: form-data; name=\"page\"\r\n\r\n<input name=\"_method\">", OVERRIDE_MULTIPART, false },
        { "{\"a\": [{}], \"_method\" : 1}", OVERRIDE_JSON, true },
        { "{\"a\": \"\\\\\", \"\\u005fmethod\":1}", OVERRIDE_JSON, true },
        { "{\"a\": \"\\\"_method\\\":\", \"b\": {\"_method\": 1}, \"c\": \"_method\", \"_method x\": 1}",
          OVERRIDE_JSON },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct span body = span_of(rows[i].body);

        for (size_t cut = 0; cut <= body.len; cut++) {
            struct override_scan scan = { .syntax = rows[i].syntax };

            override_scan(&scan, span_head(body, cut));
            check(override_scan(&scan, span_skip(body, cut)) == rows[i].is_found, "row %zu", i);
        }
    }
}

/* What a server makes of a request for a file of `total` bytes. Returns false if there are none to send. */
static bool serve(const char *asked, uint64_t total, uint64_t *first, uint64_t *end)
{
    struct span rest = span_skip(span_of(asked), strlen("bytes="));
    bool has_first = span_to_number(span_next(&rest, '-'), UINT64_MAX, first);
    bool has_last = span_to_number(rest, UINT64_MAX, end);

    *first = has_first ? *first : total - MIN(total, *end);
    *end = has_first && has_last ? MIN(*end + 1, total) : total;
    return *first < *end;
}

static void the_guest_gets_its_range_and_each_byte_of_it_had_its_margins(void **state)
{
    static const char file[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    unsigned seed = 1;

    for (int round = 0; round < 20000; round++) {
        uint64_t total = 1 + (uint64_t)rand_r(&seed) % (sizeof(file) - 1), first, end, wanted_first, wanted_end;
        int low = rand_r(&seed) % 70, high = low + rand_r(&seed) % 30, form = rand_r(&seed) % 3;
        size_t margin = 1 + (size_t)rand_r(&seed) % 10, step = 1 + (size_t)rand_r(&seed) % 20;
        AUTO_HEAD struct http_head request;
        AUTO_HEAD struct http_head response;
        AUTO_BUF struct buf asked = { 0 };
        AUTO_BUF struct buf part = { 0 };
        AUTO_BUF struct buf got = { 0 };
        struct range range = { 0 };

        http_head_init(&request);
        http_head_init(&response);
        buf_printf(&asked, form == 0 ? "bytes=%d-%d" : form == 1 ? "bytes=%d-" : "bytes=-%d", low, high);
        request.method = SPAN("GET");
        http_head_add(&request, SPAN("Range"), buf_span(&asked));
        range_widen(&range, &request, margin);
        if (!serve(http_head_get(&request, "range").data, total, &first, &end))
            continue;
        buf_printf(&part, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, end - 1, total);
        response.status = 206;
        http_head_add(&response, SPAN("Content-Range"), buf_span(&part));
        check(range_narrow(&range, &response), "%s of %s", buf_string(&asked), buf_string(&part));
        for (struct span rest = span_make(file + first, end - first); rest.len; rest = span_skip(rest, step))
            buf_add(&got, range.trims ? range_trim(&range, span_head(rest, step)) : span_head(rest, step));
        if (!serve(buf_string(&asked), total, &wanted_first, &wanted_end)) {
            check(response.status == 416 && buf_len(&got) == 0, "%s of %s", buf_string(&asked), buf_string(&part));
            continue;
        }
        assert_holds(&got, span_make(file + wanted_first, wanted_end - wanted_first));
        assert_true((first == 0 || first + margin <= wanted_first) && (end == total || wanted_end + margin <= end));
    }
}

static void a_request_is_told_by_its_first_line_however_it_is_split(void **state)
{
    static const struct {
        const char *bytes;
        bool is_request;
    } rows[] = {
        { "\r\n\r\n  frob /x http/1.1\r\n", true }, { " GET  /old", true },       { "PRI * HTTP/2.0\r\n", true },
        { "*1\r\nGET / HTTP/1.1\r\n", false },      { "GET counter\r\n", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t cut = 0; cut <= strlen(rows[i].bytes); cut++) {
            struct first_line line = { 0 };

            check((sniff_first_line(&line, span_make(rows[i].bytes, cut)) ||
                   sniff_first_line(&line, span_of(rows[i].bytes + cut))) == rows[i].is_request,
                  "row %zu", i);
        }
    }
}

static bool is_valid_at(const X509 *certificate, time_t moment)
{
    return X509_cmp_time(X509_get0_notBefore(certificate), &moment) < 0 &&
           X509_cmp_time(X509_get0_notAfter(certificate), &moment) > 0;
}

static void certificates_follow_a_clock_that_jumps(void **state)
{
    static const long days[] = { 0, 400, 0, 60, -4000, 3 };
    struct ca *ca = ca_new();
    const unsigned char *der = (const unsigned char *)ca_certificate(ca).data;
    X509 *root = d2i_X509(NULL, &der, (long)ca_certificate(ca).len), *leaf;
    EVP_PKEY *key;

    for (size_t i = 0; i < COUNT(days); i++) {
        time_t now = time(NULL) + days[i] * DAY_SECONDS;

        check(ca_issue(ca, "api.test", now, &leaf, &key) && is_valid_at(leaf, now) && is_valid_at(root, now), "%zu", i);
        assert_false(is_valid_at(leaf, now - 300 * DAY_SECONDS));
    }
    X509_free(root);
    ca_free(ca);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credential_headers_are_told_by_whole_words),
        cmocka_unit_test(a_method_parameter_is_found_however_the_body_is_split),
        cmocka_unit_test(the_guest_gets_its_range_and_each_byte_of_it_had_its_margins),
        cmocka_unit_test(a_request_is_told_by_its_first_line_however_it_is_split),
        cmocka_unit_test(certificates_follow_a_clock_that_jumps),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
