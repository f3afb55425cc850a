/* What every guest is given before its command runs, on any backend: variables, and files below GUEST_FILES_PATH. */
#pragma once

#include "backend/guest.h"
#include "proto/channel.h"

/* Queues the files, and fills `environment`. The spec's own variables win over ours. May be done again. */
int provision_guest(struct guest *guest, struct channel *channel, struct strv *environment);
/* Takes back the files that the guest was given for a secret. */
void provision_revoke(const struct guest *guest, struct channel *channel, const struct spec_secret *secret);
/* Has whoever opens a trust file wait for provision_trust(). */
void provision_promise_trust(struct channel *channel);
/* Queues the files of a GATEWAY_TRUST message. */
int provision_trust(struct span message, struct channel *channel);
