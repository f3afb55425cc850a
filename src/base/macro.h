/* Small helpers that every module uses. */
#pragma once

#include <stdbool.h>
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

/* Appends a copy of `value`. False without memory. */
#define PUSH(array, count, value) (APPEND(array, count) && ((array)[(count)-1] = (value), true))

/* Points `item` at each element in turn. An empty array may be NULL. The body must not make the array grow. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FOR_EACH(type, item, array, count) for (type *item = (array); (count) && item < (array) + (count); item++)

/* qsort() must not be given the NULL of an empty array. */
#define SORT(array, count, compare) ((count) ? qsort(array, count, sizeof(*(array)), compare) : (void)0)

void *array_append(void *array_pointer, size_t *count, size_t element_size);

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}
