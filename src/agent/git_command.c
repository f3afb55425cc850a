#include "agent/git_command.h"

#include "base/fd.h"

#include <sys/wait.h>

#define ARGUMENTS_MAX_COUNT 16
#define OUTPUT_MAX_BYTES (1000 * MIB)
#define FLAG_INTENDED (1UL << 29)

static _Noreturn void become_git(const char *const *arguments, int out_fd)
{
    static const char *const pathspec_modes[] = { "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS" };
    /* Without the filter, which would otherwise start itself again. */
    const char *argv[ARGUMENTS_MAX_COUNT] = { "git", "--literal-pathspecs", "-c", "filter.hushbox.process=" };
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (size_t count = 4; *arguments && count < COUNT(argv) - 1;)
        argv[count++] = *arguments++;
    for (size_t i = 0; i < COUNT(pathspec_modes); i++)
        unsetenv(pathspec_modes[i]);
    if (null_fd >= 0 && dup2(null_fd, STDIN_FILENO) >= 0 && dup2(out_fd, STDOUT_FILENO) >= 0 &&
        dup2(null_fd, STDERR_FILENO) >= 0)
        execvp(argv[0], (char *const *)argv);
    _exit(EXIT_FAILURE);
}

static bool run_git(const char *const *arguments, struct buf *out)
{
    AUTO_CLOSE int read_fd = -1;
    AUTO_CLOSE int write_fd = -1;
    pid_t pid = fd_make_pipe(&read_fd, &write_fd) < 0 ? -1 : fork();
    int status;

    if (pid < 0)
        return false;
    if (pid == 0)
        become_git(arguments, write_fd);
    fd_close(&write_fd);

    int r = fd_read_all(read_fd, out, OUTPUT_MAX_BYTES);
    fd_close(&read_fd);
    return waitpid(pid, &status, 0) == pid && status == 0 && r == 0;
}

bool git_command_look_up(const char *path, struct git_staged *out)
{
    AUTO_BUF struct buf listing = { 0 };

    *out = (struct git_staged){ 0 };
    if (!run_git((const char *[]){ "ls-files", "--stage", "--debug", "-z", "--", path, NULL }, &listing))
        return false;
    /* Each entry is "MODE HASH STAGE\tPATH\0", and then indented lines. */
    for (struct span rest = buf_span(&listing); rest.len;) {
        struct span mode = span_next(&rest, ' '), hash = span_next(&rest, ' '), stage = span_next(&rest, '\t');
        struct git_staged entry = { .is_listed = span_is(span_next(&rest, '\0'), path), .has_status = true };

        while (span_starts(rest, " ")) {
            struct span line = span_trim(span_next(&rest, '\n'));

            entry.has_status &= !span_is(line, "mtime: 0:0");
            if (span_cut(&line, SPAN("flags: "), NULL))
                entry.is_intended = strtoul(line.data, NULL, 16) & FLAG_INTENDED;
        }
        if (stage.len != 1 || !span_copy(mode, entry.mode, sizeof(entry.mode)) ||
            !span_copy(hash, entry.hash, sizeof(entry.hash)))
            return false;
        entry.stage = stage.data[0];
        if (entry.is_listed && out->stage != '2')
            *out = entry;
    }
    return true;
}

bool git_command_read_blob(const char *path, const struct git_staged *staged, struct buf *out)
{
    return run_git((const char *[]){ "cat-file", "--filters", "--path", path, staged->hash, NULL }, out);
}

bool git_command_remove(const char *path)
{
    AUTO_BUF struct buf unused = { 0 };

    return run_git((const char *[]){ "update-index", "--force-remove", "--", path, NULL }, &unused);
}

bool git_command_restage(const char *path, const struct git_staged *staged)
{
    AUTO_BUF struct buf unused = { 0 };

    return run_git((const char *[]){ "update-index", "--cacheinfo", staged->mode, staged->hash, path, NULL }, &unused);
}
