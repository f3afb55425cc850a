/*
 * Run by the build: prints the filters of filters.h as C.
 *
 * Each filter is three programs in a row. The first refuses other architectures, and particular arguments, which
 * libseccomp cannot express as exceptions to an allowed call. The second allows the calls that need no further look. It
 * tests runs of numbers where libseccomp would test each, since the kernel compiles a filter at every start. What is
 * left must be on the third one's list.
 */
#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_CALL_NUMBER 1024
/* A conditional jump has eight bits. */
#define MAX_EDGES 250

#define REFUSE SCMP_ACT_ERRNO(EPERM)
/* ENOSYS, which a program takes as a cue to fall back to an older call. */
#define UNKNOWN SCMP_ACT_ERRNO(ENOSYS)

#define IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, 0xffffffff, value)
#define HAS(index, bits) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bits, bits)
#define RULE(filter, action, name, ...) \
    add(filter, action, name, (struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
        sizeof((struct scmp_arg_cmp[]){ __VA_ARGS__ }) / sizeof(struct scmp_arg_cmp))

static const char guest_calls[] =
    /* Files. */
    "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 open openat creat close close_range "
    "lseek dup dup2 dup3 fcntl flock ioctl pipe pipe2 splice tee sendfile copy_file_range readahead fadvise64 "
    "fallocate truncate ftruncate fsync fdatasync sync syncfs sync_file_range stat fstat lstat newfstatat statx statfs "
    "fstatfs access faccessat faccessat2 getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir rename renameat "
    "renameat2 link linkat unlink unlinkat symlink symlinkat readlink readlinkat mknod mknodat chmod fchmod fchmodat "
    "chown fchown lchown fchownat umask utime utimes utimensat futimesat getxattr lgetxattr fgetxattr setxattr "
    "lsetxattr fsetxattr listxattr llistxattr flistxattr removexattr lremovexattr fremovexattr inotify_init "
    "inotify_init1 inotify_add_watch inotify_rm_watch memfd_create io_setup io_destroy io_submit io_cancel "
    "io_getevents io_pgetevents "
    /* Memory. */
    "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall membarrier "
    "pkey_alloc pkey_free pkey_mprotect get_mempolicy "
    /* Processes, which debuggers may trace: the guest can see none but its own. */
    "clone fork vfork execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid getpgrp setpgid "
    "getsid setsid prctl arch_prctl set_tid_address set_robust_list get_robust_list rseq futex futex_waitv "
    "getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set sched_yield "
    "sched_getaffinity "
    "sched_setaffinity sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_getattr sched_setattr "
    "sched_get_priority_max sched_get_priority_min sched_rr_get_interval getcpu pidfd_open pidfd_send_signal ptrace "
    "process_vm_readv process_vm_writev seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self "
    "getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid setresuid setresgid "
    "setfsuid setfsgid setgroups capget capset chroot "
    /* Signals and time. */
    "kill tkill tgkill rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait "
    "rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd signalfd4 pause restart_syscall alarm getitimer setitimer "
    "nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times timer_create timer_delete "
    "timer_settime timer_gettime timer_getoverrun timerfd_create timerfd_settime timerfd_gettime "
    /* Waiting, sockets and IPC. */
    "poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 eventfd "
    "eventfd2 bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto "
    "recvfrom sendmsg recvmsg sendmmsg recvmmsg shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd "
    "msgrcv msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr "
    "uname sysinfo getrandom";

/* Refused like all that is not listed, but with the error that programs expect of a call that needs privilege. */
static const char privileged_calls[] = "mount umount2 pivot_root unshare setns bpf perf_event_open userfaultfd "
                                       "keyctl add_key request_key sethostname set_mempolicy mbind";

/* The list lacks openat, so that the gateway can open no file whether or not the kernel has Landlock. */
static const char gateway_calls[] =
    "read write readv writev close lseek fstat newfstatat fcntl pipe2 splice brk mmap munmap mremap mprotect "
    "madvise mlock futex epoll_ctl epoll_wait epoll_pwait poll ppoll accept4 bind connect shutdown getsockname "
    "getpeername getsockopt setsockopt sendto recvfrom sendmsg recvmsg getrandom getpid gettid getuid geteuid getgid "
    "getegid sysinfo clock_gettime gettimeofday time rt_sigprocmask rt_sigreturn sigaltstack restart_syscall "
    "exit exit_group";

static const char view_calls[] =
    "read write readv writev pread64 pwrite64 pwritev2 lseek close fcntl flock openat openat2 getdents64 fstat "
    "newfstatat statx fstatfs access faccessat faccessat2 readlink readlinkat mkdir mkdirat mknod mknodat symlinkat "
    "linkat unlink unlinkat renameat renameat2 chmod fchmod fchmodat fchown fchownat umask utimensat ftruncate "
    "fallocate "
    "fsync fdatasync copy_file_range getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr fsetxattr "
    "removexattr inotify_init1 inotify_add_watch inotify_rm_watch memfd_create brk mmap munmap mremap mprotect madvise "
    "mlock futex poll ppoll sendto recvfrom sendmsg recvmsg getrandom getpid gettid getuid geteuid getcwd sysinfo "
    "clock_gettime gettimeofday time rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit "
    "exit_group";

static const char worker_calls[] =
    "read write pread64 close lseek openat fstat newfstatat getdents64 fgetxattr brk mmap munmap mremap mprotect "
    "madvise futex poll ppoll sendmsg getrandom getpid gettid clock_gettime gettimeofday time rt_sigprocmask "
    "rt_sigreturn sigaltstack restart_syscall exit exit_group";

static _Noreturn void die(const char *what, const char *name)
{
    fprintf(stderr, "cannot %s %s\n", what, name);
    exit(EXIT_FAILURE);
}

/* The calls that the current filter allows with any arguments. export_plain() turns them into its second program. */
static bool is_plainly_allowed[MAX_CALL_NUMBER + 1];

static void add(scmp_filter_ctx filter, uint32_t action, const char *name, const struct scmp_arg_cmp *tests,
                size_t count)
{
    int number = seccomp_syscall_resolve_name(name);

    if (number == __NR_SCMP_ERROR)
        die("find the system call", name);
    /* A negative number is a call that this architecture does not have. */
    if (number < 0)
        return;
    if (action == SCMP_ACT_ALLOW && count == 0 && number < MAX_CALL_NUMBER)
        is_plainly_allowed[number] = true;
    else if (seccomp_rule_add_array(filter, action, number, (unsigned)count, tests) < 0)
        die("add a rule for", name);
}

static void add_each(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    char name[64];

    for (struct span rest = span_of(names); rest.len && span_copy(span_next(&rest, ' '), name, sizeof(name));)
        add(filter, action, name, NULL, 0);
}

static void allow_network_sockets(scmp_filter_ctx list)
{
    RULE(list, SCMP_ACT_ALLOW, "socket", IS(0, AF_INET));
    RULE(list, SCMP_ACT_ALLOW, "socket", IS(0, AF_INET6));
    RULE(list, SCMP_ACT_ALLOW, "socket", IS(0, AF_NETLINK), IS(2, NETLINK_ROUTE));
}

static void describe_any_guest(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    static const unsigned namespaces[] = { CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,   CLONE_NEWNET,
                                           CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP };

    for (size_t i = 0; i < sizeof(namespaces) / sizeof(namespaces[0]); i++)
        RULE(refusals, REFUSE, "clone", HAS(0, namespaces[i]));
    /* Fail as a kernel without auditing does. On any other error, PAM and sshd refuse every login. */
    RULE(refusals, SCMP_ACT_ERRNO(EPROTONOSUPPORT), "socket", IS(0, AF_NETLINK), IS(2, NETLINK_AUDIT));
    RULE(refusals, REFUSE, "ioctl", IS(1, TIOCSTI));
    RULE(refusals, REFUSE, "ioctl", IS(1, TIOCLINUX));
    RULE(refusals, REFUSE, "ioctl", IS(1, TIOCSETD));

    add_each(list, SCMP_ACT_ALLOW, guest_calls);
    add_each(list, REFUSE, privileged_calls);
    allow_network_sockets(list);
    RULE(list, SCMP_ACT_ALLOW, "socket", IS(0, AF_UNIX));
    RULE(list, SCMP_ACT_ALLOW, "socket", IS(0, AF_NETLINK), IS(2, NETLINK_SOCK_DIAG));
    RULE(list, SCMP_ACT_ALLOW, "socketpair", IS(0, AF_UNIX));
    /* personality() may query, set the default, or turn off address randomisation, as debuggers and sanitizers do. */
    RULE(list, SCMP_ACT_ALLOW, "personality", IS(0, 0xffffffff));
    RULE(list, SCMP_ACT_ALLOW, "personality", IS(0, 0));
    RULE(list, SCMP_ACT_ALLOW, "personality", IS(0, 0x0040000));
}

static void describe_guest(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    describe_any_guest(refusals, list);
    add_each(list, SCMP_ACT_ALLOW, "openat2");
}

/* Refuses set-id modes. openat2 is not allowed, as its mode lies in a struct, which a filter cannot read. */
static void describe_mapped_guest(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    static const struct {
        const char *name;
        unsigned mode_index;
    } calls[] = {
        { "chmod", 1 }, { "fchmod", 1 },  { "fchmodat", 2 }, { "creat", 1 },
        { "mknod", 1 }, { "mknodat", 2 }, { "open", 2 },     { "openat", 3 },
    };
    static const unsigned modes[] = { S_ISUID, S_ISGID };

    describe_any_guest(refusals, list);
    for (size_t c = 0; c < sizeof(calls) / sizeof(calls[0]); c++) {
        for (size_t m = 0; m < sizeof(modes) / sizeof(modes[0]); m++) {
            unsigned index = calls[c].mode_index;

            if (strncmp(calls[c].name, "open", 4) != 0) {
                RULE(refusals, REFUSE, calls[c].name, HAS(index, modes[m]));
                continue;
            }
            /* Without O_CREAT or O_TMPFILE, the mode argument is whatever was left in its register. */
            RULE(refusals, REFUSE, calls[c].name, HAS(index - 1, O_CREAT), HAS(index, modes[m]));
            RULE(refusals, REFUSE, calls[c].name, HAS(index - 1, O_TMPFILE), HAS(index, modes[m]));
        }
    }
}

/* This filter is stacked on a guest's filter, so its own list allows every call. */
static void describe_single_id(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    add_each(refusals, SCMP_ACT_ERRNO(0), "chown fchown lchown fchownat setgroups");
    if (seccomp_reset(list, SCMP_ACT_ALLOW) < 0)
        die("empty", "a list");
}

/* This filter too is stacked on a guest's filter, so its own list allows every call. */
static void describe_hypervisor(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    add_each(refusals, REFUSE, "socket bind connect ptrace process_vm_readv process_vm_writev chroot");
    RULE(refusals, REFUSE, "prctl", IS(0, PR_SET_PDEATHSIG));
    RULE(refusals, SCMP_ACT_ERRNO(0), "openat", IS(2, O_RDWR));
    if (seccomp_reset(list, SCMP_ACT_ALLOW) < 0)
        die("empty", "a list");
}

static void refuse_writing(scmp_filter_ctx refusals)
{
    static const unsigned writing[] = { O_WRONLY, O_RDWR, O_CREAT, O_TRUNC };

    for (size_t i = 0; i < sizeof(writing) / sizeof(writing[0]); i++)
        RULE(refusals, REFUSE, "openat", HAS(2, writing[i]));
}

static void refuse_new_code(scmp_filter_ctx refusals)
{
    RULE(refusals, REFUSE, "mmap", HAS(2, PROT_EXEC));
    RULE(refusals, REFUSE, "mprotect", HAS(2, PROT_EXEC));
}

/* Setting a descriptor's owner would let a process signal others. */
static void refuse_signals(scmp_filter_ctx refusals)
{
    RULE(refusals, REFUSE, "fcntl", IS(1, F_SETOWN));
    RULE(refusals, REFUSE, "fcntl", IS(1, F_SETOWN_EX));
}

static void describe_gateway(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    refuse_new_code(refusals);
    refuse_signals(refusals);
    add_each(list, SCMP_ACT_ALLOW, gateway_calls);
    allow_network_sockets(list);
}

static void describe_view(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    static const unsigned requests[] = { FICLONE, FS_IOC_GETFLAGS, FS_IOC_SETFLAGS };

    refuse_new_code(refusals);
    refuse_signals(refusals);
    add_each(list, SCMP_ACT_ALLOW, view_calls);
    for (size_t i = 0; i < sizeof(requests) / sizeof(requests[0]); i++)
        RULE(list, SCMP_ACT_ALLOW, "ioctl", IS(1, requests[i]));
}

static void describe_worker(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    static const unsigned commands[] = { F_GETFL, F_SETFD, F_DUPFD_CLOEXEC };

    refuse_new_code(refusals);
    add_each(list, SCMP_ACT_ALLOW, worker_calls);
    for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++)
        RULE(list, SCMP_ACT_ALLOW, "fcntl", IS(1, commands[i]));
}

static void describe_unpacker(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    describe_worker(refusals, list);
    add_each(list, SCMP_ACT_ALLOW,
             "openat2 mkdirat mknodat symlinkat linkat unlinkat renameat renameat2 ftruncate fchownat fchmodat "
             "utimensat fsetxattr recvmsg");
}

static void describe_packer(scmp_filter_ctx refusals, scmp_filter_ctx list)
{
    describe_worker(refusals, list);
    refuse_writing(refusals);
    add_each(list, SCMP_ACT_ALLOW, "readlinkat flistxattr");
}

static size_t export(scmp_filter_ctx filter, struct sock_filter *out)
{
    int fd = memfd_create("filter", MFD_CLOEXEC);

    if (fd < 0 || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, UNKNOWN) < 0 || seccomp_export_bpf(filter, fd) < 0)
        die("export", "a filter");
    ssize_t len = pread(fd, out, BPF_MAXINSNS * sizeof(*out), 0);
    if (len <= 0)
        die("read back", "a filter");
    close(fd);
    seccomp_release(filter);
    return (size_t)len / sizeof(*out);
}

/* The call numbers at which "allowed" flips. A call is allowed if an odd count of edges lies at or below its number. */
struct edges {
    uint32_t items[MAX_EDGES];
    size_t count;
};

/* Writes a binary search among the edges from `low` up to `high`, at `tree[at]`, and returns where it is entered. */
static size_t write_search(const struct edges *edges, size_t low, size_t high, struct sock_filter *tree, size_t at)
{
    if (low == high)
        return low % 2 ? edges->count : edges->count + 1;

    size_t middle = (low + high) / 2;
    size_t below = write_search(edges, low, middle, tree, at + 1);
    size_t above = write_search(edges, middle + 1, high, tree, at + 1 + (middle - low));
    tree[at] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, edges->items[middle], (uint8_t)(above - at - 1),
                                            (uint8_t)(below - at - 1));
    return at;
}

/* Takes the calls out of is_plainly_allowed, and checks that the program allows just those. */
static size_t export_plain(struct sock_filter *out)
{
    struct sock_filter *tree = out + 1;
    struct edges edges = { .count = 0 };

    for (uint32_t number = 0; number <= MAX_CALL_NUMBER; number++) {
        if (is_plainly_allowed[number] == edges.count % 2)
            continue;
        if (edges.count == MAX_EDGES)
            die("fit", "so many runs of calls");
        edges.items[edges.count++] = number;
    }
    if (edges.count == 0)
        return 0;
    out[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    write_search(&edges, 0, edges.count, tree, 0);
    tree[edges.count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ALLOW);
    for (uint32_t number = 0; number <= MAX_CALL_NUMBER; number++) {
        size_t at = 0;

        while (at < edges.count)
            at += 1U + (number >= tree[at].k ? tree[at].jt : tree[at].jf);
        if (at != edges.count + !is_plainly_allowed[number])
            die("write", "a correct search");
        is_plainly_allowed[number] = false;
    }
    return edges.count + 2;
}

static void print_filter(const char *name, void (*describe)(scmp_filter_ctx, scmp_filter_ctx))
{
    static struct sock_filter program[3 * BPF_MAXINSNS];
    scmp_filter_ctx refusals = seccomp_init(SCMP_ACT_ALLOW), list = seccomp_init(UNKNOWN);

    /* Level 2 has libseccomp test the calls in a binary tree, not in a chain. */
    if (!refusals || !list || seccomp_attr_set(list, SCMP_FLTATR_CTL_OPTIMIZE, 2) < 0)
        die("start the filter", name);
    describe(refusals, list);

    size_t first_len = export(refusals, program), len = first_len + export_plain(program + first_len);
    len += export(list, program + len);
    for (size_t i = 0; i < first_len; i++)
        if (program[i].code == (BPF_RET | BPF_K) && program[i].k == SCMP_ACT_ALLOW)
            program[i] = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(first_len - i - 1));

    printf("\nstatic const struct sock_filter %s_program[] = {\n", name);
    for (size_t i = 0; i < len; i++)
        printf("    { %#x, %u, %u, %#x },\n", program[i].code, program[i].jt, program[i].jf, program[i].k);
    printf("};\nconst struct sock_fprog %s = { %zu, (struct sock_filter *)%s_program };\n", name, len, name);
}

int main(void)
{
    puts("#include \"base/seccomp/filters.h\"");
    print_filter("filter_guest", describe_guest);
    print_filter("filter_mapped_guest", describe_mapped_guest);
    print_filter("filter_single_id", describe_single_id);
    print_filter("filter_hypervisor", describe_hypervisor);
    print_filter("filter_gateway", describe_gateway);
    print_filter("filter_view", describe_view);
    print_filter("filter_unpacker", describe_unpacker);
    print_filter("filter_packer", describe_packer);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
