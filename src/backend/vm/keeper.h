/* The microVM: QEMU in a jail, which shares with its guest the view that a jail's guest would have had. */
#pragma once

#include "backend/backend.h"

extern const struct backend vm_backend;
