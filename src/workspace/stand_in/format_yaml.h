/* YAML, by its lines and their indents. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_yaml(struct stand_in_draft *draft, struct span text);
