/* The seccomp filters. compile.c turns their lists into BPF when hushbox is built, so a start only installs them. */
#pragma once

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

extern const struct sock_fprog filter_guest;
/* For a guest that owns root's files through an id-mapped mount: it also cannot make a set-id program. */
extern const struct sock_fprog filter_mapped_guest;
/* For an image whose users all are one id on the host: chown() and setgroups() do nothing, and succeed. */
extern const struct sock_fprog filter_single_id;
/*
 * For QEMU, on top of a guest's filter. Before 8.2, QEMU opens a template's memory file for writing even to map it
 * privately, and no sandbox may write to a template. So openat() with O_RDWR alone does nothing and yields descriptor
 * 0, which is that memory file, open for reading.
 */
extern const struct sock_fprog filter_hypervisor;
extern const struct sock_fprog filter_gateway;
extern const struct sock_fprog filter_view;
/* For the workers of hushbox-image. */
extern const struct sock_fprog filter_unpacker, filter_packer;

/* Needs no_new_privs. */
static inline int filter_install(const struct sock_fprog *filter)
{
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0 ? -errno : 0;
}
