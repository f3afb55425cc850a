/*
 * A look at the host that fails for want of memory or descriptors must not pass for "no such file". The negative errno
 * is kept in an int called `shortage`, and whoever relies on the findings checks that int and refuses.
 */
#pragma once

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

/* Takes a count or a negative errno, notes any shortage, and returns whether `result` is a success. */
static inline bool shortage_note(int *shortage, int result)
{
    if (errno_is_scarcity(-result))
        *shortage = result;
    return result >= 0;
}

/* As shortage_note(), for a call that sets errno. */
static inline bool shortage_note_call(int *shortage, bool succeeded)
{
    if (!succeeded)
        shortage_note(shortage, -errno);
    return succeeded;
}

/* As shortage_note(), for the `failed` flag of a buffer or a list. */
static inline bool shortage_note_failed(int *shortage, bool failed)
{
    return shortage_note(shortage, failed ? -ENOMEM : 0);
}

static inline bool shortage_exists_in(int *shortage, const char *folder, const char *name)
{
    char path[PATH_MAX];

    return path_join(path, folder, span_of(name)) && shortage_note_call(shortage, access(path, F_OK) == 0);
}
