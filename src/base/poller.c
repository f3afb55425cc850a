#include "base/poller.h"

#include "base/clock.h"
#include "base/macro.h"

#include <errno.h>
#include <limits.h>

void poller_free(struct poller *poller)
{
    free(poller->entries);
    *poller = (struct poller){ 0 };
}

void poller_begin(struct poller *poller)
{
    poller->count = 0;
}

poller_slot poller_add(struct poller *poller, int fd, short events)
{
    if (fd < 0)
        return 0;
    if (poller->count == poller->capacity) {
        size_t capacity = 2 * poller->capacity + 16;
        struct pollfd *entries = reallocarray(poller->entries, capacity, sizeof(*entries));

        if (!entries) {
            poller->failed = true;
            return 0;
        }
        poller->entries = entries;
        poller->capacity = capacity;
    }
    poller->entries[poller->count++] = (struct pollfd){ .fd = fd, .events = events };
    return poller->count;
}

int poller_wait(struct poller *poller, uint64_t deadline_ms)
{
    int timeout_ms = -1;

    if (poller->failed)
        return -ENOMEM;
    if (deadline_ms) {
        uint64_t now_ms = clock_now_ms();

        timeout_ms = deadline_ms <= now_ms ? 0 : (int)MIN(deadline_ms - now_ms, INT_MAX);
    }
    return poll(poller->entries, poller->count, timeout_ms) < 0 && errno != EINTR ? -errno : 0;
}

bool poller_ready(const struct poller *poller, poller_slot slot)
{
    return slot && slot <= poller->count && poller->entries[slot - 1].revents;
}

bool poller_hung_up(const struct poller *poller, poller_slot slot)
{
    return poller_ready(poller, slot) && (poller->entries[slot - 1].revents & (POLLHUP | POLLERR | POLLNVAL));
}
