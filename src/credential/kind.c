#include "credential/kind.h"

#define ROW(name, ...) &name##_kind,

const struct credential_kind *credential_kind_of(const struct spec_secret *secret)
{
    static const struct credential_kind *const kinds[SECRET_KIND_COUNT] = { SECRET_KINDS(ROW, ROW) };

    return kinds[secret->kind];
}
