/* The guest's DNS server. It answers for addresses alone: other types of record come back empty. */
#pragma once

#include "capture/capture.h"
#include "gateway/gateway.h"

int dns_server_start(struct gateway *gateway, const struct capture *capture);
