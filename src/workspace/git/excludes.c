#include "workspace/git/excludes.h"

#include "base/fd.h"
#include "base/path.h"
#include "store/output.h"
#include "workspace/git/git.h"

#define EXCLUDES_MAX_BYTES MIB

void git_excludes_read(const struct spec *spec, struct buf *out)
{
    AUTO(git_config_free) struct git_config callers = { 0 };
    struct repository repository;
    char path[PATH_MAX];

    git_load_workspace_config(spec, &repository, &callers);
    out->failed |= callers.shortage < 0;

    const char *chosen = git_config_get(&callers, "core.excludesfile"), *xdg = spec_caller(spec, "XDG_CONFIG_HOME");
    if (!chosen && xdg[0] == '/'
            ? !path_join(path, xdg, SPAN("git/ignore"))
            : !git_config_path(&callers, chosen ? chosen : "~/.config/git/ignore", callers.home, path))
        return;

    AUTO_CLOSE int fd = output_open_resolved(spec, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (S_ISREG(fd_type(fd)))
        fd_read_all(fd, out, EXCLUDES_MAX_BYTES);
}
