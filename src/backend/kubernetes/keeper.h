/* --backend kubernetes: the guest is a pod, at the far end of a link (backend/kubernetes/protocol.h). */
#pragma once

#include "backend/backend.h"

extern const struct backend kubernetes_backend;
