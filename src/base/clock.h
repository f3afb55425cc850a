#pragma once

#include <stdint.h>
#include <time.h>

/* Monotonic, and never 0, which therefore can mean "no deadline". */
static inline uint64_t clock_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000 + 1;
}

/* The earlier of two deadlines, either of which may be none. */
static inline uint64_t clock_earlier(uint64_t a_ms, uint64_t b_ms)
{
    return a_ms && (!b_ms || a_ms < b_ms) ? a_ms : b_ms;
}
