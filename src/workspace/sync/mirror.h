#pragma once

#include "workspace/sync/server.h"

#define mirror_serve sync_serve
