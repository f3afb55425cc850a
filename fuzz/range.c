/* Whatever a guest asks for and a server answers, no byte is kept that lacks its margin at the start. */
#include "gateway/http/range.h"
#include "fuzz.h"

#define MARGIN 16

static void fuzz(struct span input)
{
    AUTO_HEAD struct http_head request;
    AUTO_HEAD struct http_head response;
    struct range range = { 0 };

    http_head_init(&request);
    http_head_init(&response);
    request.method = SPAN("GET");
    http_head_add(&request, SPAN("Range"), span_next(&input, '\n'));
    response.status = 206;
    http_head_add(&response, SPAN("Content-Range"), input);
    range_widen(&range, &request, MARGIN);
    if (range_narrow(&range, &response) && range.starts_late)
        REQUIRE(range.trims && (range.keep_bytes == 0 || range.skip_bytes >= MARGIN));
}
