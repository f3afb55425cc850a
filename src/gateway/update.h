/* The spec's values and rules, as they are at first and as the keeper changes them. */
#pragma once

#include "gateway/gateway.h"

/* Builds the scrubber for the spec's values, and for those that they have replaced. */
int update_scrubber(struct gateway *gateway);
/* Takes the spec of a GATEWAY_UPDATE, and cuts what it no longer allows. After a failure, the gateway must end. */
int update_apply(struct gateway *gateway, struct span message, struct error *error);
/* Makes `gateway->placeholders`, which from then on follows the spec too. It stays NULL if there are none. */
int update_find_placeholders(struct gateway *gateway);
