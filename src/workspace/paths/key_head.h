/* Knows a private key or a login by how its file starts, whatever the file is called. No I/O. */
#pragma once

#include "workspace/stand_in/stand_in.h"

/* `is_cut` says that the file may go on past `head`. */
bool key_head_find(struct span head, bool is_cut, enum stand_in_format *format);
