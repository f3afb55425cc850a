/*
 * Names such as _mongodb._tcp.NAME and _dmarc.NAME, which count as NAME's. The guest chooses those labels and NAME's
 * server reads them, so they are short, and a sandbox gets few different ones.
 */
#pragma once

#include "policy/name.h"

/* What is left without those labels. False if the name has none. */
bool service_owner(const struct name *name, struct name *out);
/* Counts the labels that `name` has before `owner`. False if they are new, and past LIMIT_SERVICE_LABELS. */
bool service_admit(const struct name *name, const struct name *owner);
