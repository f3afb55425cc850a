#include "gateway/postgres/targets.h"

#include "gateway/dns/pins.h"

/* A rule for methods or paths is about HTTP, and holds its host to that. */
static bool is_open(struct gateway *gateway, const struct destination *destination)
{
    struct decision decision = destination_decide(gateway, destination);

    return decision_allows(decision) && !decision.per_request;
}

static bool binds_at(struct gateway *gateway, const struct spec_secret *secret, const struct destination *destination,
                     struct destination *as)
{
    struct query query = destination_query(destination);

    for (size_t i = 0; i < secret->target_count; i++) {
        const struct rule *target = &gateway->spec.policy.rules[secret->targets[i]];

        if (rule_is_http(target) || !policy_target_binds(&gateway->spec.policy, target, &query) ||
            !is_open(gateway, destination))
            continue;
        if (as)
            *as = *destination;
        return true;
    }
    return false;
}

bool postgres_find_named(const struct connection *connection, const struct name *server_name, struct destination *out)
{
    const struct destination *dialled = &connection->destination;

    if (!server_name || dialled->to_host || !pins_has(connection->gateway->pins, server_name, &dialled->at.address))
        return false;

    struct destination named = { dialled->at, dialled->is_synthetic, .name = *server_name };
    if (!is_open(connection->gateway, &named))
        return false;
    *out = named;
    return true;
}

bool postgres_binds(const struct connection *connection, const struct name *server_name,
                    const struct spec_secret *secret, struct destination *as)
{
    struct gateway *gateway = connection->gateway;
    struct destination other = connection->destination;

    if (secret->kind != SECRET_KIND_postgres && secret->kind != SECRET_KIND_brokered)
        return false;

    bool is_named = postgres_find_named(connection, server_name, &other);
    if (binds_at(gateway, secret, &other, as))
        return true;
    if (other.to_host || other.is_synthetic)
        return false;
    for (const struct pin *pin = NULL; !is_named && (pin = pins_next_at(gateway->pins, &other.at.address, pin));) {
        other.name = pin->name;
        if (binds_at(gateway, secret, &other, as))
            return true;
    }
    other.name = (struct name){ "" };
    return binds_at(gateway, secret, &other, as);
}

bool postgres_binds_any(const struct connection *connection, const struct name *server_name, struct destination *as)
{
    const struct spec *spec = &connection->gateway->spec;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (postgres_binds(connection, server_name, secret, as))
            return true;
    return false;
}
