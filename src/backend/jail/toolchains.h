/*
 * Shares the folders on the caller's PATH, and the packages that their links and shims lead to.
 *
 * A package is recognised by a marker or by the name of its manager. Of any other folder above a "bin", only the usual
 * companions are shared, since it may be someone's project.
 */
#pragma once

#include "backend/jail/plan.h"

void toolchains_plan(struct plan *plan);
