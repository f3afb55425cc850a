#include "credential/ssh/facts.h"

#include <stdio.h>

struct spec_secret *ssh_find_secret(const struct spec *spec, enum secret_kind kind)
{
    FOR_EACH (struct spec_secret, secret, spec->secrets, spec->secret_count)
        if (secret->kind == kind && strv_get(&secret->facts, SSH_FACT_SOCKET))
            return secret;
    return NULL;
}

void ssh_fact_add(struct strv *facts, size_t server, const char *name, struct span text)
{
    strv_printf(facts, "%zu.%s=%.*s", server, name, SPAN_ARG(text));
}

const char *ssh_fact_next(const struct strv *facts, size_t server, const char *name, size_t *at)
{
    char start[64];

    snprintf(start, sizeof(start), "%zu.%s=", server, name);
    while (*at < facts->count) {
        const char *fact = facts->items[(*at)++];

        if (strncmp(fact, start, strlen(start)) == 0)
            return fact + strlen(start);
    }
    return NULL;
}

const char *ssh_fact_get(const struct strv *facts, size_t server, const char *name)
{
    return ssh_fact_next(facts, server, name, &(size_t){ 0 });
}

bool ssh_fact_has(const struct strv *facts, size_t server, const char *name, struct span text)
{
    const char *fact;

    for (size_t at = 0; (fact = ssh_fact_next(facts, server, name, &at));)
        if (span_is(text, fact))
            return true;
    return false;
}
