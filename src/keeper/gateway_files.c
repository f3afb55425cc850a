#include "keeper/gateway_files.h"

#include "base/fd.h"
#include "base/path.h"
#include "store/output.h"

/* The gateway asks for each file once at a time, and reads the answers. One that does not is given no more. */
#define OUTBOX_MAX_MESSAGES 64

static int stop_at_proc(void *context, const char *component, const struct stat *status)
{
    (void)context, (void)status;
    return path_within(component, "/proc") ? -ELOOP : 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A guest may have left something at the name: a link, a FIFO, or a second name of some other file. */
static int open_successor(const struct spec *spec, const struct stat *old, struct error *error)
{
    AUTO_CLOSE int fd = -1;
    struct stat status;
    int r = output_open(spec, OPTION_AUDIT, &fd, error);

    if (r < 0)
        return r;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
        return error_refuse(error, "--audit %s is no longer a plain file of its own; remove it",
                            spec_get(spec, OPTION_AUDIT));
    if (status.st_size == 0 && status.st_uid == geteuid())
        fchmod(fd, status.st_mode & old->st_mode & 0666);
    return fd_take(&fd);
}

int gateway_files_follow_audit(struct sandbox *sandbox)
{
    const char *path = spec_get(sandbox->spec, OPTION_AUDIT);
    struct stat old, named;
    struct error why;
    char real[PATH_MAX];

    /* The likes of /dev/stdout meant something only to the caller. */
    if (sandbox->audit_fd < 0 || fstat(sandbox->audit_fd, &old) < 0 || !S_ISREG(old.st_mode) ||
        (stat(path, &named) == 0 && is_same_file(&old, &named)) || path_walk(path, real, stop_at_proc, NULL) == -ELOOP)
        return 0;

    int fd = open_successor(sandbox->spec, &old, &why);
    if (fd < 0 && !sandbox->has_lost_audit_name)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s: %s",
                     old.st_nlink ? "lines still go to the rotated file" : "the audit file has been removed",
                     why.message);
    sandbox->has_lost_audit_name = fd < 0;
    if (fd < 0)
        return fd;
    fd_close(&sandbox->audit_fd);
    sandbox->audit_fd = fd;
    return 0;
}

static int open_host_file(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? fd_take(&fd) : -1;
}

void gateway_files_open(struct sandbox *sandbox, struct span request)
{
    AUTO_MESSAGE struct message answer = { .type = GATEWAY_OPENED };
    struct gateway_opened opened = { .fd = -1 };
    uint32_t which;

    /* Where no answer can be made or sent, the gateway asks again. */
    if (sandbox->gateway.outbox_count >= OUTBOX_MAX_MESSAGES || number32_get(request, FILE_HOSTS, &which) < 0)
        return;
    opened.which = which;
    if (which != FILE_AUDIT)
        opened.fd = open_host_file(which == FILE_HOSTS ? PATH_OF_HOSTS : PATH_OF_RESOLV_CONF);
    else if ((opened.failure = gateway_files_follow_audit(sandbox)) == 0 && sandbox->audit_fd >= 0 &&
             (opened.fd = fcntl(sandbox->audit_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return;
    gateway_opened_put(&answer, &opened);
    gateway_link_send(&sandbox->gateway, &answer);
}
