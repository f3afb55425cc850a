#include "credential/hook.h"

/*
 * The stages of a request, in order. Each row NAME is a NAME_hooks in the folder of its feature. The guards come first,
 * since they judge what the guest wrote, and a stage that signs comes after all that change the request.
 */
#define HOOK_STAGES(ROW) \
    ROW(foreign) \
    ROW(git_push) ROW(github) ROW(github_branches) ROW(login) ROW(minted) ROW(brokered) ROW(postgres) ROW(aws)

#define DECLARE(name) extern const struct credential_hooks name##_hooks;
#define LIST(name) &name##_hooks,

HOOK_STAGES(DECLARE)

const struct credential_hooks *credential_hooks_at(size_t index)
{
    static const struct credential_hooks *const stages[] = { HOOK_STAGES(LIST) };

    return index < COUNT(stages) ? stages[index] : NULL;
}
