/* The grammar of the options' arguments. option_parse() checks with these, and spec_compile() reads with them. */
#pragma once

#include "spec/spec.h"

#define ENV_NAME_MAX_BYTES 255

/* Letters, digits and "_", not starting with a digit; "." and "-" too after the first. */
bool env_name_is_valid(struct span name);
int syntax_source(struct span text, enum source_kind *kind, struct span *detail, struct error *error);
int syntax_places(struct span text, unsigned *places, struct strv *headers, struct error *error);
int syntax_misuse(struct span text, enum misuse_action *action, struct error *error);
int syntax_refresh(struct span text, uint64_t *interval_ms, struct error *error);
int syntax_port(struct span text, struct spec_port *out, struct error *error);
/* Takes a final ":ro", ":rw" or ":cow" off `text`. */
enum workspace_mode syntax_take_mode(struct span *text);
int syntax_volume(struct span text, struct span *source, struct span *target, bool *read_only, struct error *error);
