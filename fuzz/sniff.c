/* On a web port, how the first bytes are split up cannot turn a request or a hello into something that is relayed. */
#include "fuzz.h"
#include "gateway/http/http1.h"
#include "gateway/protocol.h"

static void fuzz(struct span input)
{
    size_t cut = take_byte(&input);
    AUTO_HEAD struct http_head head;
    struct hello hello, early_hello;
    struct name name;
    enum sniffed early = sniff(span_head(input, cut), true, &early_hello), whole = sniff(input, true, &hello);

    if (early == SNIFFED_TLS || early == SNIFFED_SSH)
        REQUIRE(whole == early && name_equal(&hello.server_name, &early_hello.server_name));
    if (whole == SNIFFED_TLS) {
        REQUIRE(early == SNIFFED_TLS || early == SNIFFED_TOO_LITTLE);
        REQUIRE(sniff(input, false, &hello) == SNIFFED_TLS);
        REQUIRE(!hello.server_name.text[0] ||
                (name_parse(span_of(hello.server_name.text), &name) && name_equal(&name, &hello.server_name)));
    }
    struct first_line in_pieces = { 0 }, at_once = { 0 };
    bool is_request = sniff_first_line(&at_once, input);
    REQUIRE(is_request == (sniff_first_line(&in_pieces, span_head(input, cut)) ||
                           sniff_first_line(&in_pieces, span_skip(input, cut))));
    http_head_init(&head);
    if (http1_parse_request(input, &head) > 0)
        REQUIRE(whole == SNIFFED_HTTP1 && is_request);
}
