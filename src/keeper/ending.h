/*
 * A sandbox's end, which goes on in the loop like all else. The gateway passes on what the guest has sent, a VM writes
 * out its caches, and only then is the channel let go. A limit, a stop or a signal cuts the first of these short.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct sandbox;

struct ending {
    bool has_begun, has_let_go;
    bool is_for_channel; /* it began as the channel broke */
    const char *haste;   /* why there is no more waiting, as a clause; or NULL */
    unsigned interrupt_count;
    uint64_t flush_deadline_ms;
};

void ending_begin(struct sandbox *sandbox);
/* After each turn from then on. */
void ending_attend(struct sandbox *sandbox);
uint64_t ending_deadline(const struct sandbox *sandbox);
/* For a signal from its owner, once there is no command to take it. */
void ending_interrupt(struct sandbox *sandbox);
/* Whether its owner has insisted, so that even the guest's files are no longer waited for. */
bool ending_is_forced(const struct sandbox *sandbox);
/* The channel is no longer read. A guest whose files are yet to be copied ends with that. */
void ending_let_go(struct sandbox *sandbox);
