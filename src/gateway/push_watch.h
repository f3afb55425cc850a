/*
 * Under --git-push, a connection that is relayed unread must not be one that can carry a push: SSH, git:// or HTTP that
 * began as something else. Other protocols pass. A guest can push blindly by git:// and HTTP, so its bytes are judged
 * before they go on. SSH needs the server's answer, so there the greeting is enough.
 */
#pragma once

#include "gateway/protocol.h"

/* How much of a server's first bytes to show: an SSH server may send other lines before its greeting. */
#define PUSH_WATCH_ANSWER_BYTES 4096

/* Such a protocol may send no line end for long, and then quote a request. No push begins as it does. */
bool push_watch_is_binary(const struct first_line *line);

/* Both report a refusal and return true if the connection must be cut. Neither does without --git-push. */

/* Call after sniff_first_line(), with its result, and before the bytes go on. */
bool push_watch_refuses_guest(const struct connection *connection, const struct first_line *line, bool is_http);
bool push_watch_refuses_server(const struct connection *connection, struct span first_bytes);
