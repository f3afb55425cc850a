/* The one growable array. Its capacity is implied: the count, rounded up to a power of two. */
#include "base/macro.h"

#include <string.h>

void *array_append(void *array_pointer, size_t *count, size_t element_size)
{
    char *array;

    memcpy(&array, array_pointer, sizeof(array));
    if ((*count & (*count - 1)) == 0) {
        array = reallocarray(array, *count ? *count * 2 : 1, element_size);
        if (!array)
            return NULL;
        memcpy(array_pointer, &array, sizeof(array));
    }
    return memset(array + (*count)++ * element_size, 0, element_size);
}
