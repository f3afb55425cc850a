/*
 * Secrets that no swap can serve: the guest would parse the placeholder, sign with it, or send it in another protocol.
 * They are refused at once, or the user would be left with the server's "wrong password".
 */
#pragma once

#include "spec/spec.h"

/* For a --secret that no other kind has recognised. A --secret-in is the user's word that it is sent as it is. */
int unbrokerable_check(const struct spec *spec, const struct spec_secret *secret, struct span value,
                       struct error *error);
/* The name of the protocol whose well-known port this is, if that is neither HTTP nor Postgres; or NULL. */
const char *unbrokerable_protocol_of_port(uint16_t port);
