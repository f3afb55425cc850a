/* The readers of a reply that may mint a token, and of the request and the head that go with it. */
#include "../tests/unit/credential/minted_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    static const struct spec spec;
    uint8_t choice = take_byte(&input);
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_HEAD struct http_head head;

    REQUIRE(properties_hold(input, choice));

    http_head_init(&head);
    head.method = choice & 1 ? SPAN("GET") : SPAN("POST");
    head.target = input;
    http_head_add(&head, SPAN("authorization"), input);
    http_head_add(&head, SPAN("content-type"), input);
    http_head_add(&head, SPAN("location"), input);
    http_head_add(&head, SPAN("set-cookie"), input);
    if (!span_starts(input, "/") || url_path_parse(span_until(input, "?"), &path) < 0)
        return;

    struct purpose purpose = purpose_of(&head, &path, "api.test");
    purpose_add_body(&purpose, input);
    REQUIRE(!purpose.asks_for_token || purpose_choose_reading(&purpose, &head) == REPLY_HELD);
    capture_head(&(struct capture_job){ &spec, "KEY", &purpose }, &head, "api.test");
    minted_forget_all();
}
