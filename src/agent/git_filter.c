#include "agent/git_filter.h"

#include "agent/git_command.h"
#include "base/fd.h"
#include "base/text.h"
#include "proto/channel.h"
#include "proto/stand_in_list.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>

#define PACKET_HEADER_BYTES 4
#define PACKET_MAX_BYTES 65520
#define FLUSH "0000"

struct git_filter {
    struct buf in, out;
    struct buf path, content, list;
    bool is_whole;
    struct strv tracked, untracked; /* the stand-ins that git has been answered for */
};

static void filter_free(struct git_filter *filter)
{
    buf_free(&filter->in);
    buf_free(&filter->out);
    buf_free(&filter->path);
    buf_free(&filter->content);
    buf_free(&filter->list);
    strv_free(&filter->tracked);
    strv_free(&filter->untracked);
}

static bool await_input(struct git_filter *filter, size_t len)
{
    while (buf_len(&filter->in) < len)
        if (fd_read_some(STDIN_FILENO, &filter->in, PACKET_MAX_BYTES) <= 0)
            return false;
    return true;
}

/* Returns 1 for a packet, which lasts until the next call; 0 for the end of a run of them; or -1 if git has gone. */
static int read_packet(struct git_filter *filter, struct span *out)
{
    char digits[PACKET_HEADER_BYTES + 1];

    if (!await_input(filter, PACKET_HEADER_BYTES) ||
        !span_copy(span_head(buf_span(&filter->in), PACKET_HEADER_BYTES), digits, sizeof(digits)))
        return -1;

    size_t len = strtoul(digits, NULL, 16), whole_len = MAX(len, PACKET_HEADER_BYTES);
    if (len > PACKET_MAX_BYTES || !await_input(filter, whole_len))
        return -1;
    *out = span_skip(span_head(buf_span(&filter->in), whole_len), PACKET_HEADER_BYTES);
    buf_consume(&filter->in, whole_len);
    return len > 0;
}

static void add_packets(struct buf *out, struct span bytes)
{
    while (bytes.len) {
        struct span part = span_head(bytes, PACKET_MAX_BYTES - PACKET_HEADER_BYTES);

        buf_printf(out, "%04zx", PACKET_HEADER_BYTES + part.len);
        buf_add(out, part);
        bytes = span_skip(bytes, part.len);
    }
}

static bool send_with_flush(struct git_filter *filter)
{
    buf_add_string(&filter->out, FLUSH);

    bool is_sent = !filter->out.failed && fd_write_all(STDOUT_FILENO, buf_span(&filter->out)) == 0;
    buf_clear(&filter->out);
    return is_sent;
}

/* Reads a run of "KEY=VALUE" lines, and keeps the path if one names it. */
static bool read_keys(struct git_filter *filter)
{
    struct span packet;
    int r;

    buf_clear(&filter->path);
    while ((r = read_packet(filter, &packet)) > 0)
        if (span_eat(&packet, "pathname="))
            buf_add(&filter->path, span_without_suffix(packet, "\n"));
    return r == 0;
}

static bool read_content(struct git_filter *filter)
{
    struct span packet;
    int r;

    buf_clear(&filter->content);
    filter->is_whole = true;
    while ((r = read_packet(filter, &packet)) > 0) {
        filter->is_whole &= buf_len(&filter->content) + packet.len <= STAND_IN_LIST_CONTENT_BYTES;
        if (filter->is_whole)
            buf_add(&filter->content, packet);
    }
    return r == 0;
}

static bool shake_hands(struct git_filter *filter)
{
    add_packets(&filter->out, SPAN("git-filter-server\n"));
    add_packets(&filter->out, SPAN("version=2\n"));
    if (!read_keys(filter) || !send_with_flush(filter) || !read_keys(filter))
        return false;
    add_packets(&filter->out, SPAN("capability=clean\n"));
    return send_with_flush(filter);
}

static void say(const char *path, const char *words)
{
    char plain[PATH_MAX];

    text_plain(span_of(path), plain, sizeof(plain));
    dprintf(STDERR_FILENO, "hushbox: %s %s\n", plain, words);
}

/* If the filter only failed, git would store the file as it is. */
static _Noreturn void stop_git(const char *path, const char *words)
{
    say(path, words);
    kill(getppid(), SIGTERM);
    _exit(EXIT_FAILURE);
}

static bool is_git_committing(void)
{
    AUTO_BUF struct buf words = { 0 };
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/cmdline", (int)getppid());
    return file_read(AT_FDCWD, path, &words, MIB) == 0 && span_contains(buf_span(&words), SPAN("\0commit\0"));
}

/* The list is read after the content, as git's own read of a file may be the first to meet a brokered value. */
static enum stand_in_match match_content(struct git_filter *filter)
{
    static const char *const lists[] = { GUEST_FILES_PATH "/" GUEST_FOLDER_GIT "/" MADE_UP_STAND_INS,
                                         GUEST_FILES_PATH "/" GUEST_FILE_STAND_INS };
    int r = 0;

    buf_clear(&filter->list);
    for (size_t i = 0; i < COUNT(lists) && (r == 0 || r == -ENOENT); i++)
        r = file_read(AT_FDCWD, lists[i], &filter->list, STAND_IN_LIST_MAX_BYTES);
    if ((r < 0 && r != -ENOENT) || filter->path.failed || filter->content.failed)
        stop_git(buf_string(&filter->path), "may be a stand-in, but the list of those cannot be read; try again");
    return stand_in_list_match(buf_span(&filter->list), buf_span(&filter->path), buf_span(&filter->content),
                               filter->is_whole);
}

static bool answer(struct git_filter *filter)
{
    AUTO_BUF struct buf blob = { 0 };
    enum stand_in_match match = match_content(filter);
    const char *path = buf_string(&filter->path);
    struct git_staged staged;

    /* A look-up fails outside a repository, where nothing is committed. */
    if (match == MATCHES_NONE || !git_command_look_up(path, &staged)) {
        add_packets(&filter->out, SPAN("status=error\n"));
        return send_with_flush(filter);
    }
    if (staged.is_intended && is_git_committing())
        stop_git(path, "is a stand-in, and cannot be committed; take it out of the index with `git reset PATH`");

    bool is_tracked = staged.is_listed && !staged.is_intended;
    struct strv *answered = is_tracked ? &filter->tracked : &filter->untracked;
    if (is_tracked && !git_command_read_blob(path, &staged, &blob))
        stop_git(path, "is a stand-in, and git cannot read its blob in the index; leave the file out");
    if (match == MATCHES_ALTERED && !strv_has(answered, path) &&
        !span_equal(buf_span(&blob), buf_span(&filter->content)))
        say(path, "stands in for a file with credentials, so git leaves out this version of it");
    strv_add_once(answered, path);
    add_packets(&filter->out, SPAN("status=success\n"));
    buf_add_string(&filter->out, FLUSH);
    add_packets(&filter->out, buf_span(&blob));
    buf_add_string(&filter->out, FLUSH);
    if (answered->failed || filter->out.failed)
        stop_git(path, "is a stand-in, and there is no memory to leave it out; try again");
    return send_with_flush(filter);
}

static void mend_index(const struct git_filter *filter)
{
    struct git_staged staged;

    for (size_t i = 0; i < filter->untracked.count; i++) {
        const char *path = filter->untracked.items[i];

        if (git_command_look_up(path, &staged) && staged.is_listed && !git_command_remove(path))
            say(path, "is a stand-in, but is staged as an empty file; take it out with `git reset PATH`");
    }
    /* With a stand-in's size and times in the index, the host's git would take the user's own edit for no change. */
    for (size_t i = 0; i < filter->tracked.count; i++)
        if (git_command_look_up(filter->tracked.items[i], &staged) && staged.stage == '0' && staged.has_status)
            git_command_restage(filter->tracked.items[i], &staged);
}

int git_filter_run(void)
{
    AUTO(filter_free) struct git_filter filter = { 0 };

    if (!shake_hands(&filter))
        return EXIT_FAILURE;
    while (read_keys(&filter) && read_content(&filter) && answer(&filter))
        continue;
    mend_index(&filter);
    return EXIT_SUCCESS;
}
