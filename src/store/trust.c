#include "store/trust.h"

#include "base/fd.h"
#include "store/state.h"

#include <dlfcn.h>
#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>

#define RECORD_FOLDER "trusted"
#define RECORD_MAX_BYTES 128
#define DIGEST_LIBRARY "libmd.so.0"

/* A record is one of these words, and then the content's digest. */
static const char *const level_words[] = { [TRUST_SEEN] = "seen ", [TRUST_GRANTED] = "granted " };

/* The library is loaded on first use, so that a run without a config file does not pay for it. */
static int digest(struct span bytes, char out[SHA256_DIGEST_STRING_LENGTH], struct error *error)
{
    void *library = dlopen(DIGEST_LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    __typeof__(SHA256Data) *hash = library ? dlsym(library, "SHA256Data") : NULL;
    int r = 0;

    if (hash)
        hash((const uint8_t *)bytes.data, bytes.len, out);
    else
        r = error_refuse(error, "cannot load libmd: %.*s; if it is missing, install it (libmd0 on Debian)",
                         SPAN_ARG(span_of(dlerror())));
    if (library)
        dlclose(library);
    return r;
}

/* Adds `rest` below the real path `folder`, with ".." taken by its text. */
static void add_name(struct strv *names, const char *folder, struct span rest)
{
    char path[PATH_MAX];

    span_copy(span_of(folder), path, sizeof(path));
    FOR_EACH_PART (component, rest, '/') {
        if (span_is(component, ".."))
            path_up(path);
        else if (!path_join(path, path, component))
            return;
    }
    if (!path_is_special(path))
        strv_add_once(names, path);
}

/* Adds the file, or a link to it: by its path, and by its folder's inode, which follows a project that is moved. */
static int add_file(void *names, const char *component, const struct stat *status)
{
    char folder[PATH_MAX], identity[STATE_IDENTITY_BYTES];

    if (S_ISDIR(status->st_mode) || path_is_special(component) || S_ISDIR(path_type(component)))
        return 0;
    add_name(names, component, SPAN(""));
    if (path_parent(folder, component) && state_identify(folder, identity))
        strv_printf(names, "%s/%s", identity, path_base(component));
    return 0;
}

/* Lists a file's names: the path as it is written, and then the path with each further part resolved. */
static int list_names(const char *path, struct strv *out)
{
    char head[PATH_MAX], real[PATH_MAX];

    for (const char *slash = path; slash && !path_is_special(path); slash = strchr(slash + 1, '/')) {
        if (span_copy(span_make(path, (size_t)(slash - path) + 1), head, sizeof(head)) && realpath(head, real))
            add_name(out, real, span_of(slash + 1));
        else if (errno == ENOMEM)
            return -ENOMEM;
    }
    return path_walk(path, real, add_file, out) == -ENOMEM || out->failed ? -ENOMEM : 0;
}

static enum trust_level level_of(struct span record, const char *content_digest)
{
    for (enum trust_level level = TRUST_SEEN; level <= TRUST_GRANTED; level++)
        if (span_eat(&record, level_words[level]))
            return span_is(span_trim(record), content_digest) ? level : TRUST_CHANGED;
    return TRUST_CHANGED;
}

int trust_judge(const struct spec *spec, const char *path, struct span content, struct trust *out, struct error *error)
{
    char content_digest[SHA256_DIGEST_STRING_LENGTH], name[SHA256_DIGEST_STRING_LENGTH];
    char folder[PATH_MAX], file[PATH_MAX];
    AUTO_STRV struct strv names = { 0 };
    bool has_folder = state_folder(spec, RECORD_FOLDER, false, folder, NULL) == 0;
    int r = list_names(path, &names) < 0 ? error_memory(error) : digest(content, content_digest, error);

    out->is_complete = true;
    for (size_t i = 0; i < names.count && r == 0; i++) {
        AUTO_BUF struct buf record = { 0 };

        if ((r = digest(span_of(names.items[i]), name, error)) < 0)
            return r;
        if (strv_add(&out->names, span_of(name)) < 0)
            return error_memory(error);

        int found = has_folder && path_join(file, folder, span_of(name))
                        ? file_read(AT_FDCWD, file, &record, RECORD_MAX_BYTES)
                        : -ENOENT;
        /* A state folder that is not ours to read is not ours to write either, so no record is made in its place. */
        if (found == -ENOENT || found == -ENOTDIR || found == -EACCES)
            out->is_complete = false;
        else if (found < 0)
            return error_set(error, found, "read %s", file);
        else
            out->level = MAX(out->level, level_of(buf_span(&record), content_digest));
    }
    return r;
}

int trust_record(const struct spec *spec, const struct trust *trust, struct span content, enum trust_level level,
                 struct error *error)
{
    char content_digest[SHA256_DIGEST_STRING_LENGTH], folder[PATH_MAX], record[RECORD_MAX_BYTES];
    int r;

    if (trust->names.count == 0)
        return 0;
    if ((r = digest(content, content_digest, error)) < 0 ||
        (r = state_folder(spec, RECORD_FOLDER, true, folder, error)) < 0)
        return r;
    snprintf(record, sizeof(record), "%s%s\n", level_words[level], content_digest);

    /* Without the lock, runs that start together would write to one temporary file. */
    AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    r = folder_fd < 0 || flock(folder_fd, LOCK_EX) < 0 ? -errno : 0;
    for (size_t i = 0; i < trust->names.count && r == 0; i++)
        r = file_replace(folder_fd, trust->names.items[i], span_of(record), 0600);
    if (folder_fd >= 0)
        flock(folder_fd, LOCK_UN);
    return r < 0 ? error_set(error, r, "write in %s; free some space, or set HUSHBOX_HOME", folder) : 0;
}

int trust_note_seen(const struct spec *spec, const struct trust *trust, struct span content, struct error *error)
{
    if (spec_is_on(spec, OPTION_DRY_RUN) || (trust->is_complete && trust->level != TRUST_CHANGED))
        return 0;
    return trust_record(spec, trust, content, trust->level == TRUST_GRANTED ? TRUST_GRANTED : TRUST_SEEN, error);
}

void trust_free(struct trust *trust)
{
    strv_free(&trust->names);
}
