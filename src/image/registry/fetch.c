#include "image/registry/fetch.h"

#include "base/clock.h"
#include "image/caller.h"
#include "image/limits.h"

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

static int follow(CURL **curl, const struct http_settings *settings, struct http_request request,
                  struct http_response *response, struct error *error)
{
    AUTO_BUF struct buf url = { 0 };

    for (unsigned count = 0; count <= LIMIT_REDIRECTS; count++) {
        int r = http_exchange(curl, settings, &request, response, error);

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

int fetch(CURL **curl, const struct http_settings *settings, const struct http_request *request, bool is_probe,
          struct http_response *response, struct error *error)
{
    for (unsigned tries = 1;; tries++) {
        uint64_t taken = request->sink->taken;
        int r = follow(curl, settings, *request, response, error);

        if (request->sink->taken - taken >= LIMIT_HEADWAY_BYTES)
            tries = 1;
        if (tries == LIMIT_TRIES || !(r < 0 ? response->may_pass : is_busy(response->status)) ||
            (is_probe && response->lacks_tls))
            return r;

        uint64_t pause_ms = MAX(response->retry_after_ms, LIMIT_FIRST_PAUSE_MS << (tries - 1));
        if ((r = caller_wait(-1, 0, clock_now_ms() + pause_ms)) != -ETIMEDOUT)
            return error_set(error, r, "go on");
    }
}
