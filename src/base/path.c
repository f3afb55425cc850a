#include "base/path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATH_MAX_LINKS 40

static bool append(char *out, struct span path)
{
    size_t len = strcmp(out, "/") == 0 ? 0 : strlen(out);

    FOR_EACH_PART (component, path, '/') {
        if (component.len == 0 || span_is(component, "."))
            continue;
        if (!span_copy(component, out + len + 1, PATH_MAX - len - 1))
            return false;
        out[len] = '/';
        len += component.len + 1;
    }
    return true;
}

bool path_join(char *out, const char *base, struct span path)
{
    char joined[PATH_MAX] = "/";

    return (span_starts(path, "/") || append(joined, span_of(base))) && append(joined, path) &&
           span_copy(span_of(joined), out, PATH_MAX);
}

bool path_within(const char *path, const char *folder)
{
    size_t len = strlen(folder);

    return len && strncmp(path, folder, len) == 0 && (len == 1 || path[len] == '\0' || path[len] == '/');
}

const char *path_below(const char *path, const char *folder)
{
    path += strlen(folder);
    return path + (*path == '/');
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool path_up(char *path)
{
    char *slash = strrchr(path, '/');

    if (!slash || !path[1])
        return false;
    slash[slash == path] = '\0';
    return true;
}

bool path_parent(char *out, const char *path)
{
    return span_copy(span_of(path), out, PATH_MAX) && path_up(out);
}

bool path_has_dot_dot(const char *path)
{
    for (struct span rest = span_of(path); rest.len;)
        if (span_is(span_next(&rest, '/'), ".."))
            return true;
    return false;
}

bool path_is_special(const char *path)
{
    return (path_within(path, "/dev") && !path_within(path, "/dev/shm")) || path_within(path, "/proc");
}

bool path_exists_in(const char *folder, const char *name)
{
    char path[PATH_MAX];

    return path_join(path, folder, span_of(name)) && access(path, F_OK) == 0;
}

mode_t path_type(const char *path)
{
    struct stat status;

    return stat(path, &status) < 0 ? 0 : status.st_mode & S_IFMT;
}

bool path_find_file_or_pipe(const char *path, char *out)
{
    mode_t type = realpath(path, out) ? path_type(out) : 0;

    return S_ISREG(type) || S_ISFIFO(type);
}

/* Replaces the link at `out` by its target, in front of what is still to walk. */
static int follow(char *out, char *pending, struct span *rest)
{
    char target[PATH_MAX];
    ssize_t len = readlink(out, target, sizeof(target));

    if (len < 0)
        return -errno;
    if ((size_t)len + 1 + rest->len >= sizeof(target))
        return -ENAMETOOLONG;
    snprintf(target + len, sizeof(target) - (size_t)len, "/%.*s", SPAN_ARG(*rest));
    span_copy(span_of(target), pending, PATH_MAX);
    *rest = span_of(pending);
    if (target[0] == '/')
        out[1] = '\0';
    else
        path_up(out);
    return 0;
}

int path_walk(const char *path, char *out, path_visitor *visit, void *context)
{
    char pending[PATH_MAX];
    unsigned links = 0;
    int missing = 0, r;

    if (!span_copy(span_of(path), pending, sizeof(pending)))
        return -ENAMETOOLONG;
    span_copy(SPAN("/"), out, PATH_MAX);
    for (struct span rest = span_of(pending); rest.len;) {
        struct span component = span_next(&rest, '/');
        struct stat status;

        if (component.len == 0 || span_is(component, "."))
            continue;
        if (span_is(component, "..")) {
            if (missing)
                return -ENOTDIR;
            path_up(out);
            continue;
        }
        if (!append(out, component))
            return -ENAMETOOLONG;
        if (missing || lstat(out, &status) < 0) {
            if (!missing && errno != ENOENT)
                return -errno;
            missing = -ENOENT;
            continue;
        }
        if (visit && (r = visit(context, out, &status)) < 0)
            return r;
        if (S_ISLNK(status.st_mode) && (r = ++links > PATH_MAX_LINKS ? -ELOOP : follow(out, pending, &rest)) < 0)
            return r;
    }
    return missing;
}

int path_make_folders(const char *path, mode_t mode)
{
    char parent[PATH_MAX];

    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    if (errno != ENOENT || !path_parent(parent, path))
        return -errno;
    int r = path_make_folders(parent, mode);
    if (r < 0)
        return r;
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -errno;
}

bool path_find_program(const char *folders, const char *name, char *out)
{
    char folder[PATH_MAX];

    for (struct span rest = span_of(folders); rest.len;)
        if (span_copy(span_next(&rest, ':'), folder, sizeof(folder)) && path_join(out, folder, span_of(name)) &&
            access(out, X_OK) == 0)
            return true;
    return false;
}
