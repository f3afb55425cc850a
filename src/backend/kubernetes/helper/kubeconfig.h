/* A kubeconfig can name programs for kubectl to run, and files for kubectl to send. No guest may have chosen either. */
#pragma once

#include "spec/spec.h"

/* Checks the files that kubectl will read, and makes KUBECONFIG absolute in the spec's `source_environment`. */
int kubeconfig_check(struct spec *spec, struct error *error);
