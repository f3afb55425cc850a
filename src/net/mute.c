#include "net/mute.h"

#include <errno.h>
#include <netinet/in.h>

/* No client sends with this many hops to live. A socket filter would do the same, but takes a privilege. */
#define UNUSUAL_HOPS 255

int capture_mute(int fd, bool is_muted)
{
    int least_hops = is_muted ? UNUSUAL_HOPS : 0;

    /* This fails for an IPv4 socket, which has no need of it. */
    setsockopt(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &least_hops, sizeof(least_hops));
    return setsockopt(fd, IPPROTO_IP, IP_MINTTL, &least_hops, sizeof(least_hops)) < 0 ? -errno : 0;
}
