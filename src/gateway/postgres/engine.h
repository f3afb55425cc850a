/* A Postgres connection at a secret's target: its opening, the two logins of login.h, and then a scrubbed relay. */
#pragma once

#include "gateway/http/session.h"

extern const struct engine postgres_engine;
