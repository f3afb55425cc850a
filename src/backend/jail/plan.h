/* Works out a jail's layout from its spec. The steps run in this order: the entries, the guest's rules, the guards. */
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
    struct strv toolchain_credentials;
};

int plan_make(struct plan *plan, struct error *error);
void plan_free(struct plan *plan);
void plan_describe(const struct plan *plan, struct buf *out);
