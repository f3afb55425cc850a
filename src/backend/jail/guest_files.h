/*
 * The files from which a guest's programs learn their user, their resolver and the sandbox's CA, in an image or in a
 * view of the host. agent/trust.h has the rest of what makes clients trust the CA.
 */
#pragma once

#include "backend/jail/plan.h"

/* Sets the guest's ids, home and folder from its image. */
int guest_files_find_user(struct plan *plan, struct error *error);
/* Called while entries are planned: has NSS find the CA in a home folder that the caller shares. */
void guest_files_plan_shared_home(struct plan *plan);
/* Called while guards are planned: replaces the files in /etc, and the bundles of certificates. */
void guest_files_plan(struct plan *plan);
