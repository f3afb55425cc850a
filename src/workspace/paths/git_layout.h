/* What each name in a repository's folder is to git. Only its data may be written: all else might be obeyed. No I/O. */
#pragma once

#include "workspace/paths/judge.h"

/* What a folder is to git. */
enum git_area {
    AREA_NONE,       /* outside any repository's folder */
    AREA_REPOSITORY, /* such as .git */
    AREA_MODULES,    /* .git/modules */
    AREA_MODULE,     /* below that, with no HEAD yet: a repository in the making, or a part of a submodule's name */
    AREA_WORKTREES,  /* .git/worktrees */
    AREA_HOOKS,
    AREA_INFO,
    AREA_OBJECTS, /* at any depth */
    AREA_REFS,    /* .git/refs itself */
    AREA_DATA,    /* any other folder of data, at any depth */
    AREA_EMPTY,   /* a folder that git makes, but whose files it would obey */
    AREA_HELD,
    AREA_KEPT, /* .git/refs/hushbox, where hushbox keeps commits */
};

/* The entries by which git knows a repository. */
enum git_sign {
    SIGN_HEAD = 1 << 0,
    SIGN_OBJECTS = 1 << 1,
    SIGN_REFS = 1 << 2,
    SIGN_COMMONDIR = 1 << 3,
    SIGN_WORKTREES = 1 << 4,
    SIGN_DOT_GIT = 1 << 5, /* the folder is a work tree */
};

#define GIT_SIGN_NAMES "HEAD objects refs commondir worktrees .git"

/* Each `folded` is from name_fold(). */

/* The sign that an entry is, or 0. */
unsigned git_sign_of(struct span folded, bool is_folder);
bool git_signs_make_repository(unsigned signs);

/* The area of a subfolder, by its name alone. */
enum git_area git_area_step(enum git_area parent, struct span name, struct span folded);
/* The area of a folder, once its entries are known. */
enum git_area git_area_settle(enum git_area area, unsigned signs);
/* For an entry of a folder. A `mode` with no type stands for a file or a folder. */
enum path_writing git_area_writing(enum git_area parent, struct span name, struct span folded, mode_t mode);

static inline bool git_area_is_data(enum git_area area)
{
    return area == AREA_OBJECTS || area == AREA_REFS || area == AREA_DATA;
}

bool git_names_hook(struct span folded);
/* Whether git would take a file of that name for an index, or for the shared part of one. */
bool git_names_index(enum git_area parent, struct span folded);
