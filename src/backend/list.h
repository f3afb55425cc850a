/*
 * Every backend, by the name of its folder. The tables of all three parts expand this list, and meson.build reads it,
 * so keep one backend to a line. The first is the default.
 *
 * Each defines NAME_backend (backend/backend.h) and NAME_keeper (backend/keeper.h). A backend that starts the agent in
 * a way of its own also defines NAME_guest_main() (backend/agent_main.h).
 */
#pragma once

/* clang-format off */
#define BACKENDS(BACKEND, BACKEND_WITH_GUEST_MAIN) \
    BACKEND(jail) \
    BACKEND_WITH_GUEST_MAIN(vm) \
    BACKEND_WITH_GUEST_MAIN(kubernetes) \
    BACKEND(ssh)
/* clang-format on */
