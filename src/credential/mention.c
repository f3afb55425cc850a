#include "credential/mention.h"

bool credential_is_mentioned(const struct spec_secret *secret, const struct http_head *head)
{
    const struct credential_hooks *stage;

    for (size_t i = 0; secret->value && (stage = credential_hooks_at(i)); i++)
        if (stage->is_mentioned && (!stage->serves || stage->serves(secret)) && stage->is_mentioned(secret, head))
            return true;
    return false;
}
