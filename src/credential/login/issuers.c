#include "credential/login/issuers.h"

static const struct login_issuer issuers[] = {
    { "platform.claude.com", "9d1c250a-e61b-44d9-88ed-5944d1962f5e", "api.anthropic.com" },
    { "auth.openai.com", "app_EMoamEEZ73f0CkXaXp7hrann", "chatgpt.com" },
    { "oauth2.googleapis.com", "", "cloudcode-pa.googleapis.com" },
};

static bool is_target(const struct spec *spec, const struct spec_secret *secret, const char *host)
{
    for (size_t i = 0; i < secret->target_count; i++)
        if (rule_has_name(&spec->policy.rules[secret->targets[i]], host))
            return true;
    return false;
}

const struct login_issuer *login_issuer_at(const char *host)
{
    FOR_EACH (const struct login_issuer, issuer, issuers, COUNT(issuers))
        if (strcmp(issuer->host, host) == 0)
            return issuer;
    return NULL;
}

const struct login_issuer *login_issuer_find(const struct spec *spec, const struct spec_secret *secret,
                                             const char *host)
{
    const struct login_issuer *found = NULL;

    FOR_EACH (const struct login_issuer, issuer, issuers, COUNT(issuers))
        if (is_target(spec, secret, issuer->host) && (!found || strcmp(issuer->host, host) == 0))
            found = issuer;
    return found;
}

const struct login_issuer *login_issuer_find_missing(const struct spec *spec, const struct spec_secret *secret)
{
    FOR_EACH (const struct login_issuer, issuer, issuers, COUNT(issuers))
        if (is_target(spec, secret, issuer->api_host) && !is_target(spec, secret, issuer->host))
            return issuer;
    return NULL;
}
