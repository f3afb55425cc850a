/* The guest's part of a backend: what the agent does before it serves the channel, or instead. */
#pragma once

#include "agent/agent.h"
#include "backend/list.h"

#define GUEST_MAIN_DECLINES (-1)

/* Returns the agent's exit status, or GUEST_MAIN_DECLINES if this backend would not have given those arguments. */
typedef int guest_main(struct agent_place *place, int argc, char **argv);

#define NO_GUEST_MAIN(name)
#define DECLARE_GUEST_MAIN(name) guest_main name##_guest_main;
BACKENDS(NO_GUEST_MAIN, DECLARE_GUEST_MAIN)
