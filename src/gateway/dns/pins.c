#include "gateway/dns/pins.h"

#include "gateway/limits.h"

#include <errno.h>

#define SYNTHETIC_FIRST 0xf0000001U
#define SYNTHETIC_COUNT 0x0e000000U

struct pins {
    TAILQ_HEAD(pin_list, pin) list;
    size_t count;
    uint32_t synthetic_count;
};

struct pins *pins_new(void)
{
    struct pins *pins = calloc(1, sizeof(*pins));

    if (pins)
        TAILQ_INIT(&pins->list);
    return pins;
}

struct pin *pins_find(const struct pins *pins, const struct name *name)
{
    struct pin *pin = TAILQ_FIRST(&pins->list);

    while (pin && !name_equal(&pin->name, name))
        pin = TAILQ_NEXT(pin, entry);
    return pin;
}

static size_t index_of(const struct pin *pin, const struct address *address)
{
    size_t i = 0;

    while (i < pin->count && !address_equal(&pin->addresses[i], address))
        i++;
    return i;
}

int pins_add(struct pins *pins, const struct name *name, const struct address *address)
{
    struct pin *pin = pins_find(pins, name);

    if (pin) {
        TAILQ_REMOVE(&pins->list, pin, entry);
    } else if ((pin = calloc(1, sizeof(*pin)))) {
        pin->name = *name;
        pins->count++;
    } else {
        return -ENOMEM;
    }
    TAILQ_INSERT_HEAD(&pins->list, pin, entry);

    size_t at = index_of(pin, address);
    if (at == LIMIT_PINS_PER_NAME)
        at = 0;
    else if (at == pin->count && !APPEND(pin->addresses, pin->count))
        return -ENOMEM;
    if (at + 1 < pin->count)
        memmove(&pin->addresses[at], &pin->addresses[at + 1], (pin->count - at - 1) * sizeof(*address));
    pin->addresses[pin->count - 1] = *address; /* NOLINT(clang-analyzer-core.NullDereference): it has one by now */
    if (pins->count > LIMIT_PINNED_NAMES) {
        AUTO_FREE struct pin *stalest = TAILQ_LAST(&pins->list, pin_list);

        TAILQ_REMOVE(&pins->list, stalest, entry);
        pins->count--;
        free(stalest->addresses);
    }
    return 0;
}

bool pins_has(const struct pins *pins, const struct name *name, const struct address *address)
{
    const struct pin *pin = pins_find(pins, name);

    return pin && index_of(pin, address) < pin->count;
}

const struct pin *pins_next_at(const struct pins *pins, const struct address *address, const struct pin *after)
{
    const struct pin *pin = after ? TAILQ_NEXT(after, entry) : TAILQ_FIRST(&pins->list);

    while (pin && index_of(pin, address) == pin->count)
        pin = TAILQ_NEXT(pin, entry);
    return pin;
}

static struct address synthetic(uint32_t number)
{
    uint32_t bytes = htonl(SYNTHETIC_FIRST + number);

    return address_from_v4(&bytes);
}

struct address pins_address_of_host(void)
{
    return synthetic(0);
}

bool pins_is_synthetic(const struct address *address)
{
    return address_is_v4(address) && (uint8_t)address_bytes(address).data[0] >= SYNTHETIC_FIRST >> 24;
}

int pins_add_synthetic(struct pins *pins, const struct name *name, struct address *out)
{
    const struct pin *pin = pins_find(pins, name);
    size_t i = 0;

    while (pin && i < pin->count && !pins_is_synthetic(&pin->addresses[i]))
        i++;
    *out = pin && i < pin->count ? pin->addresses[i] : synthetic(1 + pins->synthetic_count++ % SYNTHETIC_COUNT);
    return pins_add(pins, name, out);
}
