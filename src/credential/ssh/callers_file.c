#include "credential/ssh/callers_file.h"

#include "base/fd.h"
#include "base/text.h"
#include "credential/ssh/key.h"

#include <stdio.h>

#define FILE_MAX_BYTES (64 * MIB)

int ssh_read_callers_file(struct guest_writable *shares, const char *path, struct buf *text, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = file_read(AT_FDCWD, path, &bytes, FILE_MAX_BYTES);

    if (r == -ENOENT || r == -ENOTDIR || r == -EINVAL)
        return 0;
    if (guest_writable_path(shares, path))
        return guest_writable_refuse(shares, error, "keep it outside the workspace and other shared folders",
                                     "%s proves nothing, as it is", path);
    if (r < 0)
        return error_set(error, r, "read %s; make it a readable file of at most 64 MiB", path);
    if (text_decode_file(buf_span(&bytes), text) < 0 && !text->failed)
        return error_refuse(error, "%s: line %zu: " TEXT_NOT_DECODED, path, text_line_at(buf_span(text)));
    return text->failed ? error_memory(error) : 0;
}

int ssh_read_callers_key(struct guest_writable *shares, const char *path, struct buf *blob, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    char beside[PATH_MAX + sizeof(".pub")];

    snprintf(beside, sizeof(beside), "%s.pub", path);

    int r = ssh_read_callers_file(shares, S_ISREG(path_type(beside)) ? beside : path, &text, error);
    if (r == 0 && !ssh_key_from_file(buf_span(&text), blob))
        buf_clear(blob);
    return blob->failed ? error_memory(error) : r;
}
