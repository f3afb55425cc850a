/* Works out a jail's view from its spec. The steps run in this order: every entry, then every guard. */
#pragma once

#include "backend/guest.h"
#include "backend/jail/view.h"

struct plan {
    struct guest *guest;
    const struct spec *spec;
    bool for_real; /* otherwise nothing is made or remembered */
    struct view view;
    char workspace[PATH_MAX]; /* its real path, or empty */
    struct strv hidden;       /* what to tell the caller was hidden */
    struct strv redacted;     /* and what was cleared of credentials */
    struct strv toolchain_credentials;
    struct strv git_controls; /* those that existed at the start */
};

int plan_make(struct plan *plan, struct error *error);
void plan_free(struct plan *plan);
void plan_describe(const struct plan *plan, struct buf *out);

/* system.c */
#define JAIL_RESOLV_CONF "nameserver 127.0.0.1\noptions timeout:10\n"
#define JAIL_HOSTS "127.0.0.1 localhost " JAIL_HOST_NAME "\n::1 localhost ip6-localhost\n"
void plan_system_folders(struct plan *plan);
void plan_system_guards(struct plan *plan);
/* image.c: for a guest that has a root of its own. */
int plan_image_user(struct plan *plan, struct error *error);
void plan_image_links(struct plan *plan);
/* trust.c */
void plan_trust_stores(struct plan *plan);
void plan_trust_in_shared_home(struct plan *plan);
/* toolchains.c */
void plan_toolchains(struct plan *plan);
/* workspace.c */
void plan_linked_repository(struct plan *plan);
int plan_workspace_guards(struct plan *plan, struct error *error);
void plan_announce_hidden(struct plan *plan);
/* After the guest has ended: warns of what it left for the host's git to obey. */
void plan_review_workspace(struct plan *plan);

/* Has a config file read without its credentials, if it has any. Returns whether it had. */
bool plan_redact(struct plan *plan, const char *path);
