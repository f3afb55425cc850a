/*
 * The files of --login, which stay the one owner of their tokens. The keeper reads each again when the gateway is about
 * to use it, and every second, so that the file view knows the present tokens too.
 *
 * For a refresh, a job holds the lock and saves what the gateway gets (proto/login_messages.h). A refresh token works
 * once, so a sandbox that ends meanwhile waits for that job, and keeps its gateway until then.
 */
#pragma once

#include "base/span.h"
#include "keeper/loop.h"

struct logins {
    struct kept_login *items;
    size_t count;
    uint64_t next_reading_ms;
};

extern const struct loop_part logins_part;

/* Takes a GATEWAY_LOGIN_ASK. False for one that no sound gateway sends. */
bool logins_take_ask(struct sandbox *sandbox, struct span body);
bool logins_are_refreshing(const struct sandbox *sandbox);
