/* A hostile peer's frames: whatever they are, a sink is written no more than was sent, and other frames are bounded. */
#include "proto/channel.h"
#include "fuzz.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAX_BODY_BYTES 1024

static void fuzz(struct span input)
{
    struct channel channel;
    struct frame frame;
    int ends[2], written;
    size_t sent = 0;

    REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
    REQUIRE(channel_init(&channel, open("/dev/null", O_RDWR | O_CLOEXEC), MAX_BODY_BYTES) == 0);
    REQUIRE(channel_add_sink(&channel, 1, ends[1]) == 0);
    REQUIRE(channel_add_source(&channel, 2, open("/dev/null", O_RDONLY | O_CLOEXEC)) == 0);
    buf_add(&channel.in, input);
    while (channel_next(&channel, &frame) == 1)
        REQUIRE(frame.body.len <= MAX_BODY_BYTES && (frame.type < FRAME_DATA || frame.type > FRAME_RESET));
    while (frame_parse(&input, MAX_BODY_BYTES, &frame) == 1)
        sent += frame.type == FRAME_DATA && frame.id == 1 ? frame.body.len : 0;
    REQUIRE(ioctl(ends[0], FIONREAD, &written) == 0 && (size_t)written <= sent);
    channel_free(&channel);
    close(ends[0]);
}
