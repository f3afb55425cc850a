/* Parses the host's /etc/resolv.conf and /etc/hosts, which c-ares cannot open once the gateway is confined. */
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

/* Fills a zeroed `out`. Lines that are not understood are skipped, as the C library skips them. */
void settings_parse(struct span resolv_conf, struct dns_settings *out);
void settings_free(struct dns_settings *settings);
/* Adds the full name, with a final dot, for step `attempt` along the search list. False past the last step. */
bool settings_search(const struct dns_settings *settings, const struct name *name, size_t attempt, struct buf *out);

/* Consumes `hosts` through the next line that lists `name`, and gives that line's address. False at the end. */
bool settings_next_host(struct span *hosts, const struct name *name, struct address *out);
