#include "spec/secret_kind.h"

#define HELD_BY_GATEWAY(name, ...) { .stays_outside = true, __VA_ARGS__ },
#define HELD_BY_GUEST(name, ...) { __VA_ARGS__ },

const struct secret_traits secret_traits[SECRET_KIND_COUNT] = { SECRET_KINDS(HELD_BY_GATEWAY, HELD_BY_GUEST) };

const struct secret_traits *secret_kind_of_option(enum option_id id)
{
    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++)
        if (secret_traits[kind].option == id)
            return &secret_traits[kind];
    return NULL;
}

bool secret_kind_has_targets(enum option_id id)
{
    const struct secret_traits *traits = secret_kind_of_option(id);

    return traits && traits->stays_outside;
}

const char *secret_kind_option_name(enum secret_kind kind)
{
    return option_table[secret_traits[kind].option].name;
}
