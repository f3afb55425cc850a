/* Works out what a spec says about the host's files, whichever way a guest gets them. Every `real` has PATH_MAX bytes.
 */
#pragma once

#include "backend/guest.h"

/* Resolves the guest's workspace. Without one, `real` is empty, and a notice says why if the user may expect one. */
int spec_rules_find_workspace(struct guest *guest, char *real, struct error *error);
/* Resolves a path that the caller named. Refuses a link that a guest could have made to lead out of `workspace`. */
int spec_rules_resolve(const struct spec *spec, const char *workspace, const char *flag, const char *path, char *real,
                       struct error *error);
/* Gives the --hide at `index` as a path of the host, and resolves that. */
int spec_rules_find_hidden(const struct spec *spec, const char *workspace, size_t index, char *path, char *real,
                           struct error *error);

/* Fills the guest's `rules`, apart from their shares. With `for_real`, records where the audit file is. */
int spec_rules_make(struct guest *guest, const char *workspace, bool for_real, struct error *error);
/* Adds the files that the secrets of an update or an exec come from. What was a source stays one. */
int spec_rules_add_sources(struct path_rules *rules, const struct spec *spec, struct error *error);
/* Whether a source's content is the guest's version of a --login file. */
bool spec_rules_is_login(const struct spec *spec, const struct spec_stand_in *source);
/* Hides the --status-file of an exec. Returns 1 if the guest's rules have changed, 0 if not, or -ENOMEM. */
int spec_rules_add_exec(struct guest *guest, const struct spec *options);
/* Once the shares are in: drops the hidden folders that only lie around them, so that what the caller shares shows. */
int spec_rules_fit_to_shares(struct path_rules *rules);
/* Whether a guest with these rules may have read a real path in a share as it is. True if that cannot be told. */
bool spec_rules_show(const struct path_rules *rules, const char *real);
/* The innermost share that has a real path, or NULL. */
const struct path_share *spec_rules_find_share(const struct path_rules *rules, const char *real);
