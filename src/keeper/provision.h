/* What every guest is given before its command runs, on any backend: variables, and files below GUEST_FILES_PATH. */
#pragma once

#include "channel/channel.h"
#include "keeper/guest.h"

/* Queues the files, and fills `environment`. The spec's own variables win over ours. */
int provision_guest(const struct guest *guest, struct channel *channel, struct strv *environment);
/* Queues the files of a GATEWAY_TRUST message. */
int provision_trust(struct span message, struct channel *channel);
