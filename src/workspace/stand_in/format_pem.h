/* PEM files. Certificates and public keys stay. */
#pragma once

#include "workspace/stand_in/sift.h"

void format_scan_pem(struct stand_in_draft *draft, struct span text);
