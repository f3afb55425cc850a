/* What the library can ask of a keeper. Each answers on `control_fd`, or returns an error for main() to send. */
#pragma once

#include "proto/control.h"

/* Takes the descriptors out of `run`. */
int keeper_run(int control_fd, struct spec *spec, struct control_run *run, struct error *error);
int keeper_describe(int control_fd, struct spec *spec, struct error *error);
int keeper_doctor(int control_fd, struct spec *spec, struct error *error);
