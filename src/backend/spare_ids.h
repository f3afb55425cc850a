/* The ids that root's sandbox runs under. They own nothing on the host, and differ from one sandbox to the next. */
#pragma once

#include <sys/types.h>

/* Each field serves as a user id and a group id. Both are 0 unless the caller is root and has other ids to use. */
struct spare_ids {
    uid_t guest, gateway;
};

/* Gives the same ids for as long as this keeper lives. */
struct spare_ids spare_ids_get(void);
