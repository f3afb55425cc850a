/* The grammar of the options' arguments. spec_set() checks with these, and spec_compile() reads with them. */
#pragma once

#include "spec/spec.h"

/* Splits NAME<separator>REST, or takes a bare NAME if `separator` is 0. Echoes nothing that might be a value. */
int syntax_secret_name(enum option_id id, struct span text, char separator, struct span *name, struct span *rest,
                       struct error *error);
int syntax_source(struct span text, enum source_kind *kind, struct span *detail, struct error *error);
int syntax_places(struct span text, unsigned *places, struct strv *headers, struct error *error);
int syntax_misuse(struct span text, enum misuse_action *action, struct error *error);
int syntax_limit(enum option_id id, struct span text, struct spec_limits *limits, struct error *error);
int syntax_refresh(struct span text, uint64_t *interval_ms, struct error *error);
int syntax_port(struct span text, struct spec_port *out, struct error *error);
/* Takes a final ":ro", ":rw" or ":cow" off `text`. */
enum workspace_mode syntax_take_mode(struct span *text);
int syntax_volume(struct span text, struct span *source, struct span *target, bool *read_only, struct error *error);
