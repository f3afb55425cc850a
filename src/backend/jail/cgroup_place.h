/* Where this process may make a cgroup. */
#pragma once

#include "spec/spec.h"

struct cgroup_place {
    char parent[PATH_MAX];
    bool is_v2;
};

/* A folder in which a new group has that controller, and can be given this process's children. */
int cgroup_place_find(const char *controller, struct cgroup_place *out, struct error *error);
/*
 * Asks systemd, where it runs, for a delegated scope, and moves this process into it. Groups made anywhere else in its
 * tree could lose their controllers at its next reload. Failure only leaves things as they were.
 */
void cgroup_place_ask_systemd(const struct spec *spec);
/* The v2 folder that this process is in now, and the one that it started in. False if there is none. */
bool cgroup_place_own(char *present, char *original);
