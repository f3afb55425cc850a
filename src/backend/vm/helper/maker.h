/* What the parts of hushbox-vm share. */
#pragma once

#include "backend/vm/template.h"

struct maker {
    const struct spec *spec;
    struct vm vm;
    const struct strv *apt_variables;
    bool is_asked_for;     /* by 'vm setup', so nothing is taken from earlier attempts */
    char folder[PATH_MAX]; /* of all templates */
    int folder_fd;         /* locked */
    struct template template;
};

struct kernel {
    char image[PATH_MAX];
    char modules[PATH_MAX]; /* their folder */
    struct strv needed;     /* their paths, each after those that it needs */
};

/* program.c: runs one of the system's, which ends if we do. `folder` is ours, or NULL. `out` gets what it prints. */
int program_run(const struct maker *maker, const char *const *argv, const struct strv *variables, const char *folder,
                struct buf *out, struct error *error);

/* parts.c: adds QEMU and the files that it needs to the template. */
int parts_add_qemu(struct maker *maker, struct error *error);

/* kernel.c */
void kernel_free(struct kernel *kernel);
/* Finds the modules of that image, and checks that it has all that a guest needs. */
int kernel_open(const char *image, struct kernel *out, struct error *error);
/* The one that was named, or else an installed one, or else apt's. Adds what the choice rests on to the template. */
int kernel_choose(struct maker *maker, const char *named, struct kernel *out, struct error *error);

/* package.c: apt's kernel, downloaded unless it is here. `image` holds PATH_MAX bytes. */
int package_get(const struct maker *maker, char *image, struct error *error);

/* modules.c */
int modules_resolve(struct kernel *kernel, struct error *error);
/* Appends it, decompressed. */
int modules_read(const char *path, struct buf *out, struct error *error);

/* initramfs.c: the agent and the modules. */
int initramfs_write(const char *path, const struct kernel *kernel, struct error *error);

/* boot.c: fills the template's folder. */
int boot_and_save(struct maker *maker, const struct kernel *kernel, struct error *error);
