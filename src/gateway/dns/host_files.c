#include "gateway/dns/host_files.h"

#include "base/fd.h"
#include "gateway/limits.h"
#include "gateway/report.h"

/* Notes the file as it is now. */
static bool has_changed(struct host_file *file, const char *path)
{
    struct stat was = file->seen, *is = &file->seen;

    if (stat(path, is) < 0)
        *is = (struct stat){ 0 };
    return is->st_dev != was.st_dev || is->st_ino != was.st_ino || is->st_size != was.st_size ||
           is->st_ctim.tv_sec != was.st_ctim.tv_sec || is->st_ctim.tv_nsec != was.st_ctim.tv_nsec;
}

static void open_one(struct host_file *file, const char *path)
{
    has_changed(file, path);
    file->fd = S_ISREG(file->seen.st_mode) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
}

void host_files_open(struct host_files *files)
{
    open_one(&files->resolv_conf, PATH_OF_RESOLV_CONF);
    open_one(&files->hosts, PATH_OF_HOSTS);
}

static bool check_one(struct host_file *file, const char *path, enum gateway_file which)
{
    if (file->is_awaited || !has_changed(file, path))
        return false;
    report_ask_for(which);
    return file->is_awaited = true;
}

bool host_files_check(struct host_files *files)
{
    bool has_new_servers = check_one(&files->resolv_conf, PATH_OF_RESOLV_CONF, FILE_RESOLV_CONF);

    return check_one(&files->hosts, PATH_OF_HOSTS, FILE_HOSTS) || has_new_servers;
}

bool host_files_are_awaited(const struct host_files *files)
{
    return files->resolv_conf.is_awaited || files->hosts.is_awaited;
}

static void give_up_on(struct host_file *file)
{
    if (file->is_awaited)
        file->seen.st_size = -1;
    file->is_awaited = false;
}

void host_files_take(struct host_files *files, enum gateway_file which, int fd)
{
    struct host_file *file = which == FILE_HOSTS ? &files->hosts : &files->resolv_conf;

    /* It is there, so the failure may pass. */
    if (fd < 0 && S_ISREG(file->seen.st_mode)) {
        give_up_on(file);
        return;
    }
    fd_close(&file->fd);
    file->fd = fd;
    file->is_awaited = false;
}

void host_files_give_up(struct host_files *files)
{
    give_up_on(&files->resolv_conf);
    give_up_on(&files->hosts);
}

void host_file_read(const struct host_file *file, struct buf *out)
{
    if (file->fd >= 0 && (lseek(file->fd, 0, SEEK_SET) < 0 || fd_read_all(file->fd, out, LIMIT_HOST_FILE_BYTES) < 0))
        buf_clear(out);
}
