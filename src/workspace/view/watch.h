/*
 * Learns from inotify what the host does in the folders that the guest has looked up. The kernel may cache what is in
 * a watched folder for good, and nothing of any other.
 *
 * inotify does not say who made a change. But the server has one thread, and reads the events before each request and
 * again after one that wrote. The first kind are all the host's. Of the second, those are the host's that leave a file
 * otherwise than the server knows it.
 */
#pragma once

#include "workspace/view/node.h"

/* How long the kernel may keep what it is told: where every change is heard of, and where most are. */
#define WATCH_SURE_SECONDS 31536000.0
#define WATCH_UNSURE_SECONDS 1.0

struct view_watch {
    int fd;         /* inotify's; -1 before watch_begin(), or if this sandbox gets none */
    int slot_fd;    /* has the lock that counts this instance */
    int bin_fds[2]; /* see watch_end() */
    struct chain_table items;
    size_t max_count;
};

/* Takes this sandbox's share of the user's inotify limits, which their editor needs too. Call before confinement. */
void watch_reserve(struct view_watch *watch);
/* Watches the folders that are known by now, and from now on each that is entered. */
void watch_begin(struct view *view);
/*
 * Call before the server exits. Closing an inotify instance makes the kernel wait about 10 ms, which would be in every
 * run's time. So this leaves it in a socket that holds only itself, for the kernel's collector to close.
 */
void watch_end(struct view_watch *watch);
/* Either descriptor may be negative. A failure leaves the folder unwatched. */
void watch_start(struct view *view, struct view_node *folder, int host_fd, int layer_fd);
void watch_folder(struct view *view, struct view_node *folder);
void watch_stop(struct view *view, struct view_node *folder);
/* How long the kernel may cache the folder and its entries, in seconds. */
double watch_lifetime(const struct view_node *folder);

enum watch_moment {
    WATCH_AFTER_HOST,
    WATCH_AFTER_GUEST,
};

void watch_drain(struct view *view, enum watch_moment moment);
