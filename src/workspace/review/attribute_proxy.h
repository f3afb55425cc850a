/*
 * Does base/attributes.h's work for a helper that enters a user namespace. There the caller's groups, and the users
 * that an ACL names, have no ids, so a child stays outside and is handed the two files.
 */
#pragma once

#include "base/process.h"

/* Zeroed, it does the work in this process. */
struct attribute_proxy {
    struct process process;
    int fd;
};

/* Before the namespace is entered. */
int attribute_proxy_start(struct attribute_proxy *proxy, struct error *error);
void attribute_proxy_end(struct attribute_proxy *proxy);
/* As attributes_keep(). */
int attribute_proxy_keep(const struct attribute_proxy *proxy, int old_fd, int new_fd);
