/* Copies what a sandbox has written into a layer: owners, modes, times, attributes, hard links, holes and whiteouts. */
#pragma once

#include "workspace/helper/requests.h"

int copy_layer_run(struct tree_request *request, struct error *error);
