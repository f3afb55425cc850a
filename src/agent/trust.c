#include "agent/trust.h"

#include "agent/files.h"
#include "base/fd.h"
#include "base/path.h"
#include "proto/trust_files.h"

#include <stdio.h>

#define FILE_MAX_BYTES (4 * MIB)
#define OURS(name) GUEST_FILES_PATH "/" name
/* Every guest can write in /dev/shm, which is empty at each start, when the CA is new. */
#define MERGED_PREFIX "/dev/shm/.hushbox-ca"

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* If the variable names a CA file of the guest's own, points the variable at a copy that also holds `ours`. */
static void merge_own_file(struct strv *environment, struct span variable, const char *ours)
{
    AUTO_BUF struct buf both = { 0 };
    char name[64], draft[] = MERGED_PREFIX "-XXXXXX", merged[PATH_MAX];
    const char *own = span_copy(variable, name, sizeof(name)) ? strv_get(environment, name) : NULL;
    struct stat status;

    if (!own || strcmp(own, ours) == 0 || is_same_file(own, ours) || stat(own, &status) < 0 ||
        file_read(AT_FDCWD, own, &both, FILE_MAX_BYTES) < 0)
        return;
    buf_add_char(&both, '\n');

    /* If our file is only promised so far, open() waits for its content. */
    AUTO_CLOSE int ours_fd = open(ours, O_RDONLY | O_CLOEXEC);
    if (ours_fd < 0 || fd_read_all(ours_fd, &both, CHANNEL_AGENT_MAX_BYTES) < 0)
        return;
    /* The copy is named after its two sources, so that many commands share one copy. */
    snprintf(merged, sizeof(merged), MERGED_PREFIX "-%u-%llx-%llx-%s", getuid(), (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino, path_base(ours));

    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return;
    if (fd_write_all(fd, buf_span(&both)) == 0 && fchmod(fd, status.st_mode & 0444) == 0 && rename(draft, merged) == 0)
        strv_set(environment, variable, span_of(merged));
    else
        unlink(draft);
}

static bool runtime_has_our_store(const char *runtime)
{
    char store[PATH_MAX];

    for (struct span rest = SPAN(TRUST_JAVA_STORES); rest.len;)
        if (path_join(store, runtime, span_next(&rest, ' ')) && is_same_file(store, OURS(GUEST_FILE_JAVA_TRUST)))
            return true;
    return false;
}

/* Following a runtime's links is slow in a VM, so a yes is cached in a file named for the program and JAVA_HOME. */
static bool java_has_our_store(const struct strv *environment)
{
    const char *folders = strv_get(environment, "PATH"), *home = strv_get(environment, "JAVA_HOME");
    char program[PATH_MAX], runtime[PATH_MAX], note[PATH_MAX];
    struct stat status;

    if (!folders || !path_find_program(folders, "java", program) || stat(program, &status) < 0)
        return false;
    snprintf(note, sizeof(note), MERGED_PREFIX "-java-%llx-%llx-%llx", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino, (unsigned long long)span_hash(SPAN_HASH_START, span_of(home)));
    if (access(note, F_OK) == 0)
        return true;
    if (!realpath(program, runtime) || !path_up(runtime) || !path_up(runtime) || !runtime_has_our_store(runtime) ||
        (home && home[0] && !runtime_has_our_store(home)))
        return false;
    mknod(note, S_IFREG | 0444, 0);
    return true;
}

/*
 * Java prints a line for JAVA_TOOL_OPTIONS, which upsets scripts that read its version. So the variable is set only for
 * a runtime whose store could not be replaced, or that is yet to be installed. The guest's own options come last, and
 * win.
 */
static void point_java(struct strv *environment)
{
    const char *own = strv_get(environment, "JAVA_TOOL_OPTIONS");
    AUTO_BUF struct buf options = { 0 };

    if (!own && java_has_our_store(environment))
        return;
    buf_printf(&options, "-Djavax.net.ssl.trustStore=" OURS(GUEST_FILE_JAVA_TRUST) "%s%s", own ? " " : "",
               own ? own : "");
    if (!options.failed)
        strv_set(environment, SPAN("JAVA_TOOL_OPTIONS"), buf_span(&options));
}

/* Whether hushbox's NSS module is listed first. One read, as this precedes every command and a VM's files are slow. */
static bool lists_module_first(const char *folder)
{
    char path[PATH_MAX], start[sizeof(NSS_MODULE) - 1];
    AUTO_CLOSE int fd =
        path_join(path, folder, SPAN(NSS_MODULES_FILE)) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;

    return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) && memcmp(start, NSS_MODULE, sizeof(start)) == 0;
}

/* Adds hushbox's module to NSS's list. The guest's database is left untouched, and the entry is the same for any CA. */
static void add_nss_module(struct span shared_paths, const char *folder)
{
    AUTO_BUF struct buf listed = { 0 };
    char path[PATH_MAX];

    if (!path_join(path, folder, SPAN(NSS_MODULES_FILE)))
        return;

    int r = file_read(AT_FDCWD, path, &listed, FILE_MAX_BYTES);
    if ((r < 0 && r != -ENOENT) || span_contains(buf_span(&listed), SPAN("\nname=hushbox\n")) ||
        files_path_is_shared(shared_paths, path) || path_make_folders(folder, 0700) < 0)
        return;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd >= 0)
        fd_write_all(fd, buf_len(&listed) ? SPAN("\n\n" NSS_MODULE) : SPAN(NSS_MODULE));
}

static void link_nss_folder(struct span shared_paths, const char *path, const char *target)
{
    char parent[PATH_MAX];

    if (path_parent(parent, path) && !files_path_is_shared(shared_paths, parent) &&
        path_make_folders(parent, 0700) == 0 && symlink(target, path) < 0)
        return;
}

/* NSS has an old and a new folder. A missing one becomes a link to the other, as Chromium reads only one database. */
static void point_nss(struct span shared_paths, const struct strv *environment)
{
    const char *home = strv_get(environment, "HOME"), *data = strv_get(environment, "XDG_DATA_HOME");
    char old[PATH_MAX], new[PATH_MAX], moved[PATH_MAX];

    if (!home || home[0] != '/' || !path_join(old, home, SPAN(NSS_OLD_FOLDER)) ||
        !path_join(new, home, SPAN(NSS_NEW_FOLDER)) || lists_module_first(old) || access(home, X_OK) < 0)
        return;

    bool has_old = access(old, F_OK) == 0, has_new = access(new, F_OK) == 0;
    if (!has_old && data && data[0] == '/' && path_join(moved, data, SPAN("pki/nssdb")) && access(moved, F_OK) == 0) {
        add_nss_module(shared_paths, moved);
        return;
    }
    add_nss_module(shared_paths, has_new && !has_old ? new : old);
    if (!has_new && access(old, F_OK) == 0)
        link_nss_folder(shared_paths, new, "../../../" NSS_OLD_FOLDER);
    else if (has_new && !has_old)
        link_nss_folder(shared_paths, old, "../" NSS_NEW_FOLDER);
}

void trust_prepare_command(struct strv *environment)
{
    AUTO_BUF struct buf shared_paths = { 0 };

    if (file_read(AT_FDCWD, OURS(GUEST_FILE_SHARED_PATHS), &shared_paths, FILE_MAX_BYTES) < 0)
        return;
    for (struct span rest = SPAN(TRUST_BUNDLE_VARIABLES); rest.len;)
        merge_own_file(environment, span_next(&rest, ' '), OURS(GUEST_FILE_BUNDLE));
    for (struct span rest = SPAN(TRUST_CA_VARIABLES); rest.len;)
        merge_own_file(environment, span_next(&rest, ' '), OURS(GUEST_FILE_CA));
    point_java(environment);
    point_nss(buf_span(&shared_paths), environment);
}
