/* KEY = VALUE, perhaps in sections: INI, TOML, tfvars, npmrc, yarnrc and Java's properties, without telling which. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_settings(struct stand_in_draft *draft, struct span text);
