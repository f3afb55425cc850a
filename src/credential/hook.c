#include "credential/hook.h"

#define ROW(name, ...) [SECRET_KIND_##name] = &name##_hooks,

const struct credential_hooks *credential_hooks_of(const struct spec_secret *secret)
{
    static const struct credential_hooks *const hooks[SECRET_KIND_COUNT] = { SECRET_KINDS(ROW,
                                                                                          CREDENTIAL_HAS_NO_HOOKS) };

    return hooks[secret->kind];
}
