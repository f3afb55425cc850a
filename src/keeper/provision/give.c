#include "keeper/provision/give.h"

#include "base/fd.h"
#include "credential/variables.h"
#include "proto/agent_frames.h"
#include "spec/key_shapes.h"
#include "store/output.h"

#define SETTINGS_MAX_BYTES MIB

void give_file(struct channel *channel, const char *name, struct span content, uint32_t owner)
{
    AUTO_BUF struct buf body = { 0 };

    frame_file_put(&body, &(struct frame_file){ span_of(name), content, owner });
    channel_send_buf(channel, FRAME_FILE, 0, &body);
}

bool give_would_leak(const struct provision *provision, struct span text)
{
    return variables_find_held(provision->spec, text, false) ||
           variables_find_held(&provision->guest->former, text, false);
}

static bool has_value(const struct spec_secret *secret, struct span text)
{
    return secret_is_swapped(secret) && secret->value &&
           span_equal(key_shapes_bare(secret_expose(secret->value)), text);
}

bool give_is_value_of(const struct provision *provision, const struct spec_secret *secret, struct span text)
{
    const struct spec *former = &provision->guest->former;

    for (size_t i = 0; i < former->secret_count; i++)
        if (strcmp(former->secrets[i].name, secret->name) == 0 && has_value(&former->secrets[i], text))
            return true;
    return has_value(secret, text);
}

size_t give_narrowness(const struct rule *target)
{
    struct span path = span_skip(buf_span(&target->path.loose), 1);
    size_t count = 0;

    for (size_t i = 0; i < path.len; i++)
        count += path.data[i] != '*';
    return count;
}

void give_text(const struct provision *provision, const char *name, const struct buf *content)
{
    AUTO_BUF struct buf clean = { 0 };

    FOR_EACH_PART (line, buf_span(content), '\n')
        if (!give_would_leak(provision, line))
            buf_printf(&clean, "%.*s\n", SPAN_ARG(line));
    provision->environment->failed |= content->failed || clean.failed;
    give_file(provision->channel, name, buf_span(&clean), FILE_PUBLIC);
}

int give_read_source(const struct spec *spec, const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = output_open_resolved(spec, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return fd < 0 ? fd : -errno;
    return S_ISREG(status.st_mode) ? fd_read_all(fd, out, SETTINGS_MAX_BYTES) : -EINVAL;
}

void give_path(const struct provision *provision, struct span variable, const char *name)
{
    char path[PATH_MAX];

    if (path_join(path, GUEST_FILES_PATH, span_of(name)))
        strv_set(provision->environment, variable, span_of(path));
}

static void add_shared_path(struct buf *paths, const char *path)
{
    buf_add(paths, span_make(path, strlen(path) + 1));
}

void give_shared_paths(const struct provision *provision, const char *name)
{
    const struct spec *spec = provision->spec;
    AUTO_BUF struct buf shared = { 0 };
    char workspace[PATH_MAX];

    if (spec->workspace[0])
        add_shared_path(&shared, realpath(spec->workspace, workspace) ? workspace : spec->workspace);
    for (size_t i = 0; i < spec->mount_count; i++)
        if (spec->mounts[i].source[0] == '/')
            add_shared_path(&shared, spec->mounts[i].target);
    provision->environment->failed |= shared.failed;
    give_file(provision->channel, name, buf_span(&shared), FILE_PUBLIC);
}

void give_settings(const struct provision *provision, const char *variable, const char *name, const struct buf *content)
{
    provision->environment->failed |= content->failed;
    if (buf_len(content)) {
        give_text(provision, name, content);
        give_path(provision, span_of(variable), name);
    }
}
