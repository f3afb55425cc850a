/* `hushbox doctor`: each check is made by doing the thing. */
#pragma once

#include "spec/spec.h"

/* Answers on `control_fd`, unless it fails. */
int keeper_doctor(int control_fd, struct spec *spec, struct error *error);
