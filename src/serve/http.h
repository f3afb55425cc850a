/*
 * The HTTP server: who a request is from, its limits, its body and its reply. Each connection has a thread. docs/api.md
 * says what happens past each limit.
 */
#pragma once

#include "serve/accounts.h"

/* Serves until the program ends. Without a key, it is plain HTTP. */
bool http_start(struct api_server *server, int listener_fd, const char *certificates, const char *key);
/* Cuts the connections that are slow to send. libmicrohttpd's own timeout would start again at every byte. */
void http_cut_overdue(void);
