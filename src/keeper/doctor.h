/* `hushbox doctor`: checks each backend, limit and the gateway by trying to use it. */
#pragma once

#include "spec/spec.h"

/* Sends the results of the checks on `control_fd`. On failure nothing is sent. */
int keeper_doctor(int control_fd, struct spec *spec, struct error *error);
