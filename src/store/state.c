#include "store/state.h"

#include "base/fd.h"

#include <stdio.h>

bool state_locate(const struct spec *spec, char *out)
{
    const char *chosen = spec_caller(spec, "HUSHBOX_HOME"), *data = spec_caller(spec, "XDG_DATA_HOME");
    const char *home = spec_caller(spec, "HOME");

    if (chosen[0])
        return path_join(out, spec_caller(spec, "PWD"), span_of(chosen));
    if (data[0] == '/')
        return path_join(out, data, SPAN("hushbox"));
    return home[0] == '/' && path_join(out, home, SPAN(".local/share/hushbox"));
}

int state_folder(const struct spec *spec, const char *relative, bool make, char *out, struct error *error)
{
    if (!state_locate(spec, out) || !path_join(out, out, span_of(relative)))
        return error_refuse(error, "there is no folder for hushbox's state; set HOME or HUSHBOX_HOME");

    int r = make ? path_make_folders(out, 0700) : 0;
    return r < 0 ? error_set(error, r, "make %s; set HUSHBOX_HOME to a folder that you can write", out) : 0;
}

static int volume_folder(const struct spec *spec, const char *name, const char *part, bool make, char *out,
                         struct error *error)
{
    char relative[PATH_MAX];

    snprintf(relative, sizeof(relative), STATE_VOLUMES "/%s/%s", name, part);
    return state_folder(spec, relative, make, out, error);
}

int state_volume(const struct spec *spec, const char *name, bool make, char *out, struct error *error)
{
    return volume_folder(spec, name, "data", make, out, error);
}

int state_placeholders(const struct spec *spec, const char *volume, char *out, struct error *error)
{
    return volume_folder(spec, volume, "placeholders", true, out, error);
}

bool state_identify(const char *path, char *out)
{
    struct statx status;

    /* The device's number is left out, as it can change with a restart. */
    if (statx(AT_FDCWD, path, AT_NO_AUTOMOUNT, STATX_INO | STATX_BTIME, &status) < 0 ||
        !(status.stx_mask & STATX_BTIME) || status.stx_btime.tv_sec == 0)
        return false;
    snprintf(out, STATE_IDENTITY_BYTES, "inode-%llx-%llx-%x", status.stx_ino,
             (unsigned long long)status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    return true;
}
