/* From a layer's tar to a folder, as overlayfs wants one with "userxattr". */
#pragma once

#include "image/format/image.h"
#include "store/owners.h"

#define WHITEOUT_PREFIX ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

struct unpacked {
    struct image_digest diff_id;
    uint64_t bytes;   /* of data in its files */
    bool hides_lower; /* its root is opaque, which a folder cannot tell overlayfs */
    bool has_end;     /* the tar has its closing blocks */
};

/* Whether an extended attribute crosses between a tar and a layer. */
static inline bool attribute_is_kept(const char *name)
{
    return span_starts(span_of(name), "user.") && !span_starts(span_of(name), "user.overlay.");
}

/* Reads `input_fd` to its end. The process is root of `owners`, has umask 0, and is the folder's only writer. */
int unpack(int input_fd, int root_fd, const struct owners *owners, struct unpacked *out, struct error *error);
