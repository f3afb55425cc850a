#include "agent/ssh_account.h"

#include "agent/files.h"
#include "agent/ssh_socket.h"
#include "base/account.h"
#include "base/fd.h"
#include "base/path.h"
#include "proto/ssh_files.h"

#include <stdio.h>

#define OURS(name) GUEST_FILES_PATH "/" name

static bool find_account(const char *wanted, struct buf *passwd, struct account *out)
{
    char own[16];

    snprintf(own, sizeof(own), "%u", getuid());
    return ssh_socket_exists() && file_read(AT_FDCWD, "/etc/passwd", passwd, ACCOUNT_FILE_MAX_BYTES) == 0 &&
           account_find(span_until(span_of(wanted ? wanted : own), ":"), buf_span(passwd), SPAN(""), out);
}

void ssh_account_complete(const char *wanted)
{
    AUTO_BUF struct buf passwd = { 0 };
    struct account account;

    if (!find_account(wanted, &passwd, &account) || account.name.len)
        return;

    AUTO_CLOSE int fd = open("/etc/passwd", O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "%sguest%u:x:%u:%u::%s:/bin/sh\n", span_ends(buf_span(&passwd), "\n") ? "" : "\n", account.uid,
                account.uid, account.gid, account.uid ? "/" : "/root");
}

void ssh_account_configure(void)
{
    AUTO_BUF struct buf passwd = { 0 };
    AUTO_BUF struct buf shared_paths = { 0 };
    char folder[PATH_MAX], path[PATH_MAX];
    struct account account;
    struct stat servers;

    /* ssh finds the home by the account, and gives up on an included file that is another user's. */
    if (!find_account(NULL, &passwd, &account) || !path_join(folder, "/", account.home) ||
        !path_join(folder, folder, SPAN(".ssh")) || !path_join(path, folder, SPAN("config")) ||
        stat(OURS(GUEST_FILE_SSH_SERVERS), &servers) < 0 || (servers.st_uid != 0 && servers.st_uid != getuid()) ||
        file_read(AT_FDCWD, OURS(GUEST_FILE_SSH_SHARED_PATHS), &shared_paths, MIB) < 0 ||
        files_path_is_shared(buf_span(&shared_paths), path) || (mkdir(folder, 0700) < 0 && errno != EEXIST))
        return;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        fd_write_all(fd, SPAN("Include " OURS(GUEST_FILE_SSH_SERVERS) "\n"));
}
