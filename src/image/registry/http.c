#include "image/registry/http.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "image/caller.h"
#include "image/limits.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

#define RECEIVE_BYTES (256L * 1024)

struct curl_exchange {
    CURL *curl;
    const struct http_settings *settings;
    const struct proxy *proxy; /* or NULL */
    struct curl_slist *headers;
    struct http_sink *sink;
    struct http_response *response;
    uint64_t header_bytes, body_bytes;
    unsigned challenges;
    bool has_whole_head;
    int result;  /* the failure of a callback that ended the exchange */
    int refusal; /* why an address was refused; counts only if no other address answers */
    struct error *error;
    char detail[CURL_ERROR_SIZE];
};

void http_response_free(struct http_response *response)
{
    buf_free(&response->location);
    buf_free(&response->error_body);
    challenge_free(&response->challenge);
    *response = (struct http_response){ 0 };
}

/* The address is checked as libcurl is about to dial it, so no second look-up can change it. */
static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *peer)
{
    struct curl_exchange *exchange = context;
    const struct http_settings *settings = exchange->settings;
    struct endpoint endpoint;
    int r = 0;

    if (purpose != CURLSOCKTYPE_IPCXN || !endpoint_from_socket(&peer->addr, &endpoint))
        return CURL_SOCKET_BAD;
    if (!exchange->proxy)
        r = origin_check(&exchange->response->from, &endpoint.address, &settings->registry,
                         &settings->spec->policy.ranges, exchange->error);
    if (r == 0)
        return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
    exchange->refusal = r;
    return CURL_SOCKET_BAD;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct curl_exchange *exchange = context;
    struct span value = span_make(bytes, size * count), name = span_next(&value, ':');

    if ((exchange->header_bytes += size * count) > LIMIT_HEADER_BYTES) {
        exchange->result = error_refuse(exchange->error, "%s sent more than %zu KiB of headers; tell whoever runs it",
                                        origin_text(&exchange->response->from.at).text, LIMIT_HEADER_BYTES / KIB);
        return 0;
    }
    exchange->has_whole_head = span_is(name, "\r\n") || span_is(name, "\n");
    if (span_is_nocase(name, "WWW-Authenticate") && exchange->challenges++ < LIMIT_CHALLENGES)
        challenge_read(span_trim(value), &exchange->response->challenge);
    else if (span_is_nocase(name, "Docker-Content-Digest"))
        digest_parse(span_trim(value), &exchange->response->digest);
    return size * count;
}

static int deliver(struct curl_exchange *exchange, struct span bytes)
{
    struct http_sink *sink = exchange->sink;
    uint64_t at = exchange->body_bytes;

    exchange->body_bytes += bytes.len;
    if (sink->document) {
        if (exchange->body_bytes > sink->max_bytes)
            return error_refuse(exchange->error, "%s sent a document larger than %zu MiB; check the image's name",
                                origin_text(&exchange->response->from.at).text, sink->max_bytes / MIB);
        buf_add(sink->document, bytes);
        return sink->document->failed ? error_memory(exchange->error) : 0;
    }
    /* A server that ignores Range starts over. */
    if (exchange->response->status == 200 && at < sink->taken)
        bytes = span_skip(bytes, (size_t)MIN(sink->taken - at, bytes.len));
    sink->taken += bytes.len;
    return sink->take(sink->context, bytes, exchange->error);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct curl_exchange *exchange = context;
    struct http_response *response = exchange->response;
    struct span part = span_make(bytes, size * count);

    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &response->status);
    if (http_is_success(response))
        return (exchange->result = deliver(exchange, part)) < 0 ? 0 : part.len;
    part = span_head(part, LIMIT_ERROR_BODY_BYTES - buf_len(&response->error_body));
    buf_add(&response->error_body, part);
    return response->error_body.failed ? 0 : part.len;
}

static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    struct curl_exchange *exchange = context;

    (void)to_get, (void)got, (void)to_send, (void)sent;
    if (exchange->result == 0)
        exchange->result = caller_check(exchange->error);
    return exchange->result < 0;
}

static bool add_header(struct curl_exchange *exchange, const char *name, struct span value)
{
    AUTO_BUF struct buf line = { 0 };

    if (value.len == 0)
        return true;
    buf_printf(&line, "%s: %.*s", name, SPAN_ARG(value));

    struct curl_slist *longer = line.failed ? NULL : curl_slist_append(exchange->headers, buf_string(&line));
    if (longer)
        exchange->headers = longer;
    return longer;
}

static const struct proxy *choose_proxy(const struct spec *spec, const struct origin *target)
{
    const struct authority *at = &target->at;
    bool has_name = at->name.text[0];

    if (!spec->proxies[PROXY_FOR_TLS].is_set || origin_is_loopback(target) ||
        proxy_is_bypassed(spec_no_proxy(spec), has_name ? at->name.text : NULL, has_name ? NULL : &at->address,
                          at->port))
        return NULL;
    return &spec->proxies[PROXY_FOR_TLS];
}

#define SET(option, value) (curl_easy_setopt(exchange->curl, CURLOPT_##option, value) == CURLE_OK)

static bool set_proxy(struct curl_exchange *exchange)
{
    const struct proxy *proxy = exchange->proxy;
    AUTO_BUF struct buf login = { 0 };

    if (!proxy)
        return SET(PROXY, "");
    if (proxy->login) {
        struct span password = secret_expose(proxy->login);

        percent_encode(&login, span_next(&password, ':'));
        buf_add_char(&login, ':');
        percent_encode(&login, password);
        if (login.failed || !SET(PROXYUSERPWD, buf_string(&login)))
            return false;
    }

    struct origin_text at = origin_text(&proxy->at);
    return SET(PROXY, at.text) && SET(SUPPRESS_CONNECT_HEADERS, 1L);
}

static bool set_request(struct curl_exchange *exchange, const struct http_request *request)
{
    char range[32] = "";

    if (request->sink->taken)
        snprintf(range, sizeof(range), "bytes=%" PRIu64 "-", request->sink->taken);
    return add_header(exchange, "Accept", span_of(request->accept)) && add_header(exchange, "Range", span_of(range)) &&
           add_header(exchange, "Authorization", request->authorization) && SET(HTTPHEADER, exchange->headers) &&
           SET(URL, request->url) && SET(USERAGENT, "hushbox/" HUSHBOX_VERSION) &&
           (request->form.len == 0 ||
            (SET(POSTFIELDSIZE, (long)request->form.len) && SET(POSTFIELDS, request->form.data)));
}

/* Uses HTTP/1.1: each thread has a connection of its own, so HTTP/2 would gain nothing. */
static bool set_transport(struct curl_exchange *exchange)
{
    struct curl_blob roots = { (void *)exchange->settings->roots.data, exchange->settings->roots.len,
                               CURL_BLOB_NOCOPY };

    return SET(CAINFO_BLOB, &roots) && SET(CAINFO, NULL) && SET(CAPATH, NULL) &&
           SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(NOSIGNAL, 1L) && SET(BUFFERSIZE, RECEIVE_BYTES) && SET(CONNECTTIMEOUT, LIMIT_CONNECT_SECONDS) &&
           SET(LOW_SPEED_LIMIT, LIMIT_STALL_BYTES_PER_SECOND) && SET(LOW_SPEED_TIME, LIMIT_STALL_SECONDS) &&
           SET(ERRORBUFFER, exchange->detail) && SET(OPENSOCKETFUNCTION, on_socket) && SET(OPENSOCKETDATA, exchange) &&
           SET(HEADERFUNCTION, on_header) && SET(HEADERDATA, exchange) && SET(WRITEFUNCTION, on_body) &&
           SET(WRITEDATA, exchange) && SET(XFERINFOFUNCTION, on_tick) && SET(XFERINFODATA, exchange) &&
           SET(NOPROGRESS, 0L);
}

static int explain(const struct curl_exchange *exchange, CURLcode code)
{
    struct http_response *response = exchange->response;
    struct origin_text target = origin_text(&response->from.at);
    const char *cure = "try again";
    long tunnel = 0;

    curl_easy_getinfo(exchange->curl, CURLINFO_HTTP_CONNECTCODE, &tunnel);
    if (tunnel >= 300) {
        response->is_transient = tunnel >= 500;
        return error_report(exchange->error, -ECONNREFUSED, "the proxy refuses %s with status %ld; %s", target.text,
                            tunnel, tunnel == 407 ? "check the login in its URL" : "ask whoever runs it");
    }
    switch (code) {
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        if (exchange->refusal < 0)
            return exchange->refusal;
        cure = exchange->proxy ? "check the proxy's address"
                               : "check the image's name and the network, or add --upstream-proxy URL";
        break;
    case CURLE_PEER_FAILED_VERIFICATION:
        cure = "if a CA of your own signed its certificate, add --upstream-ca FILE";
        break;
    case CURLE_SSL_CONNECT_ERROR:
        response->is_transient = response->lacks_tls = true;
        cure = "a registry must speak HTTPS unless it is on loopback";
        break;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
        response->is_transient = true;
        break;
    default:
        break;
    }
    return error_report(exchange->error, code == CURLE_COULDNT_CONNECT ? -ECONNREFUSED : -EIO,
                        "cannot fetch from %s: %s; %s", target.text,
                        exchange->detail[0] ? exchange->detail : curl_easy_strerror(code), cure);
}

static int perform(struct curl_exchange *exchange)
{
    struct http_response *response = exchange->response;
    CURLcode code = curl_easy_perform(exchange->curl);
    const char *location = NULL;
    curl_off_t seconds = 0;

    if (exchange->result < 0)
        return exchange->result;
    /* libcurl takes a connection that ends within the head for a response with no body. */
    if (code == CURLE_OK && !exchange->has_whole_head && !exchange->body_bytes)
        code = CURLE_PARTIAL_FILE;
    /* A write error means that the body of an error went on too long. */
    if (code != CURLE_OK && !(code == CURLE_WRITE_ERROR && !http_is_success(response)))
        return explain(exchange, code);
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &response->status);
    curl_easy_getinfo(exchange->curl, CURLINFO_REDIRECT_URL, &location);
    curl_easy_getinfo(exchange->curl, CURLINFO_RETRY_AFTER, &seconds);
    response->retry_after_ms = (uint64_t)MIN(MAX(seconds, 0), LIMIT_PAUSE_MS / 1000) * 1000;
    buf_add(&response->location, span_of(location));
    return response->location.failed ? error_memory(exchange->error) : 0;
}

static int exchange_once(CURL **curl, const struct http_settings *settings, const struct http_request *request,
                         struct http_response *response, struct error *error)
{
    struct curl_exchange exchange = {
        .settings = settings, .sink = request->sink, .response = response, .error = error
    };
    int r;

    http_response_free(response);
    if (!origin_parse(request->url, &response->from))
        return error_refuse(error, "the registry points to what is no plain https:// URL; do not trust this registry");
    if ((r = origin_check(&response->from, NULL, &settings->registry, &settings->spec->policy.ranges, error)) < 0)
        return r;
    if (!*curl && !(*curl = curl_easy_init()))
        return error_memory(error);
    if (request->sink->document)
        buf_clear(request->sink->document);
    exchange.curl = *curl;
    exchange.proxy = choose_proxy(settings->spec, &response->from);
    if (set_transport(&exchange) && set_proxy(&exchange) && set_request(&exchange, request))
        r = perform(&exchange);
    else
        r = error_refuse(error, "cannot set up libcurl; it must be 7.77 or later, and built with OpenSSL");
    curl_easy_reset(*curl);
    for (struct curl_slist *header = exchange.headers; header; header = header->next)
        explicit_bzero(header->data, strlen(header->data));
    curl_slist_free_all(exchange.headers);
    return r;
}

static bool is_redirect(const struct http_response *response)
{
    long status = response->status;

    return ((status >= 301 && status <= 303) || status == 307 || status == 308) && buf_len(&response->location);
}

static bool is_same_origin(const char *url, const char *other_url)
{
    struct origin one, other;

    return origin_parse(url, &one) && origin_parse(other_url, &other) && origin_equal(&one, &other);
}

static int follow_redirects(CURL **curl, const struct http_settings *settings, struct http_request request,
                            struct http_response *response, struct error *error)
{
    AUTO_BUF struct buf url = { 0 };

    for (unsigned count = 0; count <= LIMIT_REDIRECTS; count++) {
        int r = exchange_once(curl, settings, &request, response, error);

        if (r < 0 || !is_redirect(response))
            return r;
        if (!is_same_origin(request.url, buf_string(&response->location)))
            request.authorization = request.form = SPAN("");
        buf_clear(&url);
        buf_add(&url, buf_span(&response->location));
        if (url.failed)
            return error_memory(error);
        request.url = buf_string(&url);
    }
    return error_refuse(error, "the registry redirects more than %d times; tell whoever runs it", LIMIT_REDIRECTS);
}

static bool is_busy(long status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

int http_fetch(CURL **curl, const struct http_settings *settings, const struct http_request *request, bool is_probe,
               struct http_response *response, struct error *error)
{
    for (unsigned tries = 1;; tries++) {
        uint64_t taken = request->sink->taken;
        int r = follow_redirects(curl, settings, *request, response, error);

        if (request->sink->taken - taken >= LIMIT_HEADWAY_BYTES)
            tries = 1;
        if (tries == LIMIT_TRIES || !(r < 0 ? response->is_transient : is_busy(response->status)) ||
            (is_probe && response->lacks_tls))
            return r;

        uint64_t pause_ms = MAX(response->retry_after_ms, LIMIT_FIRST_PAUSE_MS << (tries - 1));
        if ((r = caller_wait(-1, 0, clock_now_ms() + pause_ms)) != -ETIMEDOUT)
            return error_set(error, r, "go on");
    }
}
