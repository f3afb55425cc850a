/* The parsers that option_list.h names. Each checks one argument alone, so a config file can name the line. */
#pragma once

#include "spec/spec.h"

/* Gives the form in which a spec keeps the argument: trimmed, and with its paths made absolute from `base`. */
int option_parse(const struct spec *spec, enum option_id id, struct span text, const char *base, struct buf *normal,
                 struct error *error);
/* For an option whose argument is a quantity: bytes, milliseconds, thousandths of a CPU or a count. */
int option_parse_quantity(enum option_id id, struct span text, uint64_t *quantity, struct error *error);
