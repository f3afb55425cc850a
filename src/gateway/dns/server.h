/* The guest's DNS server. Types other than addresses and those of records_are_resolved() come back empty. */
#pragma once

#include "gateway/gateway.h"

void dns_server_take_datagram(struct gateway *gateway, const struct tunnel_packet *tunnel_packet);
/* Takes over the socket. */
void dns_server_take_connection(struct gateway *gateway, int guest_fd);
