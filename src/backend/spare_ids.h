/* The ids that root's sandbox runs under. They own nothing on the host, and differ from one sandbox to the next. */
#pragma once

#include <sys/types.h>

/* Each is a user id and a group id. Both are 0 if the caller is not root, or its user namespace has no other id. */
struct spare_ids {
    uid_t guest, gateway;
};

/* Gives the same ids for as long as this keeper lives. */
struct spare_ids spare_ids_get(void);
