#include "policy/ranges.h"

#include "base/macro.h"

#include <errno.h>

static const char always_protected[] = "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 224.0.0.0/4 240.0.0.0/4 "
                                       "100.100.100.200 168.63.129.16 "
                                       ":: ::1 fe80::/10 ff00::/8 fd00:ec2::/32 fd20:ce::254";
static const char cluster_defaults[] = "10.42.0.0/16 10.43.0.0/16";
/* The last two, a site's own NAT64 and Teredo, lead to IPv4 addresses that hushbox cannot work out. */
static const char private_ranges[] = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 "
                                     "fc00::/7 fec0::/10 64:ff9b:1::/48 2001::/32";

int networks_add(struct networks *list, const struct network *network)
{
    struct network forms[NETWORK_MAX_FORMS];
    size_t count = network_forms(network, forms);

    for (size_t f = 0; f < count; f++) {
        bool known = false;

        for (size_t i = 0; i < list->count && !known; i++)
            known = list->items[i].bits == forms[f].bits && address_equal(&list->items[i].base, &forms[f].base);
        if (!known && !PUSH(list->items, list->count, forms[f]))
            return -ENOMEM;
    }
    return 0;
}

void networks_free(struct networks *list)
{
    free(list->items);
    *list = (struct networks){ 0 };
}

static int add_table(struct networks *list, const char *table)
{
    struct network network;

    FOR_EACH_PART (text, span_of(table), ' ')
        if (!network_parse(text, &network) || networks_add(list, &network) < 0)
            return -ENOMEM;
    return 0;
}

int ranges_init(struct ranges *ranges, bool with_cluster_defaults)
{
    if (add_table(&ranges->protected, always_protected) < 0 || add_table(&ranges->private, private_ranges) < 0)
        return -ENOMEM;
    return with_cluster_defaults ? add_table(&ranges->protected, cluster_defaults) : 0;
}

void ranges_free(struct ranges *ranges)
{
    networks_free(&ranges->protected);
    networks_free(&ranges->private);
    networks_free(&ranges->own);
}

/* The narrowest entry with that address. */
static const struct network *find(const struct networks *list, const struct address *address)
{
    const struct network *found = NULL;

    for (size_t i = 0; i < list->count; i++)
        if (network_has(&list->items[i], address) && (!found || list->items[i].bits > found->bits))
            found = &list->items[i];
    return found;
}

enum address_class ranges_classify(const struct ranges *ranges, const struct address *address,
                                   const struct network **range)
{
    const struct network *found = find(&ranges->protected, address);
    enum address_class class = CLASS_PROTECTED;

    if (!found) {
        found = find(&ranges->private, address);
        if (!found)
            found = find(&ranges->own, address);
        class = found ? CLASS_PRIVATE : CLASS_PUBLIC;
    }
    if (range)
        *range = found;
    return class;
}

const struct network *ranges_covering(const struct ranges *ranges, const struct network *network)
{
    bool partly = false;

    for (size_t i = 0; i < ranges->protected.count; i++) {
        if (network_contains(&ranges->protected.items[i], network))
            return &ranges->protected.items[i];
        partly |= network_contains(network, &ranges->protected.items[i]);
    }
    if (!partly)
        return NULL;

    struct network low = { network->base, network->bits + 1 }, high = low;
    high.base.bytes[network->bits / 8] |= (uint8_t)(0x80 >> network->bits % 8);
    return ranges_covering(ranges, &high) ? ranges_covering(ranges, &low) : NULL;
}
