/* Small helpers that every module uses. */
#pragma once

#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define AUTO(destructor) __attribute__((cleanup(destructor)))
#define AUTO_FREE AUTO(free_pointee)

/* Moves a pointer out of its owner, which is left NULL. */
#define TAKE(pointer) \
    ({ \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL; \
        taken_; \
    })

/* Grows `array` by one zeroed element and yields it, or NULL without memory. Earlier element pointers go stale. */
#define APPEND(array, count) ((__typeof__(array))array_append(&(array), &(count), sizeof(*(array))))

void *array_append(void *array_pointer, size_t *count, size_t element_size);

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}
