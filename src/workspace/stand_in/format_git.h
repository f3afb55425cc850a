/*
 * Git's config. Git would send a placeholder as a login, and not ask the guest's credential helper. So a credential
 * that is not brokered is left out, and a comment holds the placeholder by which it is put back.
 */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_git_config(struct stand_in_draft *draft, struct span text);
