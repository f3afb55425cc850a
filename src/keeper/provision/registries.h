/* The caller's registries for npm and pip, so that a guest sends no private package's name to a public one. */
#pragma once

#include "keeper/provision/give.h"

void give_registry_settings(const struct provision *provision);
