/* Asks what the cluster would admit, for a start and for `doctor`. Makes nothing in the cluster. */
#pragma once

#include "backend/kubernetes/helper/state.h"

/* `out`, unless NULL, gets the pod as it would be admitted. */
int check_admission(const struct kubernetes *kubernetes, json_t **out, struct error *error);
/* Adds one kubernetes_check after another. */
void check_kubernetes(struct kubernetes *kubernetes, struct buf *out);
