/*
 * What the store's two helpers are asked (base/helper.h). They work on what images and guests wrote, so they never see
 * the records: they get descriptors of the folders that they need. Each request starts with the caller's name, for
 * store/owners.h.
 */
#pragma once

#define TREE_HELPER "hushbox-tree"
#define IMAGE_HELPER "hushbox-image"
#define VM_HELPER "hushbox-vm"

enum tree_type {
    TREE_REMOVE = 1, /* a folder's name; fds: the folder of folders */
    TREE_COPY,       /* fds: a sandbox's folder, and an empty one that becomes a layer of its files */
    TREE_BASELINE,   /* fds: a sandbox's folder, its workspace */
    TREE_DIFF,  /* flags, the spec's `caller`; fds: a sandbox's folder, its workspace, the folder that has its changes,
                   the output */
    TREE_APPLY, /* the same */

    TREE_DONE, /* for TREE_COPY, the layer's size in 64 bits; for TREE_APPLY, warnings as a list */
};

enum image_type {
    IMAGE_PULL = 1, /* the reference; the spec, as FOR_IMAGES */
    IMAGE_IMPORT,   /* the name that it is to get; fds: the archive, which may be a pipe */
    IMAGE_EXPORT,   /* its name, its fields as a list; fds: the output, then each layer's folder, the lowest first */

    IMAGE_NEED_LAYER, /* the digest of its tar, or nothing if that is not yet known */
    IMAGE_LAYER,      /* answers that: its number in 32 bits; fds: an empty folder, unless the store has the layer */
    IMAGE_PROGRESS,   /* a label, the bytes done, the bytes in all or 0; in 64 bits */
    IMAGE_NOTICE,     /* the text */
    IMAGE_DONE,       /* fields as a list; then for each layer, the lowest first: its number, digest and size */
};

/* The maker of templates (store/template.h). Its request does not start with a name. */
enum vm_type {
    VM_PREPARE = 1, /* a spec without values; apt's variables, as a list. Makes a template unless there is one */
    VM_SETUP,       /* the same, and the kernel or nothing. Makes one anyway */

    VM_NOTICE, /* the text */
    VM_DONE,
};
