/*
 * The get of every message: what it takes can be put again, and that is taken unchanged. The first three bytes choose
 * the message, its type and how many descriptors come with it.
 */
#include "../tests/unit/proto/messages.h"
#include "fuzz.h"

#define ROW(name) copy_##name,

static void fuzz(struct span input)
{
    static int (*const copiers[])(struct message * in, struct message * out) = { EACH_MESSAGE(ROW) };
    int (*copy)(struct message *, struct message *) = copiers[take_byte(&input) % COUNT(copiers)];
    uint8_t type = take_byte(&input);
    AUTO_MESSAGE struct message given = { .type = type < 0x80 ? type : WORK_UNPACK + (type & 7U) };
    AUTO_MESSAGE struct message first = { .type = given.type };
    AUTO_MESSAGE struct message second = { .type = given.type };
    struct hushbox_event event;
    struct error text;

    fill_fds(&given, take_byte(&input) % 16);
    buf_add(&given.body, input);
    if (control_event_get(&given, &event, &text) == 0)
        REQUIRE(!strchr(event.message, '\033'));
    if (copy(&given, &first) < 0)
        return;
    REQUIRE(copy(&first, &second) == 0 && same(&first.body, &second.body));
}
