/* The guests' kernel, and the modules that a guest needs of it. */
#pragma once

#include "backend/vm/helper/maker.h"

struct kernel {
    char image[PATH_MAX];
    char modules[PATH_MAX]; /* the modules' folder */
    struct strv needed;     /* the paths of the modules to load, each after its dependencies */
};

void kernel_free(struct kernel *kernel);
/* The kernel that was named, or else an installed one, or else apt's. Adds what the choice rests on to the template. */
int kernel_choose(struct maker *maker, const char *named, struct kernel *out, struct error *error);
/* The initramfs has the agent, as init, and the needed modules. */
int kernel_write_initramfs(const char *path, const struct kernel *kernel, struct error *error);
