/* The agent as the init of a pod's containers: see backend/kubernetes/protocol.h. */
#pragma once

#include "backend/kubernetes/protocol.h"

/*
 * Each init takes one connection, on an abstract socket named for its container, before any of the guest's code has
 * run. The guest's init is sent a message with the channel and the folder of files, and answers with its root and
 * pod_facts. Returns the connection, or a negative errno.
 */
int pod_connect(const char *name);
