/* Files that are lists of logins: netrc, and git's credentials. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_urls(struct stand_in_draft *draft, struct span rest);
void format_scan_netrc(struct stand_in_draft *draft, struct span text);
