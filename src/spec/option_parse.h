/* The parsers that option_list.h names. Each checks one argument alone, so a config file can name the line. */
#pragma once

#include "spec/spec.h"

/* Gives the form in which a spec keeps the argument: trimmed, and with its paths made absolute from `base`. */
int option_parse(const struct spec *spec, enum option_id id, struct span text, const char *base, struct buf *normal,
                 struct error *error);
/* For an option whose argument is a quantity: bytes, milliseconds, thousandths of a CPU or a count. */
int option_parse_quantity(enum option_id id, struct span text, uint64_t *quantity, struct error *error);

/* The grammars that a parser checks with, and that spec_compile() reads the same argument with again. */
int syntax_source(struct span text, enum source_kind *kind, struct span *detail, struct error *error);
int syntax_places(struct span text, unsigned *places, struct strv *headers, struct error *error);
int syntax_misuse(struct span text, enum misuse_action *action, struct error *error);
int syntax_refresh(struct span text, uint64_t *interval_ms, struct error *error);
/* Takes FILE and its "@" off the FILE@TARGET of --login, and returns it. Both may have an "@" of their own. */
struct span syntax_take_login_file(struct span *text);
int syntax_port(struct span text, struct spec_port *out, struct error *error);
/* Takes a final ":ro", ":rw", ":cow", ":direct", or a pair such as ":ro,direct", off `text`. */
enum workspace_mode syntax_take_mode(struct span *text, bool *is_direct);
/* Sets only the flags of `mount`. */
int syntax_volume(struct span text, struct span *source, struct span *target, struct spec_mount *mount,
                  struct error *error);
