/* Applies the spec's secrets and rules to the gateway, at the start and each time the keeper sends an update. */
#pragma once

#include "gateway/gateway.h"

/* Builds the scrubber for the spec's secrets and proxy logins, and for values that were replaced or revoked. */
int update_scrubber(struct gateway *gateway);
/* Takes the spec of a GATEWAY_UPDATE, and cuts what it no longer allows. After a failure, the gateway must end. */
int update_apply(struct gateway *gateway, struct span message, struct error *error);
/* Builds `gateway->placeholders`, which later updates keep current. It stays NULL if there is no placeholder. */
int update_find_placeholders(struct gateway *gateway);
