/* Deadlines for connections that are slow to send. */
#include "serve/http.h"

#include <sys/queue.h>
#include <sys/socket.h>

struct watched {
    LIST_ENTRY(watched) entry;
    int fd; /* borrowed */
    uint64_t deadline_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watched) all;

struct watched *watchdog_add(int fd)
{
    struct watched *watched = calloc(1, sizeof(*watched));

    if (!watched) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *watched = (struct watched){ .fd = fd, .deadline_ms = now_ms() + HTTP_IDLE_MS };
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&all, watched, entry);
    pthread_mutex_unlock(&lock);
    return watched;
}

void watchdog_remove(struct watched *watched)
{
    pthread_mutex_lock(&lock);
    if (watched)
        LIST_REMOVE(watched, entry);
    pthread_mutex_unlock(&lock);
    free(watched);
}

void watchdog_set(struct watched *watched, uint64_t deadline_ms)
{
    pthread_mutex_lock(&lock);
    if (watched)
        watched->deadline_ms = deadline_ms;
    pthread_mutex_unlock(&lock);
}

void watchdog_look(void)
{
    uint64_t at_ms = now_ms();

    pthread_mutex_lock(&lock);
    for (struct watched *watched = LIST_FIRST(&all); watched; watched = LIST_NEXT(watched, entry)) {
        if (!watched->deadline_ms || at_ms < watched->deadline_ms)
            continue;
        watched->deadline_ms = 0;
        shutdown(watched->fd, SHUT_RDWR);
        metrics_count_cut();
    }
    pthread_mutex_unlock(&lock);
}
