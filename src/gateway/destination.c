#include "gateway/destination.h"

#include "gateway/dns/pins.h"

struct query destination_query(const struct destination *destination)
{
    return (struct query){
        .name = destination->name.text[0] && !destination->to_host ? destination->name.text : NULL,
        .name_is_claimed = destination->name_is_claimed,
        .address = destination->is_synthetic || destination->to_host ? NULL : &destination->at.address,
        .to_host = destination->to_host,
        .udp = destination->udp,
        .port = destination->at.port,
    };
}

struct destination destination_of_host(uint16_t port, bool udp)
{
    struct destination destination = { .at.port = port, .to_host = true, .udp = udp, .name = { "localhost" } };

    destination.at.address = address_constant("127.0.0.1");
    return destination;
}

struct decision destination_decide(struct gateway *gateway, const struct destination *destination)
{
    struct query query = destination_query(destination);

    return gateway_decide(gateway, &query);
}

void destination_resolve(struct gateway *gateway, const struct endpoint *dialled, bool udp, struct destination *out)
{
    struct address host = pins_address_of_host();
    bool is_allowed = false;

    *out = address_equal(&dialled->address, &host) ? destination_of_host(dialled->port, udp)
                                                   : (struct destination){ .at = *dialled, .udp = udp };
    for (const struct pin *pin = NULL;
         !out->to_host && !is_allowed && (pin = pins_next_at(gateway->pins, &dialled->address, pin));) {
        struct destination named = { *dialled, pins_is_synthetic(&dialled->address), .udp = udp, .name = pin->name };

        is_allowed = decision_allows(destination_decide(gateway, &named));
        if (is_allowed || !out->name.text[0])
            *out = named;
    }
}

void destination_claim(struct gateway *gateway, struct destination *destination, const struct name *name)
{
    if (destination->to_host || (name_equal(name, &destination->name) && !destination->name_is_claimed))
        return;
    /* If the guest gives no name, deny rules still apply to the name that is pinned to the address. */
    if (name->text[0])
        destination->name = *name;
    destination->name_is_claimed = !name->text[0] || !pins_has(gateway->pins, name, &destination->at.address);
    /* A synthetic address means nothing without its name. It lies in a protected range, and is refused as such. */
    if (destination->name_is_claimed)
        destination->is_synthetic = false;
}

void destination_add_host(const struct destination *destination, struct buf *out)
{
    bool by_name = destination->name.text[0] && !destination->name_is_claimed;

    buf_add_string(out, by_name ? destination->name.text : address_host_text(&destination->at.address).text);
}
