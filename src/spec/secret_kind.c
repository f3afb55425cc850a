#include "spec/secret_kind.h"

#define ROW(name, ...) { __VA_ARGS__ },

const struct secret_traits secret_traits[SECRET_KIND_COUNT] = { SECRET_KINDS(ROW) };

const struct secret_traits *secret_kind_of_option(enum option_id id)
{
    for (enum secret_kind kind = 0; kind < SECRET_KIND_COUNT; kind++)
        if (secret_traits[kind].option == id)
            return &secret_traits[kind];
    return NULL;
}

const char *secret_kind_option_name(enum secret_kind kind)
{
    return option_table[secret_traits[kind].option].name;
}
