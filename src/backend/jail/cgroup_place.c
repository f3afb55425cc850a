#include "backend/jail/cgroup_place.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"

#include <poll.h>
#include <stdio.h>

#define TABLE_MAX_BYTES (16 * MIB)
#define SYSTEMD_WAIT_MS 5000

/* The v2 folder that this process has left for a scope, or empty. */
static char left_folder[PATH_MAX];

static bool lists(struct span list, char separator, const char *word)
{
    while (list.len)
        if (span_is(span_trim(span_next(&list, separator)), word))
            return true;
    return false;
}

/* This process's group in the v1 hierarchy that has the controller, or with NULL in v2. */
static bool find_own_group(const char *controller, char *out)
{
    AUTO_BUF struct buf table = { 0 };

    file_read(AT_FDCWD, "/proc/self/cgroup", &table, TABLE_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&table), '\n') {
        span_next(&line, ':');
        struct span controllers = span_next(&line, ':');
        if (controller ? lists(controllers, ',', controller) : controllers.len == 0)
            return span_copy(line, out, PATH_MAX);
    }
    return false;
}

/* A path of mountinfo, where white space and backslashes are in octal. systemd's names have the latter. */
static bool take_path(struct span *line, char *out)
{
    AUTO_BUF struct buf path = { 0 };

    for (struct span rest = span_next(line, ' '); rest.len;) {
        const char *next = rest.data;
        bool is_escape = rest.len >= 4 && next[0] == '\\';

        buf_add_char(&path, (char)(is_escape ? (next[1] & 3) << 6 | (next[2] & 7) << 3 | (next[3] & 7) : next[0]));
        rest = span_skip(rest, is_escape ? 4 : 1);
    }
    return !path.failed && span_copy(buf_span(&path), out, PATH_MAX);
}

/* The folder of that group, and the mount that it is in. */
static bool find_own_folder(const char *controller, char *folder, char *top)
{
    AUTO_BUF struct buf table = { 0 };
    char group[PATH_MAX], root[PATH_MAX];

    if (!find_own_group(controller, group))
        return false;
    file_read(AT_FDCWD, "/proc/self/mountinfo", &table, TABLE_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&table), '\n') {
        for (int i = 0; i < 3; i++)
            span_next(&line, ' ');
        if (!take_path(&line, root) || !take_path(&line, top))
            continue;
        while (line.len && !span_is(span_next(&line, ' '), "-"))
            continue;
        bool is_wanted = span_is(span_next(&line, ' '), controller ? "cgroup" : "cgroup2");
        span_next(&line, ' ');
        if (is_wanted && (!controller || lists(line, ',', controller)) && path_within(group, root) &&
            path_join(folder, top, span_of(path_below(group, root))) && path_exists_in(folder, "cgroup.procs"))
            return true;
    }
    return false;
}

static bool knob_lists(int folder_fd, const char *knob, const char *controller)
{
    AUTO_BUF struct buf text = { 0 };

    return file_read(folder_fd, knob, &text, 4 * KIB) == 0 && lists(buf_span(&text), ' ', controller);
}

static bool can_be_v2_parent(const char *folder, const char *controller)
{
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf processes = { 0 };
    char request[32];

    if (fd < 0 || access(folder, W_OK) < 0 || faccessat(fd, "cgroup.procs", W_OK, 0) < 0)
        return false;
    /* Only the true root, which has no type, may have both processes and controlled children. */
    if (faccessat(fd, "cgroup.type", F_OK, 0) == 0 && file_read(fd, "cgroup.procs", &processes, 0) < 0)
        return false;
    snprintf(request, sizeof(request), "+%s", controller);
    return knob_lists(fd, "cgroup.subtree_control", controller) ||
           file_write(fd, "cgroup.subtree_control", span_of(request)) == 0;
}

int cgroup_place_find(const char *controller, struct cgroup_place *out, struct error *error)
{
    char top[PATH_MAX];

    out->is_v2 = !find_own_folder(controller, out->parent, top);
    if (!out->is_v2 && access(out->parent, W_OK) == 0)
        return 0;
    if (!out->is_v2)
        return error_refuse(error,
                            "this host has the %s controller on cgroup v1, where only root can make a group; "
                            "run hushbox as root, boot with cgroup v2, or leave the limit out",
                            controller);
    if (!find_own_folder(NULL, out->parent, top))
        return error_refuse(error, "no cgroup file system is mounted; mount cgroup2 on /sys/fs/cgroup, or leave the "
                                   "limit out");
    do {
        if (can_be_v2_parent(out->parent, controller))
            return 0;
    } while (strcmp(out->parent, top) != 0 && path_up(out->parent));
    return error_refuse(error,
                        "no cgroup with the %s controller is delegated to you; run hushbox in a systemd login "
                        "session whose user@.service has Delegate=%s, or as root, or leave the limit out",
                        controller, controller);
}

static bool start_scope(const struct spec *spec, char *unit)
{
    AUTO_STRV struct strv variables = { 0 };
    struct process busctl = { 0 };
    char pid[16];

    snprintf(pid, sizeof(pid), "%d", getpid());
    /* clang-format off */
    char *const argv[] = {
        "busctl", geteuid() == 0 ? "--system" : "--user", "--timeout=5", "call", "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
        unit, "fail", "3", "PIDs", "au", "1", pid, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed",
        "0", NULL,
    };
    /* clang-format on */
    if (spec_caller(spec, "XDG_RUNTIME_DIR")[0])
        strv_printf(&variables, "XDG_RUNTIME_DIR=%s", spec_caller(spec, "XDG_RUNTIME_DIR"));
    else
        strv_printf(&variables, "XDG_RUNTIME_DIR=/run/user/%u", geteuid());

    struct process_plan plan = { "/usr/bin/busctl", argv, variables.items, { -1, -1, -1, -1 }, false };
    return process_start(&busctl, &plan) == 0 && process_wait(&busctl) == 0;
}

void cgroup_place_ask_systemd(const struct spec *spec)
{
    char unit[64], folder[PATH_MAX], top[PATH_MAX];

    snprintf(unit, sizeof(unit), "hushbox-%d.scope", getpid());
    if (access("/run/systemd/system", F_OK) < 0 || access("/sys/fs/cgroup/cgroup.controllers", F_OK) < 0 ||
        !find_own_group(NULL, folder) || strstr(folder, unit) || !find_own_folder(NULL, left_folder, top) ||
        !start_scope(spec, unit))
        return;
    /* systemd answers when it has queued the job, not when it has done it. */
    for (uint64_t deadline_ms = clock_now_ms() + SYSTEMD_WAIT_MS; clock_now_ms() < deadline_ms; poll(NULL, 0, 1)) {
        if (!find_own_folder(NULL, folder, top) || strcmp(path_base(folder), unit) != 0)
            continue;
        /* The scope's own folder must be free of processes to have controlled children. */
        if (path_join(folder, folder, SPAN("keeper")) && path_make_folders(folder, 0755) == 0 &&
            path_join(folder, folder, SPAN("cgroup.procs")) && file_write(AT_FDCWD, folder, SPAN("0")) == 0)
            return;
    }
}

bool cgroup_place_own(char *present, char *original)
{
    char top[PATH_MAX];

    return find_own_folder(NULL, present, top) &&
           span_copy(span_of(left_folder[0] ? left_folder : present), original, PATH_MAX);
}
