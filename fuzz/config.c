/* An error names its line, and a config that needs no trust reaches no secret, folder or port of the host. */
#include "spec/config.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    AUTO_SPEC struct spec spec = { 0 };
    struct error error;

    if (config_parse(input, "/project", &spec, &error) < 0) {
        REQUIRE(span_starts(span_of(error.message), "line "));
        return;
    }
    if (spec_compile(&spec, &error) < 0 || config_needs_trust(&spec))
        return;
    REQUIRE(spec.secret_count == 0 && spec.mount_count == 0 && !spec.workspace[0]);
    for (size_t i = 0; i < spec.policy.rule_count; i++)
        REQUIRE(spec.policy.rules[i].kind != RULE_HOST || spec.policy.rules[i].role == ROLE_DENY);
}
