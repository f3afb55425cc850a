#include "spec/own_addresses.h"

#include <errno.h>
#include <ifaddrs.h>

int own_addresses_refresh(struct ranges *ranges)
{
    struct networks found = { 0 };
    struct ifaddrs *interfaces;
    int r = 0;

    if (getifaddrs(&interfaces) < 0)
        return -errno;
    for (const struct ifaddrs *entry = interfaces; entry && r == 0; entry = entry->ifa_next) {
        struct endpoint endpoint;

        if (entry->ifa_addr && endpoint_from_socket(entry->ifa_addr, &endpoint))
            r = networks_add(&found, &(struct network){ endpoint.address, 128 });
    }
    freeifaddrs(interfaces);
    networks_free(r < 0 ? &found : &ranges->own);
    if (r == 0)
        ranges->own = found;
    return r;
}
