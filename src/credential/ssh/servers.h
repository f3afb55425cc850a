/* What the caller's ssh config and known_hosts say of the servers of --ssh-agent. */
#pragma once

#include "spec/spec.h"

/* Adds each server's facts (credential/ssh/facts.h) to SSH_AGENT, and refuses a server that has no known host key. */
int ssh_servers_look_up(const struct spec *spec, struct spec_secret *secret, struct error *error);
