/* For vet.h: the values that a guest may give to the keys of git's config. */
#pragma once

#include "base/span.h"

enum vet_url {
    VET_URL_REFUSED, /* another transport, an option in disguise, or one with a login or a placeholder */
    VET_URL_LOCAL,
    VET_URL_OPEN,   /* http:// and git:// */
    VET_URL_SECURE, /* HTTPS and SSH */
};

enum vet_url vet_url_kind(struct span url);
bool vet_is_remote_name(struct span name);
bool vet_is_ref(struct span name);
/* Whether a fetch with this refspec writes only below refs/remotes/REMOTE. */
bool vet_refspec_stays(struct span refspec, struct span remote);
/* Whether it fetches refs to their own names, as a mirror does, and a shallow clone of a tag. */
bool vet_refspec_mirrors(struct span refspec, const char *prefix);
