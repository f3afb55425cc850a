/* Dotenv files and shell scripts. Unlike env/env_file.h, which refuses a faulty file, this must get through any. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_env(struct stand_in_draft *draft, struct span rest);
