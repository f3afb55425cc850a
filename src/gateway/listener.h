/* Accepts the guest's TCP connections, and finds out where each was going. */
#pragma once

#include "capture/capture.h"
#include "gateway/gateway.h"

int listener_start(struct gateway *gateway, const struct capture *capture);
