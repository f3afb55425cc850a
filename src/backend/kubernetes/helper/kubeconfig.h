/* A kubeconfig can name programs for kubectl to run, and files for it to send. No guest may have chosen those. */
#pragma once

#include "spec/spec.h"

/* Checks the files that kubectl will read, and makes KUBECONFIG absolute in the spec's `source_environment`. */
int kubeconfig_check(struct spec *spec, struct error *error);
