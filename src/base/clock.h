/* Time in milliseconds: monotonic for deadlines, and of the day for records. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* Monotonic, and never 0, which therefore can mean "no deadline". */
static inline uint64_t clock_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000 + 1;
}

static inline bool clock_is_due(uint64_t deadline_ms)
{
    return deadline_ms && clock_now_ms() >= deadline_ms;
}

/* The time of day, in milliseconds since 1970. */
static inline uint64_t clock_wall_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* The earlier of two deadlines, either of which may be none. */
static inline uint64_t clock_earlier(uint64_t a_ms, uint64_t b_ms)
{
    return a_ms && (!b_ms || a_ms < b_ms) ? a_ms : b_ms;
}
