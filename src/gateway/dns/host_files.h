/*
 * Follows /etc/resolv.conf and /etc/hosts. The gateway can see that one has changed, wherever its links lead, but only
 * the keeper can open it.
 */
#pragma once

#include "gateway/dns/settings.h"
#include "proto/gateway_messages.h"

#include <sys/stat.h>

struct host_file {
    int fd; /* -1 if there is no such file */
    struct stat seen;
    bool is_awaited;
};

struct host_files {
    struct host_file resolv_conf, hosts;
};

/* Before the gateway is confined. */
void host_files_open(struct host_files *files);
/* Asks the keeper for those that have changed, and returns whether there are any. */
bool host_files_check(struct host_files *files);
bool host_files_are_awaited(const struct host_files *files);
/* The keeper's answer. Takes over `fd`, which may be -1. */
void host_files_take(struct host_files *files, enum gateway_file which, int fd);
/* For an answer that does not come. The next check asks again. */
void host_files_give_up(struct host_files *files);
/* Adds nothing for a file that cannot be read. */
void host_file_read(const struct host_file *file, struct buf *out);
