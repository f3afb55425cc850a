/* The times in login files: seconds or milliseconds since 1970, perhaps in quotes, or a date as in RFC 3339. */
#pragma once

#include "credential/login/file.h"

/* Gives milliseconds since 1970. False if the field is no time. */
bool expiry_read(const struct login_field *field, uint64_t *wall_ms);
/* Both add new JSON for the field, in the form that it has. If that is not known, they add nothing and return false. */
bool expiry_write(const struct login_field *field, uint64_t wall_ms, struct buf *out);
bool expiry_write_number(const struct login_field *field, uint64_t number, struct buf *out);
