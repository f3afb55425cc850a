/* What the library can ask of a keeper. Each answers on `control_fd`, or returns an error for main() to send. */
#pragma once

#include "proto/message.h"
#include "spec/spec.h"

/* `rest` is what follows the spec in `request`. */
int keeper_run(int control_fd, struct spec *spec, struct message *request, struct reader *rest, struct error *error);
int keeper_describe(int control_fd, struct spec *spec, struct error *error);
int keeper_doctor(int control_fd, struct spec *spec, struct error *error);
