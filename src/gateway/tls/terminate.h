/*
 * The two handshakes of a terminated connection. The server's comes first: the guest is answered only once the server
 * is verified, and in the protocol that the server chose, so nothing has to be translated.
 */
#pragma once

#include "gateway/connection.h"
#include "gateway/sniff.h"

/* Takes over a connection that has both its sockets, and passes it on to session_start() or flow_relay_anew(). */
void terminate_start(struct connection *connection, const struct hello *hello);
/* For a guest that has hung up on seeing the gateway's certificate, perhaps because of it. */
void terminate_report_hang_up(const struct connection *connection);
