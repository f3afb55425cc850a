#include "backend/backend.h"

const struct backend jail_backend = {
    .name = "jail",
    .capabilities = BACKEND_LIMITS_PROCESSES,
};
