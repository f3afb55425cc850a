#include "store/owners.h"

#include "base/account.h"
#include "base/fd.h"
#include "base/process.h"

#include <grp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define MAP_USERS "/usr/bin/newuidmap"
#define MAP_GROUPS "/usr/bin/newgidmap"
/* A short range still gets the highest ids, since "nobody" and its like are in every image. */
#define TOP_IDS 8

static uint32_t highest_in(const char *map_path)
{
    AUTO_BUF struct buf map = { 0 };
    uint64_t highest = 0;

    if (file_read(AT_FDCWD, map_path, &map, 64 * KIB) < 0)
        return UINT32_MAX - 1;
    FOR_EACH_PART (line, buf_span(&map), '\n') {
        uint64_t fields[3] = { 0 };

        for (size_t i = 0; i < COUNT(fields); i++) {
            line = span_trim(line);
            span_to_number(span_next(&line, ' '), UINT32_MAX, &fields[i]);
        }
        if (fields[2])
            highest = MAX(highest, fields[0] + fields[2] - 1);
    }
    return (uint32_t)highest;
}

uint32_t owners_highest_id(void)
{
    uint32_t user = highest_in("/proc/self/uid_map"), group = highest_in("/proc/self/gid_map");

    return MIN(user, group);
}

static int find_subordinates(const char *path, const char *user, struct id_range *range)
{
    AUTO_BUF struct buf text = { 0 };
    uint64_t number, first, count;
    int r = file_read(AT_FDCWD, path, &text, ACCOUNT_FILE_MAX_BYTES);

    for (struct span lines = buf_span(&text); lines.len && !range->count;) {
        struct span line = span_trim(span_next(&lines, '\n')), who = span_next(&line, ':');

        if ((span_is(who, user) || (span_to_number(who, UINT32_MAX, &number) && number == geteuid())) &&
            span_to_number(span_next(&line, ':'), UINT32_MAX - OWNERS_MAX_ID, &first) &&
            span_to_number(line, UINT32_MAX, &count) && count > TOP_IDS) {
            range->first = (uint32_t)first;
            range->count = (uint32_t)MIN(count, OWNERS_MAX_ID);
        }
    }
    return errno_is_scarcity(-r) ? r : 0;
}

int owners_choose(const char *user, struct owners *out, struct error *error)
{
    uint32_t highest = geteuid() == 0 ? owners_highest_id() : 0;

    *out = (struct owners){ { .root = geteuid() }, { .root = getegid() } };
    if (highest >= OWNERS_FIRST_FOR_ROOT + OWNERS_MAX_ID) {
        out->users = out->groups = (struct id_range){ OWNERS_FIRST_FOR_ROOT, OWNERS_FIRST_FOR_ROOT + 1, OWNERS_MAX_ID };
    } else if (highest > TOP_IDS + 1) {
        out->users = out->groups = (struct id_range){ highest, 1, MIN(highest - 1, OWNERS_MAX_ID) };
    } else if (highest) {
        return error_refuse(error,
                            "this user namespace has too few ids; run hushbox outside it, or as an ordinary user");
    } else if (geteuid() != 0 && access(MAP_USERS, X_OK) == 0 && access(MAP_GROUPS, X_OK) == 0 &&
               prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1) {
        int r;

        if ((r = find_subordinates("/etc/subuid", user, &out->users)) < 0 ||
            (r = find_subordinates("/etc/subgid", user, &out->groups)) < 0)
            return error_set(error, r, "read your subordinate ids");
    }
    if (!owners_are_many(out))
        out->users.count = out->groups.count = 0;
    return 0;
}

bool owners_to_host(const struct id_range *range, uint32_t id, uint32_t *out)
{
    if (id == 0)
        *out = range->root;
    else if (range->count && id <= range->count - TOP_IDS)
        *out = range->first + id - 1;
    else if (range->count && id > OWNERS_MAX_ID - TOP_IDS && id <= OWNERS_MAX_ID)
        *out = range->first + range->count - 1 - (OWNERS_MAX_ID - id);
    else
        return false;
    return true;
}

static void add_extent(struct strv *words, uint32_t inner, uint32_t outer, uint32_t count)
{
    if (count == 0)
        return;
    strv_printf(words, "%u", inner);
    strv_printf(words, "%u", outer);
    strv_printf(words, "%u", count);
}

/* Lists an id map as three numbers for each run of ids: the first id inside, the first outside, and the count. */
static void list_extents(const struct id_range *range, uint32_t caller, struct strv *words)
{
    const uint32_t runs[][2] = { { 1, range->count - TOP_IDS }, { OWNERS_MAX_ID - TOP_IDS + 1, TOP_IDS } };

    add_extent(words, caller, range->root, 1);
    for (size_t i = 0; i < COUNT(runs) && range->count; i++) {
        uint32_t inner = runs[i][0], count = runs[i][1], outer = 0;
        uint32_t before = caller >= inner && caller - inner < count ? caller - inner : count;

        owners_to_host(range, inner, &outer);
        add_extent(words, inner, outer, before);
        if (before == count)
            continue;
        add_extent(words, 0, outer + before, 1);
        add_extent(words, caller + 1, outer + before + 1, count - before - 1);
    }
}

static int write_map(pid_t pid, const char *name, const struct id_range *range, uint32_t caller)
{
    AUTO_STRV struct strv words = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char path[64];

    list_extents(range, caller, &words);
    for (size_t i = 0; i < words.count; i++)
        buf_printf(&text, "%s%c", words.items[i], i % 3 == 2 ? '\n' : ' ');
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    return words.failed || text.failed ? -ENOMEM : file_write(AT_FDCWD, path, buf_span(&text));
}

static int start_mapper(struct process *out, const char *program, pid_t pid, const struct id_range *range,
                        uint32_t caller)
{
    AUTO_STRV struct strv words = { 0 };

    strv_add(&words, span_of(program));
    strv_printf(&words, "%d", pid);
    list_extents(range, caller, &words);
    return words.failed ? -ENOMEM
                        : process_start(out, &(struct process_plan){ program, words.items, NULL, { -1, -1, -1, -1 } });
}

int owners_write_maps(const struct owners *owners, pid_t pid, uid_t uid, gid_t gid, struct error *error)
{
    struct process users = { 0 }, groups = { 0 };
    char path[64];
    int r = 0;

    if (geteuid() == 0 || !owners_are_many(owners)) {
        snprintf(path, sizeof(path), "/proc/%d/setgroups", pid);
        if ((!owners_are_many(owners) && (r = file_write(AT_FDCWD, path, SPAN("deny"))) < 0) ||
            (r = write_map(pid, "uid_map", &owners->users, uid)) < 0 ||
            (r = write_map(pid, "gid_map", &owners->groups, gid)) < 0)
            return error_set(error, r, "map the ids of a user namespace; 'hushbox doctor' says why");
        return 0;
    }
    if ((r = start_mapper(&users, MAP_USERS, pid, &owners->users, uid)) == 0)
        r = start_mapper(&groups, MAP_GROUPS, pid, &owners->groups, gid);

    int status = process_wait(&users) | process_wait(&groups);
    if (r < 0)
        return error_set(error, r, "run newuidmap and newgidmap");
    if (status != 0)
        return error_refuse(error, "newuidmap or newgidmap refuses your subordinate ids; check your lines in "
                                   "/etc/subuid and /etc/subgid, and that your group is your account's own");
    return 0;
}

/* A user namespace's maps must be written from outside it, so a child stays outside and writes them. */
static _Noreturn void map_parent(const struct owners *owners, pid_t parent, int fd)
{
    struct error why = { "" };
    char byte;

    if (read(fd, &byte, 1) == 1 && owners_write_maps(owners, parent, 0, 0, &why) == 0)
        _exit(EXIT_SUCCESS);
    fd_write_all(fd, span_of(why.message));
    _exit(EXIT_FAILURE);
}

/* Enters a new user namespace, and tells the child on `mapper_fd` to write its maps. */
static int leave_for_mapping(int mapper_fd)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return -errno;
    /* The maps of a process that is not dumpable belong to the host's root. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0)
        return -errno;
    return write(mapper_fd, "", 1) < 0 ? -errno : 0;
}

static int become_root(const struct owners *owners)
{
    int r = owners_are_many(owners) ? setgroups(0, NULL) : 0;

    if (r == 0)
        r = setresgid(0, 0, 0);
    if (r == 0)
        r = setresuid(0, 0, 0);
    if (r == 0)
        r = prctl(PR_SET_DUMPABLE, 0);
    return r < 0 ? -errno : 0;
}

int owners_enter(const struct owners *owners, struct error *error)
{
    AUTO_BUF struct buf why = { 0 };
    pid_t self = getpid();
    AUTO_CLOSE int ours = -1;
    int theirs = -1, r = fd_make_pair(&ours, &theirs, error);

    if (r < 0)
        return r;

    struct process mapper = { fork() };
    if (mapper.pid == 0) {
        fd_close(&ours);
        map_parent(owners, self, theirs);
    }
    fd_close(&theirs);
    r = mapper.pid < 0 ? -errno : leave_for_mapping(ours);
    shutdown(ours, SHUT_WR);
    fd_read_all(ours, &why, ERROR_MAX_BYTES);

    int status = process_wait(&mapper);
    prctl(PR_SET_DUMPABLE, 0);
    if (r < 0)
        return error_set(error, r, "enter a user namespace; 'hushbox doctor' says why");
    if (status != 0)
        return error_refuse(error, "%s", buf_len(&why) ? buf_string(&why) : "the mapping of ids was killed; try again");
    r = become_root(owners);
    return r < 0 ? error_set(error, r, "become root in a user namespace") : 0;
}
