/* The host's /etc/resolv.conf and /etc/hosts. The gateway opens no file, so c-ares cannot read them once it runs. */
#pragma once

#include "base/buf.h"
#include "policy/name.h"

#define SETTINGS_MAX_SERVERS 8
#define SETTINGS_MAX_DOMAINS 32

struct dns_server {
    struct address address;
    char interface[16]; /* after the "%" of a link-local address */
};

struct dns_settings {
    struct dns_server servers[SETTINGS_MAX_SERVERS]; /* at least one */
    size_t server_count;
    struct buf domains; /* the search list, with a space after each */
    size_t ndots;
};

/* Fills a zeroed `out`. What it does not understand is skipped, as by the C library. */
void settings_parse(struct span resolv_conf, struct dns_settings *out);
void settings_free(struct dns_settings *settings);
/* The name to ask for at the attempt of that number, with the search list and a last dot. False when there is none. */
bool settings_search(const struct dns_settings *settings, const struct name *name, size_t attempt, struct buf *out);

/* Takes lines from `hosts` up to the next that has the name. */
bool settings_next_host(struct span *hosts, const struct name *name, struct address *out);
