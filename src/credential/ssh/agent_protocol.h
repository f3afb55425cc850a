/*
 * The messages of an SSH agent, and the two things that it may sign here. The spans of each struct point into what was
 * parsed. Every parser refuses bytes that are left over.
 */
#pragma once

#include "base/wire.h"

#define SSH_REQUEST_MAX_BYTES (64 * KIB)
#define SSH_ANSWER_MAX_BYTES (128 * KIB)
#define SSH_BIND_EXTENSION "session-bind@openssh.com"

/* The first byte of a message. */
enum {
    SSH_AGENT_LIST_OLD = 1, /* for version 1 of SSH */
    SSH_AGENT_FAILURE = 5,
    SSH_AGENT_SUCCESS = 6,
    SSH_AGENT_LIST = 11,
    SSH_AGENT_KEYS = 12,
    SSH_AGENT_SIGN = 13,
    SSH_AGENT_SIGNATURE = 14,
    SSH_AGENT_EXTENSION = 27,
};

/* Finds the message that `bytes` start with. Returns 1, 0 if more is needed, or -EPROTO for an empty or a long one. */
int ssh_message_peek(struct span bytes, size_t max_bytes, struct span *message);

/* Steps through an SSH_AGENT_KEYS. After the last key, ssh_keys_are_whole() tells whether the list was sound. */
struct ssh_keys {
    struct reader reader;
    uint32_t left;
    struct span key, comment;
};

struct ssh_keys ssh_keys_of(struct span message);
bool ssh_keys_next(struct ssh_keys *keys);
bool ssh_keys_are_whole(const struct ssh_keys *keys);

/* A server's signature of a session's id, with which ssh says what its connection to the agent is for. */
struct ssh_binding {
    struct span host_key, session_id, signature;
    bool is_forwarded;
};

bool ssh_is_binding(struct span message);
bool ssh_binding_parse(struct span message, struct ssh_binding *out);

struct ssh_sign_request {
    struct span key, data;
};

bool ssh_sign_request_parse(struct span message, struct ssh_sign_request *out);

/* What a client signs to log in with a public key. */
struct ssh_login {
    struct span session_id, user, key;
    bool names_host;
    struct span host_key;
};

bool ssh_login_parse(struct span data, struct ssh_login *out);
/* What `ssh-keygen -Y sign` signs: a namespace, and the hash of a file. */
bool ssh_file_signature_parse(struct span data, struct span *name_space);
