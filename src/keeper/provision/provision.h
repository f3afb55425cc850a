/* What every guest is given before its command runs, on any backend: variables, and files below GUEST_FILES_PATH. */
#pragma once

#include "backend/guest.h"
#include "proto/channel.h"

/* Queues the files, and fills `environment`. The spec's variables win over hushbox's. Called again after an update. */
int provision_guest(struct guest *guest, struct channel *channel, struct strv *environment);
/* Takes back the files that the guest was given for a secret. */
void provision_revoke(const struct guest *guest, struct channel *channel, const struct spec_secret *secret);
/* Makes any process in the guest that opens a trust file wait until provision_trust() has sent its content. */
void provision_promise_trust(struct channel *channel);
/* Queues the files of a GATEWAY_TRUST message. */
int provision_trust(struct span message, struct channel *channel);
