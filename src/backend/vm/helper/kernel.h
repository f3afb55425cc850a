/* Chooses the guests' kernel. */
#pragma once

#include "backend/vm/helper/maker.h"

struct kernel {
    char image[PATH_MAX];
    char modules[PATH_MAX]; /* the modules' folder */
    struct strv needed;     /* the paths of the modules to load, each after its dependencies */
};

void kernel_free(struct kernel *kernel);
/* Finds the modules of a kernel's image, and checks that the kernel has all that a guest needs. */
int kernel_open(const char *image, struct kernel *out, struct error *error);
/* The kernel that was named, or else an installed one, or else apt's. Adds what the choice rests on to the template. */
int kernel_choose(struct maker *maker, const char *named, struct kernel *out, struct error *error);
