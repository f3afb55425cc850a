/* Any file is read to its end, and any value that we quote reads back as itself, and as one entry. */
#include "fuzz.h"
#include "workspace/git/config.h"

static void fuzz(struct span input)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { .rest = input };
    AUTO_FREE char *value = span_dup(input);
    AUTO_BUF struct buf file = { 0 };

    while (git_config_next(&parser))
        REQUIRE(span_has(buf_span(&parser.key), '.') && buf_len(&parser.value) <= input.len);
    REQUIRE(parser.rest.len == 0);

    buf_add_string(&file, "[user]\nname = ");
    git_config_add_quoted(&file, value);
    parser.rest = buf_span(&file);
    REQUIRE(git_config_next(&parser) && span_is(buf_span(&parser.value), value) && !git_config_next(&parser));
}
