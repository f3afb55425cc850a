/* Works out a jail's layout from its spec. The steps run in this order: every entry, then every guard. */
#pragma once

#include "backend/guest.h"
#include "backend/jail/layout.h"

struct plan {
    struct guest *guest;
    const struct spec *spec;
    bool for_real; /* otherwise nothing is made or remembered */
    struct layout layout;
    char workspace[PATH_MAX]; /* the real path, or empty */
    struct strv hidden;       /* the paths that the caller is told are hidden */
    struct strv redacted;     /* the files that the caller is told are shown without their credentials */
    struct strv toolchain_credentials;
    struct strv git_controls; /* the files that the host's git obeys, as they were at the start */
};

int plan_make(struct plan *plan, struct error *error);
void plan_free(struct plan *plan);
void plan_describe(const struct plan *plan, struct buf *out);

/* Has the guest see a config file without its credentials. Returns whether the file had any. */
bool plan_redact(struct plan *plan, const char *path);
