/* A push has the same commands however its body is split, and what is held is exactly what came. */
#include "credential/git_push/route.h"
#include "credential/git_push/upload.h"
#include "fuzz.h"

static void fuzz_head(struct span input)
{
    AUTO_HEAD struct http_head head;
    AUTO_BUF struct buf ref = { 0 };
    enum ref_change change;

    http_head_init(&head);
    head.method = SPAN("PATCH");
    head.target = span_next(&input, '\n');
    http_head_add(&head, SPAN("Destination"), input);
    REQUIRE(!span_contains(head.target, SPAN("git-receive-pack")) || push_route_of(&head) == ROUTE_MAYBE_PUSH);
    REQUIRE(push_route_changes_ref(&head, &ref, &change) || buf_len(&ref) == 0);
    REQUIRE(!git_ref_is_valid(buf_span(&ref)) || git_ref_pattern_is_valid(buf_span(&ref)));
}

static void fuzz(struct span input)
{
    size_t cut = take_byte(&input);
    AUTO(push_upload_free) struct push_upload whole = { 0 };
    AUTO(push_upload_free) struct push_upload pieces = { 0 };
    enum push_reading result = push_upload_take(&whole, input, true);
    enum push_reading in_pieces = push_upload_take(&pieces, span_head(input, cut), false);
    struct push_command command;

    fuzz_head(input);
    if (in_pieces == PUSH_INCOMPLETE)
        in_pieces = push_upload_take(&pieces, span_skip(input, cut), true);
    REQUIRE(result != PUSH_INCOMPLETE &&
            (result == in_pieces || result == PUSH_TOO_LARGE || in_pieces == PUSH_TOO_LARGE));
    if (result != PUSH_COMPLETE || in_pieces != PUSH_COMPLETE)
        return;
    REQUIRE(span_equal(buf_span(&whole.held), input) && same(&whole.commands.list, &pieces.commands.list));

    struct span rest = buf_span(&whole.commands.list);
    while (push_command_next(&rest, &command))
        REQUIRE(!span_has(command.ref, '\0') && (whole.inflater || span_contains(input, command.ref)));
    REQUIRE(rest.len == 0);
}
