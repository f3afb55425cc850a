/* An image's name. Its parts are safe in a URL, and its shortest form names the same image. */
#include "spec/reference.h"
#include "fuzz.h"

static bool is_safe(const char *part)
{
    for (; *part; part++)
        if (*part <= ' ' || *part > '~' || ascii_in(*part, "?#@%\\"))
            return false;
    return true;
}

static void fuzz(struct span input)
{
    struct reference first, second;

    if (reference_parse(input, &first, NULL) < 0)
        return;
    REQUIRE(is_safe(first.registry) && is_safe(first.repository) && is_safe(first.tag) && is_safe(first.digest));
    REQUIRE(!strchr(first.registry, '/') && !strstr(first.repository, "/.") && !first.tag[0] != !first.digest[0]);
    REQUIRE(reference_parse(span_of(first.text), &second, NULL) == 0 && strcmp(first.text, second.text) == 0);
    REQUIRE(strcmp(first.registry, second.registry) == 0 && strcmp(first.repository, second.repository) == 0);
}
