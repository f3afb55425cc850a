/* A proxy's URL, a line end and a NO_PROXY list. A login has a colon, and a longer list bypasses no less. */
#include "spec/proxy.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    AUTO_BUF struct buf longer = { 0 };
    struct proxy proxy = { 0 };

    if (proxy_parse(span_next(&input, '\n'), &proxy, NULL) < 0) {
        REQUIRE(!proxy.is_set && !proxy.login);
        return;
    }
    REQUIRE(proxy.at.port && (!proxy.login || span_has(secret_expose(proxy.login), ':')));
    secret_free(proxy.login);
    buf_add_string(&longer, "other.test,");
    buf_add(&longer, input);
    if (proxy_is_bypassed(input, proxy.at.name.text, &proxy.at.address, proxy.at.port))
        REQUIRE(proxy_is_bypassed(buf_span(&longer), proxy.at.name.text, &proxy.at.address, proxy.at.port));
}
