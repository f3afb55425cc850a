/* Each of a few threads downloads one layer at a time, straight into a worker. The first failure cancels the rest. */
#pragma once

#include "proto/image_messages.h"

int image_pull(const struct image_task *task, struct spec *spec, struct error *error);
