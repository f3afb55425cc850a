/* Nothing that precedes a credential's line keeps it from being blanked, and a file without any is left as it is. */
#include "credential/redact.h"
#include "fuzz.h"

#define VALUE "made-up-7Qx"

static void check(bool (*redact)(struct span, struct buf *), struct span input, const char *line)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf clean = { 0 };

    REQUIRE(redact(input, &clean) || span_equal(buf_span(&clean), input));
    buf_add(&text, input);
    buf_printf(&text, "\n%s\n", line);
    buf_clear(&clean);
    REQUIRE(redact(buf_span(&text), &clean) && !span_contains(buf_span(&clean), SPAN(VALUE)));
}

static void fuzz(struct span input)
{
    if (span_contains(input, SPAN(VALUE)))
        return;
    check(redact_netrc, input, "password " VALUE);
    check(redact_settings, input, "//registry.test/:_authToken=" VALUE);
    check(redact_settings, input, "\turl = https://me:" VALUE "@git.test/");
}
