/* XML, as in the settings of Maven and NuGet. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_xml(struct stand_in_draft *draft, struct span text);
