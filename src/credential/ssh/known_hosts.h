/* The text of a known_hosts file. */
#pragma once

#include "base/strv.h"

/* Adds the name by which the file has a server: HOST, or [HOST]:PORT off the usual port. */
void known_hosts_add_name(struct buf *out, const char *host, uint16_t port);

/*
 * Adds the server's host keys, authorities and revoked keys to its facts (credential/ssh/facts.h). `host` is in lower
 * case. A line that cannot be read is passed over, as ssh does, unless it revokes a key of this server: then its number
 * is returned, and otherwise 0.
 */
size_t known_hosts_find(struct span text, const char *host, uint16_t port, struct strv *facts, size_t server);
/* The same for a file of RevokedHostKeys, which has a key on each line. */
size_t known_hosts_revoke(struct span text, struct strv *facts, size_t server);
