/*
 * A sync server's answers, to a workspace that has a link to a folder beside it, a repository, and a protected, a
 * hidden and an ignored file. Whatever it says, those and the folder beside stay as they are. After a byte that says
 * whether to send first come lines: a frame's type as a digit; for a status, an errno as a digit; where it has a stamp,
 * a letter for the file's type; for a record of the tree stream, its kind as a digit; then the rest. With "!" there,
 * the rest is the stream itself.
 *
 * Landlock keeps a fault from reaching beyond the scratch folder, and holds only a thread, as in pack.c.
 */
#include "workspace/sync/sync.h"
#include "base/fd.h"
#include "base/landlock.h"
#include "base/listing.h"
#include "base/path.h"
#include "base/process.h"
#include "base/tree.h"
#include "fuzz.h"
#include "proto/tree_messages.h"
#include "proto/tree_stream.h"
#include "workspace/sync/session.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static const char *const folders[] = { "store", "out", "in", "in/.git", "in/.git/hooks", "in/folder" };
static const char *const kept[] = { "out/file", "in/.git/config", "in/protected", "in/folder/hidden", "in/ignored" };

struct trial {
    char scratch[32];
    int fds[4];
    bool pushes;
};

static void write_line(struct frame_io *io, struct span line)
{
    AUTO_TREE_STREAM struct tree_stream stream = { io, SYNC_FRAME_TREE };
    AUTO_BUF struct buf body = { 0 };
    uint8_t type = take_byte(&line) & 15;

    if (type == SYNC_FRAME_TREE) {
        enum tree_kind kind = take_byte(&line) & 7;

        REQUIRE(tree_record_put(&stream, &(struct tree_record){ kind, ALLPERMS, .bytes = line }) == 0);
        return;
    }
    if (type == SYNC_FRAME_STATUS)
        wire_put_u16(&body, take_byte(&line) & 15);
    if (type == SYNC_FRAME_ENTRY || type == SYNC_FRAME_STATUS) {
        uint8_t kind = take_byte(&line);
        uint32_t mode = kind == 'd' ? S_IFDIR : kind == 'l' ? S_IFLNK : S_IFREG;

        stamp_put(&body, &(struct stamp){ mode | ALLPERMS, .inode = kind });
    }
    buf_add(&body, line);
    frame_io_add(io, type, &body);
}

static void write_input(int fd, struct span input)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(-1, fd);

    if (span_eat(&input, "!"))
        buf_add(&io.out, input);
    else
        while (input.len)
            write_line(&io, span_next(&input, '\n'));
    REQUIRE(frame_io_flush(&io) == 0 && lseek(fd, 0, SEEK_SET) == 0);
}

static void sync_once(const struct trial *trial, uint32_t flags)
{
    AUTO_STRV struct strv caller = { 0 };
    AUTO_PATH_RULES struct path_rules rules = { 0 };
    AUTO_BUF struct buf settings = { 0 };
    char workspace[PATH_MAX];
    struct error error;

    REQUIRE(path_join(workspace, trial->scratch, SPAN("in")));
    strv_printf(&caller, "HUSHBOX_HOME=%s/store", trial->scratch);
    strv_add_all(&rules.caller, &caller);
    strv_printf(&rules.read_only, "%s/protected", workspace);
    strv_printf(&rules.hidden, "%s/folder/hidden", workspace);
    REQUIRE(path_rules_add_share(&rules, &(struct path_share){ workspace, .is_writable = true }) == 0);
    path_rules_put(&settings, &rules);
    value_mask_put(&settings, &(struct spec){ 0 }, NULL);

    struct tree_request request = {
        .task = { TREE_SYNC, "", "box", flags, caller, workspace, buf_span(&settings), .folder_fd = trial->fds[0],
                  .workspace_fd = trial->fds[1], .input_fd = trial->fds[2], .output_fd = trial->fds[3],
                  .record_fd = trial->fds[0], .only = "" },
        .cancel_fd = -1,
    };
    sync_run(&request, &error);
    tree_result_free(&request.result);
}

static void *run(void *context)
{
    const struct trial *trial = context;
    uint64_t rights = landlock_known_rights() &
                      ~(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE);
    AUTO_CLOSE int ruleset_fd = landlock_begin(rights);

    if (ruleset_fd < 0)
        return NULL;
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && landlock_allow(ruleset_fd, trial->scratch, rights) == 0 &&
            landlock_enforce(ruleset_fd) == 0);
    sync_once(trial, trial->pushes ? SYNC_RESET : SYNC_PULL);
    return NULL;
}

/* As if all had been sent, so that the server may delete and replace it. */
static void record_folder(struct sync_state *state, struct sync_node *parent, int fd)
{
    AUTO_LISTING struct listing listing = { 0 };
    struct sync_node *node;

    REQUIRE(fd < 0 || listing_read(fd, ".", LISTING_STAMPED, 0, &listing) == 0);
    for (size_t i = 0; i < listing.count; i++) {
        AUTO_CLOSE int child_fd = tree_open_folder(fd, listing.items[i].name);

        REQUIRE(sync_state_child(state, parent, span_of(listing.items[i].name), &node) == 0);
        node->local = listing.items[i].stamp;
        node->remote.mode = node->local.mode;
        record_folder(state, node, child_fd);
    }
}

static void furnish(struct trial *trial, int fd)
{
    AUTO(sync_state_free) struct sync_state state = { 0 };

    for (size_t i = 0; i < COUNT(folders); i++)
        REQUIRE(mkdirat(fd, folders[i], 0700) == 0);
    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(file_replace(fd, kept[i], SPAN("#"), 0600) == 0);
    REQUIRE(file_replace(fd, "in/.gitignore", SPAN("ignored\n"), 0600) == 0 && symlinkat("../out", fd, "in/link") == 0);
    trial->fds[0] = tree_open_folder(fd, "store");
    trial->fds[1] = tree_open_folder(fd, "in");
    record_folder(&state, &state.root, trial->fds[1]);
    REQUIRE(sync_state_save(&state, trial->fds[0]) == 0);
}

/* git runs no hook that is named as a sample. */
static size_t count_names(int dir_fd, const char *path, bool are_hooks)
{
    AUTO_CLOSE int fd = tree_open(dir_fd, path, O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    size_t count = 0;

    tree_list(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        count += !are_hooks || !span_ends(span_of(names.items[i]), ".sample");
    return count;
}

static void fuzz(struct span input)
{
    struct trial trial = { "/dev/shm/hushbox-fuzz.XXXXXX", .pushes = take_byte(&input) & 1 };
    struct stamp before[COUNT(kept)], after;
    pthread_t thread;

    /* The helper's code takes this descriptor's hang-up to mean that it should stop. */
    if (fcntl(PROCESS_CONTROL_FD, F_GETFD) < 0)
        REQUIRE(dup2(memfd_create("control", 0), PROCESS_CONTROL_FD) == PROCESS_CONTROL_FD);
    REQUIRE(mkdtemp(trial.scratch));

    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, trial.scratch);
    furnish(&trial, fd);
    trial.fds[2] = memfd_create("answers", MFD_CLOEXEC);
    trial.fds[3] = memfd_create("requests", MFD_CLOEXEC);
    write_input(trial.fds[2], input);
    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(stamp_take(fd, kept[i], &before[i]) == 0);
    REQUIRE(pthread_create(&thread, NULL, run, &trial) == 0 && pthread_join(thread, NULL) == 0);

    for (size_t i = 0; i < COUNT(kept); i++)
        REQUIRE(stamp_take(fd, kept[i], &after) == 0 && stamp_equal(&before[i], &after));
    REQUIRE(count_names(fd, "", false) == 3 && count_names(fd, "out", false) == 1 &&
            count_names(fd, "in/.git/hooks", true) == 0);
    for (size_t i = 0; i < COUNT(trial.fds); i++)
        fd_close(&trial.fds[i]);
    REQUIRE(tree_remove(AT_FDCWD, trial.scratch) == 0);
}
