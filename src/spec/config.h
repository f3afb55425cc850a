/* Config files: YAML, and so JSON, with the long options as keys. */
#pragma once

#include "spec/spec.h"

#define CONFIG_MAX_BYTES MIB

/*
 * Sets the options of a zeroed spec that has its `caller`. Relative paths are taken from `base`. Errors give the line
 * and no value.
 */
int config_parse(struct span bytes, const char *base, struct spec *out, struct error *error);
/* As config_parse(), but the line of a fault goes to `*line`, and not into the message. */
int config_parse_unlocated(struct span bytes, const char *base, struct spec *out, size_t *line, struct error *error);
/* Names the first of a config's options that only a trusted file may set, for a message; NULL if there is none. */
const char *config_needs_trust(const struct spec *config);
/* Merges a config into `spec`: the config's list items come first, and its scalars apply where `spec` has none. */
int config_merge(struct spec *spec, struct spec *config, struct error *error);
/* Whether a list of rules has one for a port of the host. A list that cannot be read counts as having one. */
bool config_opens_host_port(const char *list);
