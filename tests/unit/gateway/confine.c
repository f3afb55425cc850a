/* What the gateway and an image's packer can open once they are confined, with Landlock and on a kernel without. */
#include "gateway/confine.h"
#include "base/fd.h"
#include "base/process.h"
#include "image/worker/confine.h"
#include "unit.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum outcome {
    CONFINED,
    NOT_SET_UP,
    CANNOT_WORK,
    READS_OTHER_FILES,
};

static char folder[] = "/tmp/hushbox-confine-XXXXXX", outside[sizeof(folder) + 16];

static bool hide_landlock(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(steps), steps }) == 0;
}

static bool opens(int dir_fd, const char *path)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY);

    return fd >= 0;
}

static enum outcome as_gateway(void)
{
    if (gateway_confine(0, NULL) < 0)
        return NOT_SET_UP;
    return opens(AT_FDCWD, outside) ? READS_OTHER_FILES : CONFINED;
}

static enum outcome as_packer(void)
{
    int fds[] = { open("first", O_RDONLY | O_DIRECTORY), open("second", O_RDONLY | O_DIRECTORY) }, pair[2];
    const struct passwd *account = getpwuid(getuid());
    struct owners owners;

    /* A worker ends if nobody is at the other end of this. */
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 || (fds[0] = fcntl(fds[0], F_DUPFD, 10)) < 0 ||
        (pair[1] = fcntl(pair[1], F_DUPFD, 10)) < 0 || (fds[1] = fcntl(fds[1], F_DUPFD, 10)) < 0 ||
        dup2(pair[0], PROCESS_CONTROL_FD) < 0 || owners_choose(account ? account->pw_name : "", &owners, NULL) < 0 ||
        confine_to_reading(&owners, fds, COUNT(fds), NULL) < 0)
        return NOT_SET_UP;
    if (!opens(fds[0], "file") || !opens(fds[1], "file"))
        return CANNOT_WORK;
    return opens(AT_FDCWD, outside) || opens(fds[0], "../outside") || opens(fds[1], "../outside") ? READS_OTHER_FILES
                                                                                                  : CONFINED;
}

static void check_confined(enum outcome (*role)(void))
{
    assert_true(opens(AT_FDCWD, outside));
    for (int has_landlock = 1; has_landlock >= 0; has_landlock--) {
        struct process child = { fork() };

        if (child.pid == 0)
            _exit((int)(has_landlock || hide_landlock() ? role() : NOT_SET_UP));

        int status = process_wait(&child);
        check(status == CONFINED, "%d, %s Landlock", status, has_landlock ? "with" : "without");
    }
}

static void the_gateway_opens_no_file(void **state)
{
    check_confined(as_gateway);
}

static void a_packer_reads_only_its_layers(void **state)
{
    check_confined(as_packer);
}

static const char *const files[] = { "outside", "first/file", "second/file" };

static int make_files(void **state)
{
    if (!mkdtemp(folder) || chdir(folder) < 0 || chmod(".", 0755) < 0 || mkdir("first", 0755) < 0 ||
        mkdir("second", 0755) < 0)
        return -1;
    snprintf(outside, sizeof(outside), "%s/outside", folder);
    for (size_t i = 0; i < COUNT(files); i++)
        close(creat(files[i], 0644));
    return 0;
}

static int remove_files(void **state)
{
    for (size_t i = 0; i < COUNT(files); i++)
        unlink(files[i]);
    return rmdir("first") | rmdir("second") | rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gateway_opens_no_file),
        cmocka_unit_test(a_packer_reads_only_its_layers),
    };

    return cmocka_run_group_tests(tests, make_files, remove_files);
}
