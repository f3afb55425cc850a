/* Names, addresses and networks: each has one canonical text, and nothing is both a name and an address. */
#include "policy/name.h"
#include "fuzz.h"

#include <arpa/inet.h>

static void fuzz(struct span input)
{
    struct name name, name_again;
    struct address address, address_again;
    struct network network, network_again;
    struct authority authority;
    struct in_addr lenient;

    if (name_parse(input, &name)) {
        REQUIRE(strspn(name.text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == strlen(name.text));
        REQUIRE(name_parse(span_of(name.text), &name_again) && name_equal(&name, &name_again));
        REQUIRE(!inet_aton(name.text, &lenient));
    }
    if (address_parse(input, &address))
        REQUIRE(address_parse(span_of(address_host_text(&address).text), &address_again) &&
                address_equal(&address, &address_again));
    if (network_parse(input, &network)) {
        REQUIRE(network_parse(span_of(network_text(&network).text), &network_again));
        REQUIRE(network_contains(&network, &network_again) && network_contains(&network_again, &network));
    }
    if (authority_parse(input, &authority))
        REQUIRE(span_until(input, "@/\\?# \t\r\n").len == input.len && !span_has(input, '\0'));
}
