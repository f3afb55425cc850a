/*
 * The addresses that the guest has been given for each name. A name rule opens only these pinned addresses. Pins
 * outlive their TTL, since clients keep addresses longer; past the limits, the least recently given are dropped.
 */
#pragma once

#include "policy/name.h"

#include <sys/queue.h>

struct pin {
    TAILQ_ENTRY(pin) entry;
    struct name name;
    struct address *addresses; /* the newest last */
    size_t count;
};

struct pins;

/* The pins last as long as the process. */
struct pins *pins_new(void);
int pins_add(struct pins *pins, const struct name *name, const struct address *address);
struct pin *pins_find(const struct pins *pins, const struct name *name);
bool pins_has(const struct pins *pins, const struct name *name, const struct address *address);
/* Iterates over the names pinned to an address, the most recently given first. Start with a NULL `after`. */
const struct pin *pins_next_at(const struct pins *pins, const struct address *address, const struct pin *after);

/* A name without a real address gets one from 240.0.0.0/4, which no rule opens and no server has. */
int pins_add_synthetic(struct pins *pins, const struct name *name, struct address *out);
bool pins_is_synthetic(const struct address *address);
struct address pins_address_of_host(void);
