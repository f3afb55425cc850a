/*
 * What `hushbox remote` does for a client on another machine (backend/remote/protocol.h), with this machine's store and
 * backends. The sandbox gets a keeper that only relays (keeper/relay.c), and the workspace's copy is a named volume.
 * Both end or rest when the connection does. No brokered secret comes here.
 */
#pragma once

/* Answers the requests of one connection. Takes over the streams. */
void remote_session_run(int *stream_fds);
