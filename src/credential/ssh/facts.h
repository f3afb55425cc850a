/*
 * The facts of SSH_AGENT and SIGN_COMMITS. Neither has a part: the private keys never leave the caller's agent. The
 * library adds what the agent says, and the keeper what the caller's files say. Each key is "TYPE BASE64".
 */
#pragma once

#include "spec/spec.h"

#define SSH_LOGIN_NAME "SSH_AGENT"
#define SSH_SIGNING_NAME "SIGN_COMMITS"

#define SSH_FACT_SOCKET "socket"
#define SSH_FACT_AGENTS_KEY "key" /* one for each */
#define SSH_FACT_SIGNING_KEY "signing-key"

/* These are about one server, which goes by its place among the items of --ssh-agent. */
#define SSH_FACT_HOST_KEY "host-key" /* one for each, as with the next three. This and the next two are plain keys */
#define SSH_FACT_AUTHORITY "authority"
#define SSH_FACT_REVOKED "revoked"
#define SSH_FACT_IDENTITY "identity"
#define SSH_FACT_IDENTITIES_ONLY "identities-only"
#define SSH_FACT_DEFAULT_USER "user"
#define SSH_FACT_KEY_ALIAS "key-alias"
#define SSH_FACT_JUMP "jump"

/* `kind` is one of the two. NULL if the spec lacks it, or was started without its values. */
struct spec_secret *ssh_find_secret(const struct spec *spec, enum secret_kind kind);

void ssh_fact_add(struct strv *facts, size_t server, const char *name, struct span text);
/* Steps through the facts of one name, up to a NULL. `*at` starts at 0. */
const char *ssh_fact_next(const struct strv *facts, size_t server, const char *name, size_t *at);
/* The first, or NULL. */
const char *ssh_fact_get(const struct strv *facts, size_t server, const char *name);
bool ssh_fact_has(const struct strv *facts, size_t server, const char *name, struct span text);
