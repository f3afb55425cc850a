#include "gateway/gateway.h"

#include "base/clock.h"
#include "spec/own_addresses.h"
#include "spec/public_suffix.h"

#define OWN_ADDRESSES_FRESH_MS 1000

struct decision gateway_decide(struct gateway *gateway, const struct query *query)
{
    struct query known = *query;
    uint64_t now_ms = clock_now_ms();

    if (now_ms >= gateway->own_addresses_read_ms + OWN_ADDRESSES_FRESH_MS &&
        own_addresses_refresh(&gateway->spec.policy.ranges) == 0)
        gateway->own_addresses_read_ms = now_ms;
    /* A connection has a name and no address only if the name is left for the proxy to resolve. */
    known.may_be_intranet = query->name && query->port && !query->address && gateway_has_proxy(gateway) &&
                            !public_suffix_is_in_public_dns(query->name);
    return policy_decide(&gateway->spec.policy, &known);
}

void event_add_ms(struct event *event, uint64_t timeout_ms)
{
    struct timeval timeout = { (time_t)(timeout_ms / 1000), (suseconds_t)(timeout_ms % 1000 * 1000) };

    event_add(event, &timeout);
}

void event_drop(struct event **event)
{
    if (*event)
        event_free(TAKE(*event));
}

void event_want(struct event *event, bool wanted)
{
    if (wanted == (event_pending(event, EV_READ | EV_WRITE, NULL) != 0))
        return;
    if (wanted)
        event_add(event, NULL);
    else
        event_del(event);
}
