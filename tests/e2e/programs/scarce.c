/*
 * A library to preload, which fails allocations as the file PLAN says. A test can rewrite that while a program runs.
 *
 * Only the first allocation of each call path is counted, so that a loop weighs no more than any other place.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef PLAN
#define PLAN "plan"
#endif
#define PATH_SLOTS 65536

/* One for each program, in the order of `programs`. */
struct plan {
    int64_t count;  /* so far */
    int64_t moment; /* the one that fails, or 0 */
    int64_t lasts;  /* whether all that follow fail too */
    char asker[64]; /* the file of the code that asked for the one that failed */
    uint8_t is_seen[PATH_SLOTS];
};

static const char *const programs[] = { "hushbox",       "hushbox-keeper", "hushbox-gateway",
                                        "hushbox-image", "hushbox-tree",   "hushbox-view" };
static struct plan *plan;
static uintptr_t stack_top;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);

__attribute__((constructor)) static void begin(void)
{
    size_t count = sizeof(programs) / sizeof(programs[0]);
    int fd = open(PLAN, O_RDWR);
    struct plan *plans = mmap(NULL, count * sizeof(*plans), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (plans == MAP_FAILED)
        abort();
    close(fd);
    stack_top = (uintptr_t)__builtin_frame_address(0);
    for (size_t i = 0; i < count; i++)
        if (strcmp(program_invocation_short_name, programs[i]) == 0)
            plan = &plans[i];
}

/* The depth of the stack and the caller's place in its page tell paths apart, wherever the program was loaded. */
static bool fails(const void *caller)
{
    uintptr_t path = (stack_top - (uintptr_t)__builtin_frame_address(0)) / 16 * 4099 + (uintptr_t)caller % 4096;
    Dl_info info;

    if (!plan)
        return false;
    if (!(plan->lasts && plan->count >= plan->moment) &&
        (__atomic_exchange_n(&plan->is_seen[path % PATH_SLOTS], 1, __ATOMIC_RELAXED) ||
         __atomic_add_fetch(&plan->count, 1, __ATOMIC_RELAXED) != plan->moment))
        return false;
    if (!plan->asker[0] && dladdr(caller, &info))
        strncpy(plan->asker, basename(info.dli_fname), sizeof(plan->asker) - 1);
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return size && fails(__builtin_return_address(0)) ? NULL : __libc_realloc(ptr, size);
}
