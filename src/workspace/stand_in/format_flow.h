/* JSON, and the lists and tables in brackets of YAML, TOML and HCL. */
#pragma once

#include "workspace/stand_in/sift.h"

enum flow_syntax {
    FLOW_JSON,
    FLOW_YAML,
    FLOW_SETTINGS, /* TOML and HCL */
};

/* Takes the list or table in brackets that starts `rest`. `parent` has its name, and whether it is strict. */
void format_take_flow(struct stand_in_draft *draft, struct span *rest, struct sift_entry parent,
                      enum flow_syntax syntax);
void format_scan_json(struct stand_in_draft *draft, struct span text);
