/* Whatever a certificate holds, the database is made of whole pages, as many as its header says. */
#include "fuzz.h"
#include "gateway/tls/guest_trust.h"
#include "store/ca_roots.h"

static void fuzz(struct span input)
{
    AUTO_BUF struct buf pem = { 0 };
    AUTO_BUF struct buf file = { 0 };

    for (unsigned copies = take_byte(&input) % 64; copies; copies--)
        roots_add_pem(&pem, input);
    nss_store_write(buf_span(&pem), &file);

    struct reader page_size = reader_of(span_skip(buf_span(&file), 16));
    struct reader page_count = reader_of(span_skip(buf_span(&file), 28));
    REQUIRE(!file.failed && buf_len(&file) == (size_t)wire_get_u16(&page_size) * wire_get_u32(&page_count));
}
