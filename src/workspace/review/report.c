#define ZLIB_CONST
#include "workspace/review/report.h"

#include "base/fd.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "hushbox.h"
#include "workspace/git/git.h"
#include "workspace/review/rewrite.h"
#include "workspace/review/unified.h"

#include <inttypes.h>
#include <sha1.h>
#include <sha2.h>
#include <stdio.h>
#include <zlib.h>

#define FLUSH_BYTES (64 * KIB)
#define BASE85_LINE_BYTES 52
#define DEFLATED_BYTES (1024 * (size_t)BASE85_LINE_BYTES)

static const struct {
    char letter;
    const char *word;
} actions[] = {
    [ACTION_ADD] = { 'A', "added" },
    [ACTION_MODIFY] = { 'M', "modified" },
    [ACTION_DELETE] = { 'D', "deleted" },
};

struct diff_report {
    const struct review *review;
    int output_fd;
    struct buf out;
    bool is_terminal;
    size_t hash_len;      /* of the workspace's repository, which `git apply` requires; 0 until needed */
    const char *changing; /* a path that the patch lacks, as the file was being written */
    /* Counts the changes in a repository's own folder, since the last line about that folder. */
    struct span git_folder;
    size_t git_counts[COUNT(actions)];
    /* The same for what git ignores, in all. */
    struct span ignored;
    struct path_list ignored_paths;
    size_t ignored_counts[COUNT(actions)];
};

static const char *type_of(const struct change *change)
{
    uint32_t mode = change->guest.mode ? change->guest.mode : change->host.mode;

    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "special";
}

/* The length of the first character of `text`, or 0 if that character is not safe to print. */
static size_t plain_len(struct span text)
{
    uint32_t c;
    size_t len = utf8_decode(text, &c);
    char shown[32];

    text_plain(span_head(text, len), shown, sizeof(shown));
    return strlen(shown) == len ? len : 0;
}

/* Adds a path, quoted as git quotes it. A path with a space is quoted too, which `patch` needs. */
static void add_name(struct buf *out, const char *prefix, struct span name)
{
    AUTO_BUF struct buf escaped = { 0 };

    name = prefix[0] && span_starts(name, "/") ? span_skip(name, 1) : name;
    for (struct span rest = name; rest.len;) {
        size_t len = plain_len(rest);

        if (ascii_in(rest.data[0], "\"\\"))
            buf_add_char(&escaped, '\\');
        if (len)
            buf_add(&escaped, span_head(rest, len));
        else
            buf_printf(&escaped, "\\%03o", (uint8_t)rest.data[0]);
        rest = span_skip(rest, MAX(len, 1));
    }

    const char *quote = buf_len(&escaped) != name.len || span_has(name, ' ') ? "\"" : "";
    buf_printf(out, "%s%s%s%s", quote, prefix, buf_string(&escaped), quote);
    out->failed |= escaped.failed;
}

static void add_json(struct json_writer *json, const struct review *review, const struct change *change)
{
    json_begin_object(json, NULL);
    json_add_string(json, "path", review_show_path(review, change->path).text);
    json_add_string(json, "change", actions[change->action].word);
    json_add_string(json, "type", type_of(change));
    json_add_bool(json, "conflict", change->conflicts);
    json_add_bool(json, "left_out", change->omission);
    if (change->omission)
        json_add_string(json, "reason", omission_reason(change->omission));
    json_end(json);
}

/* A line of the list of changes, without its line end. */
static void add_entry(struct diff_report *report, const char *prefix, const struct change *change)
{
    struct buf *out = &report->out;

    buf_printf(out, "%s%c ", prefix, actions[change->action].letter);
    add_name(out, "", span_of(review_show_path(report->review, change->path).text));
    if (S_ISDIR(change->guest.mode ? change->guest.mode : change->host.mode))
        buf_add_char(out, '/');
    if (change->omission)
        buf_printf(out, " (left out: %s)", omission_reason(change->omission));
    else if (change->rewrite && change->is_partial)
        buf_add_string(out, " (only its harmless settings; name it after -- to apply the rest)");
    if (change->conflicts)
        buf_add_string(out, " (conflict: changed on the host too)");
}

static void add_visibly(struct buf *out, struct span text)
{
    while (text.len) {
        struct span run = span_until(text, "\t\n");

        text_add_plain(out, run);
        buf_add(out, span_head(span_skip(text, run.len), 1));
        text = span_skip(text, run.len + 1);
    }
}

/* One side of a patch. */
struct file_version {
    uint32_t mode; /* 0 for no file */
    struct span text;
    int root_fd;
    const struct stamp *stamp;
    const char *why_no_text; /* NULL if `text` has the content */
};

static void add_side(struct buf *out, const char *sign, const char *prefix, const char *path,
                     struct file_version version)
{
    buf_add_string(out, sign);
    add_name(out, version.mode ? prefix : "", span_of(version.mode ? path : "/dev/null"));
    buf_add_char(out, '\n');
}

static uint32_t patch_mode(struct file_version version)
{
    return S_ISLNK(version.mode) ? S_IFLNK : version.mode;
}

static void add_head(struct buf *out, const char *path, struct file_version before, struct file_version after)
{
    buf_add_string(out, "diff --git ");
    add_name(out, "a/", span_of(path));
    buf_add_char(out, ' ');
    add_name(out, "b/", span_of(path));
    buf_add_char(out, '\n');
    if (!before.mode)
        buf_printf(out, "new file mode %06o\n", patch_mode(after));
    else if (!after.mode)
        buf_printf(out, "deleted file mode %06o\n", patch_mode(before));
    else if (before.mode != after.mode)
        buf_printf(out, "old mode %06o\nnew mode %06o\n", before.mode, after.mode);
}

static int write_out(struct diff_report *report)
{
    int r = report->out.failed ? -ENOMEM : fd_write_all(report->output_fd, buf_span(&report->out));

    buf_clear(&report->out);
    return r;
}

static int learn_hash_len(struct diff_report *report)
{
    struct repository repository = { 0 };
    char path[PATH_MAX];

    bool is_found = path_join(path, report->review->write_guard.workspace, SPAN(".git")) && git_find(path, &repository);
    report->hash_len = is_found ? git_hash_len(&repository, &repository.shortage) : SHA1_DIGEST_LENGTH;
    return repository.shortage;
}

struct blob_hasher {
    bool is_sha256;
    SHA1_CTX sha1;
    SHA2_CTX sha256;
};

static int hash_blob(void *context, struct span bytes)
{
    struct blob_hasher *hasher = context;

    if (hasher->is_sha256)
        SHA256Update(&hasher->sha256, (const uint8_t *)bytes.data, bytes.len);
    else
        SHA1Update(&hasher->sha1, (const uint8_t *)bytes.data, bytes.len);
    return 0;
}

/* Computes git's name for the file's blob, in hex. `out` holds SHA256_DIGEST_STRING_LENGTH bytes. */
static int name_blob(const char *path, struct file_version file, size_t hash_len, char *out)
{
    struct blob_hasher hasher = { .is_sha256 = hash_len == SHA256_DIGEST_LENGTH };
    char head[32];

    if (!file.mode) {
        sprintf(out, "%0*d", 2 * (int)hash_len, 0);
        return 0;
    }
    SHA1Init(&hasher.sha1);
    SHA256Init(&hasher.sha256);
    hash_blob(&hasher, span_make(head, (size_t)snprintf(head, sizeof(head), "blob %" PRIu64, file.stamp->size) + 1));

    int r = content_stream(file.root_fd, path, file.stamp, hash_blob, &hasher);
    if (hasher.is_sha256)
        SHA256End(&hasher.sha256, out);
    else
        SHA1End(&hasher.sha1, out);
    return r;
}

/* A letter for the length, and five digits for each four bytes. */
static void add_base85_line(struct buf *out, struct span bytes)
{
    static const char digits[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    char line[1 + BASE85_LINE_BYTES / 4 * 5 + 1];
    size_t len = 0;

    line[len++] = (char)(bytes.len <= 26 ? 'A' + bytes.len - 1 : 'a' + bytes.len - 27);
    for (; bytes.len; bytes = span_skip(bytes, 4), len += 5) {
        uint32_t group = 0;

        for (size_t i = 0; i < 4; i++)
            group = group << 8 | (i < bytes.len ? (uint8_t)bytes.data[i] : 0U);
        for (size_t i = 5; i--; group /= 85)
            line[len + i] = digits[group % 85];
    }
    line[len++] = '\n';
    buf_add(out, span_make(line, len));
}

struct patch_encoder {
    struct diff_report *report;
    z_stream stream;
    struct buf deflated;
};

static void encoder_free(struct patch_encoder *encoder)
{
    deflateEnd(&encoder->stream);
    buf_free(&encoder->deflated);
}

/* Writes the deflated bytes as lines of base 85. Only the last line may be short. */
static int write_lines(struct patch_encoder *encoder, bool is_last)
{
    struct buf *out = &encoder->report->out;

    while (buf_len(&encoder->deflated) >= (is_last ? 1 : BASE85_LINE_BYTES)) {
        struct span bytes = span_head(buf_span(&encoder->deflated), BASE85_LINE_BYTES);

        add_base85_line(out, bytes);
        buf_consume(&encoder->deflated, bytes.len);
    }
    buf_add_string(out, is_last ? "\n" : "");
    return buf_len(out) < FLUSH_BYTES ? buf_status(out) : write_out(encoder->report);
}

/* An empty span ends the stream. */
static int encode(void *context, struct span bytes)
{
    struct patch_encoder *encoder = context;
    z_stream *stream = &encoder->stream;
    int r, status;

    stream->next_in = (const Bytef *)bytes.data;
    stream->avail_in = (uInt)bytes.len;
    do {
        if (!(stream->next_out = (Bytef *)buf_reserve(&encoder->deflated, DEFLATED_BYTES)))
            return -ENOMEM;
        stream->avail_out = DEFLATED_BYTES;
        status = deflate(stream, bytes.len ? Z_NO_FLUSH : Z_FINISH);
        buf_commit(&encoder->deflated, DEFLATED_BYTES - stream->avail_out);
        r = write_lines(encoder, status == Z_STREAM_END);
    } while (r == 0 && status == Z_OK && (stream->avail_in || !bytes.len));
    return r;
}

/* The hashes of both versions, and the new version whole, deflated and in base 85; nothing for equal contents. */
static int add_binary_patch(struct diff_report *report, const char *path, struct file_version before,
                            struct file_version after)
{
    AUTO(encoder_free) struct patch_encoder encoder = { report };
    char old_name[SHA256_DIGEST_STRING_LENGTH], new_name[SHA256_DIGEST_STRING_LENGTH];
    int r = report->hash_len ? 0 : learn_hash_len(report);

    if (r < 0 || (r = name_blob(path, before, report->hash_len, old_name)) < 0 ||
        (r = name_blob(path, after, report->hash_len, new_name)) < 0 || strcmp(old_name, new_name) == 0)
        return r;
    if (deflateInit(&encoder.stream, Z_BEST_SPEED) != Z_OK)
        return -ENOMEM;
    buf_printf(&report->out, "index %s..%s\nGIT binary patch\nliteral %" PRIu64 "\n", old_name, new_name,
               after.mode ? after.stamp->size : 0);
    if (after.mode)
        r = content_stream(after.root_fd, path, after.stamp, encode, &encoder);
    return r < 0 ? r : encode(&encoder, SPAN(""));
}

static int add_file_patch(struct diff_report *report, const char *path, struct file_version before,
                          struct file_version after)
{
    AUTO_BUF struct buf hunks = { 0 };
    struct buf *out = &report->out;
    int r = 0;

    if (!before.mode && !after.mode)
        return 0;

    struct shown_path shown = review_show_path(report->review, path);
    add_head(out, shown.text, before, after);
    if (before.why_no_text || after.why_no_text)
        return add_binary_patch(report, path, before, after);
    if ((r = unified_add_hunks(&hunks, before.text, after.text, UNIFIED_MAX_STEPS)) < 0)
        return r;
    if (buf_len(&hunks) == 0) {
        /* `patch` deletes an empty file only if it is named by git's hash of nothing. */
        buf_add_string(out, after.mode ? "" : "index e69de29..0000000\n");
        return 0;
    }
    add_side(out, "--- ", "a/", shown.text, before);
    add_side(out, "+++ ", "b/", shown.text, after);
    if (report->is_terminal)
        add_visibly(out, buf_span(&hunks));
    else
        buf_add(out, buf_span(&hunks));
    return 0;
}

static int read_version(int root_fd, const char *path, const struct stamp *stamp, struct buf *bytes,
                        struct file_version *out)
{
    if (!stamp->mode || S_ISDIR(stamp->mode))
        return 0;

    int r = stamp->size > UNIFIED_MAX_BYTES ? 0 : content_read(root_fd, path, stamp, bytes);
    *out = (struct file_version){ stamp->mode, buf_span(bytes), root_fd, stamp };
    out->why_no_text = stamp->size > UNIFIED_MAX_BYTES ? "large" : span_has(out->text, '\0') ? "binary" : NULL;
    return r;
}

/* What is shown must be what was recorded for `apply`, and a guest can change a file and keep its stamp. */
static bool is_as_recorded(const struct change *change, const struct file_version *guests)
{
    return !guests->mode || (change->guest.size > UNIFIED_MAX_BYTES ? change->digest.is_known
                                                                    : digest_is_of(&change->digest, guests->text));
}

static int add_versions(struct diff_report *report, const char *path, struct file_version before,
                        struct file_version after)
{
    const struct file_version none = { 0, SPAN("") };

    if (S_ISREG(before.mode) && S_ISREG(after.mode))
        return add_file_patch(report, path, before, after);

    int r = add_file_patch(report, path, before, none);
    return r < 0 ? r : add_file_patch(report, path, none, after);
}

/* A patch starts from the host's file as it is now, so `git apply` would undo the host's edit and keep no copy. */
static int add_versions_as_comment(struct diff_report *report, const char *path, struct file_version before,
                                   struct file_version after)
{
    struct diff_report apart = { report->review, -1, .is_terminal = report->is_terminal };
    int r = add_versions(&apart, path, before, after);

    for (struct span rest = buf_span(&apart.out); rest.len; buf_add_char(&report->out, '\n')) {
        buf_add_string(&report->out, "# ");
        buf_add(&report->out, span_next(&rest, '\n'));
    }
    report->out.failed |= apart.out.failed;
    buf_free(&apart.out);
    return r;
}

/* Reads the host's side, or of a file with values only its stand-in. Where that is not known, the side is empty. */
static int read_hosts_version(const struct review *review, const struct change *change, struct buf *bytes,
                              struct file_version *out)
{
    if (!change->values)
        return read_version(review->workspace_fd, change->path, &change->host, bytes, out);

    struct span text = change->rewrite ? buf_span(&change->rewrite->before) : SPAN("");
    *out = (struct file_version){ change->host.mode, text, -1 };
    out->why_no_text = text.len > UNIFIED_MAX_BYTES ? "large" : span_has(text, '\0') ? "binary" : NULL;
    return 0;
}

/* Whether `git apply` must pass over the change's patch. Held files are all of a kind that it should not be given. */
static bool is_only_comment(const struct review *review, const struct change *change)
{
    return change->conflicts || change->omission ||
           (!review->is_held && (change->values || change->place.git_len || change->is_partial));
}

static int add_patch(struct diff_report *report, const struct change *change)
{
    AUTO_BUF struct buf hosts = { 0 };
    AUTO_BUF struct buf guests = { 0 };
    const struct review *review = report->review;
    const struct file_version none = { 0, SPAN("") };
    struct file_version before = none, after = none;
    struct buf *out = &report->out;
    bool is_comment = is_only_comment(review, change);
    int r = 0;

    if ((!change->omission || change_is_nameable(change)) &&
        (r = read_hosts_version(review, change, &hosts, &before)) == 0)
        r = read_version(review->layer_fd, change->path, &change->guest, &guests, &after);
    if (r < 0 && r != -ESTALE)
        return r;

    bool is_changing = r < 0 || !is_as_recorded(change, &after), has_patch = !is_comment && !change->values;
    const char *note = is_changing ? "still changing" : after.why_no_text ? after.why_no_text : before.why_no_text;
    bool is_unshown = is_changing || (note && (report->is_terminal || !has_patch));
    if (note || is_comment || change->values || S_ISDIR(change->guest.mode) || S_ISDIR(change->host.mode)) {
        add_entry(report, "# ", change);
        if (note)
            buf_printf(out, " (%s%s)", note,
                       is_unshown && !is_changing && has_patch ? "; only a pipe or a file gets its patch" : "");
        if (change->values && !change->omission)
            buf_add_string(out, change->values == VALUES_KEPT ? " (a stand-in; apply puts its values back)"
                                                              : " (the host's values are not shown)");
        if (!change->omission && change->guest.mode && (is_unshown || S_ISDIR(change->guest.mode)))
            buf_printf(out, " (mode %03o)", change->guest.mode & ACCESSPERMS);
        buf_add_char(out, '\n');
    }
    if (is_changing)
        report->changing = change->path;
    if (is_unshown)
        return 0;
    return (is_comment ? add_versions_as_comment : add_versions)(report, change->path, before, after);
}

static void sum_up_git(struct diff_report *report)
{
    const size_t *counts = report->git_counts;

    if (counts[ACTION_ADD] || counts[ACTION_MODIFY] || counts[ACTION_DELETE]) {
        buf_add_string(&report->out, "# git's own files in ");
        add_name(&report->out, "", report->git_folder.len ? report->git_folder : SPAN("."));
        buf_printf(&report->out, ": %zu added, %zu modified, %zu deleted\n", counts[ACTION_ADD], counts[ACTION_MODIFY],
                   counts[ACTION_DELETE]);
    }
    memset(report->git_counts, 0, sizeof(report->git_counts));
}

static void count_git(struct diff_report *report, const struct change *change)
{
    struct span folder = span_head(span_of(change->path), change->place.git_len);

    if (!span_equal(folder, report->git_folder))
        sum_up_git(report);
    report->git_folder = folder;
    report->git_counts[change->action] += !S_ISDIR(change->guest.mode ? change->guest.mode : change->host.mode);
}

static void count_ignored(struct diff_report *report, const struct change *change)
{
    struct span top = span_head(span_of(change->path), change->ignored_len);
    char path[PATH_MAX];

    if (!span_equal(top, report->ignored) && span_copy(top, path, sizeof(path)))
        path_list_add(&report->ignored_paths, path);
    report->ignored = top;
    report->ignored_counts[change->action]++;
}

static void sum_up_ignored(struct diff_report *report)
{
    const size_t *counts = report->ignored_counts;

    if (report->ignored_paths.count)
        buf_printf(&report->out, "# ignored by git, in %s: %zu added, %zu modified, %zu deleted\n",
                   path_list_end(&report->ignored_paths), counts[ACTION_ADD], counts[ACTION_MODIFY],
                   counts[ACTION_DELETE]);
    report->out.failed |= report->ignored_paths.text.failed;
}

static int add_text(struct diff_report *report, const struct change *change, bool is_brief)
{
    bool is_ordinary = !change->conflicts && !change->omission;
    bool is_data = !report->review->is_held && !change->is_control && !change->values;

    if ((change->is_implied && (is_ordinary || change_is_nameable(change))) ||
        (change->omission && change_is_boilerplate(change)))
        return 0;
    if (is_ordinary && is_data && change->place.role != ROLE_PLAIN) {
        count_git(report, change);
        return 0;
    }
    if (is_ordinary && is_data && change->ignored_len) {
        count_ignored(report, change);
        return 0;
    }
    if (!is_brief && (!is_data || change->place.role == ROLE_PLAIN))
        return add_patch(report, change);
    add_entry(report, is_brief ? "" : "# ", change);
    buf_add_char(&report->out, '\n');
    return 0;
}

static int flush(struct diff_report *report, struct error *error)
{
    int r = write_out(report);

    return r < 0 ? error_set(error, r, "write the list of changes") : 0;
}

static int add_changes(struct diff_report *report, struct json_writer *json, uint32_t flags, struct error *error)
{
    const struct review *review = report->review;
    int r = 0;

    for (size_t i = 0; i < review->count && r == 0; i++) {
        const struct change *change = &review->changes[i];

        if (change->action == ACTION_NONE || change->omission == OMIT_UNASKED)
            continue;
        if (flags & HUSHBOX_JSON)
            add_json(json, review, change);
        else if (change->omission && (flags & REPORT_ONLY_DUE))
            continue;
        else if ((r = helper_is_abandoned() ? -ECANCELED : add_text(report, change, flags & HUSHBOX_BRIEF)) < 0)
            r = review_fail(error, r, "show", change->path);
        if (r == 0 && buf_len(&report->out) >= FLUSH_BYTES)
            r = flush(report, error);
    }
    sum_up_git(report);
    return r;
}

int review_report(const struct review *reviews, size_t count, int output_fd, uint32_t flags, struct error *error)
{
    struct diff_report report = { NULL, output_fd, .is_terminal = isatty(output_fd), .git_folder = SPAN(""),
                                  .ignored = SPAN("") };
    struct json_writer json = { &report.out, .breaks_lines = true };
    int r = 0;

    if (flags & HUSHBOX_JSON)
        json_begin_array(&json, NULL);
    for (size_t i = 0; i < count && r == 0; i++) {
        report.review = &reviews[i];
        report.hash_len = 0;
        r = add_changes(&report, &json, flags, error);
    }
    if (r == 0) {
        sum_up_ignored(&report);
        if (flags & HUSHBOX_JSON)
            json_end(&json);
        r = flush(&report, error);
    }
    buf_free(&report.out);
    path_list_free(&report.ignored_paths);
    /* Without a failure, a patch that lacks a changing file would pass for whole. */
    return r == 0 && report.changing ? review_fail(error, -ESTALE, "show", report.changing) : r;
}
