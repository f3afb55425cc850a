/*
 * The loop of the keeper and the agent. Each turn says afresh what it waits for, so no callback can outlive its
 * object: poller_begin(), poller_add() for each descriptor, poller_wait(), then poller_ready() with each slot.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct poller {
    struct pollfd *entries;
    size_t count, capacity;
    bool failed;
};

/* 0 is no slot, so that a zeroed object is never ready. */
typedef size_t poller_slot;

void poller_free(struct poller *poller);
void poller_begin(struct poller *poller);
/* A negative `fd` gives no slot. With no `events`, only a hang-up or an error is waited for. */
poller_slot poller_add(struct poller *poller, int fd, short events);
/* `deadline_ms` is on clock_now_ms(); 0 waits for ever. */
int poller_wait(struct poller *poller, uint64_t deadline_ms);
bool poller_ready(const struct poller *poller, poller_slot slot);
bool poller_hung_up(const struct poller *poller, poller_slot slot);
