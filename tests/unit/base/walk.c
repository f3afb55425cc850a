/* The walker, and the listing under it. */
#include "base/walk.h"
#include "base/fd.h"
#include "base/tree.h"
#include "unit.h"

#include <sys/resource.h>

static char top[32];

/* Words that end in a slash are folders, and those with "=" links. */
static void make(const char *words)
{
    char path[64] = "", target[64] = "";

    for (struct span rest = span_of(words); rest.len;) {
        struct span word = span_next(&rest, ' ');

        assert_true(span_copy(span_next(&word, '='), path, sizeof(path)) && span_copy(word, target, sizeof(target)));
        if (target[0])
            assert_int_equal(symlink(target, path), 0);
        else
            assert_int_equal(span_ends(span_of(path), "/") ? mkdir(path, 0700) : mknod(path, S_IFREG | 0600, 0), 0);
    }
}

static void make_chain(unsigned depth)
{
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, ".");

    while (depth--) {
        AUTO_CLOSE int parent_fd = fd_take(&fd);

        assert_true(mkdirat(parent_fd, "d", 0700) == 0 && (fd = tree_open_folder(parent_fd, "d")) >= 0);
    }
}

static int enter_scratch(void **state)
{
    snprintf(top, sizeof(top), "/tmp/hushbox-walk-XXXXXX");
    return mkdtemp(top) ? chdir(top) : -1;
}

static int leave_scratch(void **state)
{
    return chdir("/") < 0 ? -1 : tree_remove(AT_FDCWD, top);
}

static int trace(struct walk *walk, const struct walk_entry *entry)
{
    buf_printf(walk->context, "%s%s ", entry->listed ? entry->other_listed ? "=" : "" : "-", walk_relative_path(walk));
    if (!entry->listed || entry->listed->type != DT_DIR || strcmp(entry->name, "skipped") == 0)
        return 0;
    /* As a guest might, between the listing and the visit. */
    if (strcmp(entry->name, "swapped") == 0)
        assert_true(rmdir("swapped") == 0 && symlink("a", "swapped") == 0);

    int r = walk_descend(entry, NULL);
    buf_add_string(walk->context, r < 0 ? "failed " : "left ");
    return r;
}

static int trace_tree(const char *folder, const char *other, struct buf *out, struct walk *walk)
{
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, folder);
    AUTO_CLOSE int other_fd = other ? tree_open_folder(AT_FDCWD, other) : -1;

    walk->visit = trace;
    walk->context = out;
    return walk_tree(walk, fd, other_fd, NULL);
}

static void a_walk_is_sorted_and_enters_only_when_asked(void **state)
{
    AUTO_WALK struct walk walk = { 0 };
    AUTO_BUF struct buf seen = { 0 };

    make("z skipped/ skipped/x a/ a/c a/b/ link=a");
    assert_int_equal(trace_tree(".", NULL, &seen, &walk), 0);
    assert_holds(&seen, SPAN("a a/b left a/c left link skipped z "));
}

static void a_folder_that_becomes_a_link_is_not_entered(void **state)
{
    AUTO_WALK struct walk walk = { 0 };
    AUTO_BUF struct buf seen = { 0 };

    make("a/ a/b swapped/ z");
    assert_int_equal(trace_tree(".", NULL, &seen, &walk), -ENOTDIR);
    assert_holds(&seen, SPAN("a a/b left swapped failed "));
    assert_string_equal(walk_relative_path(&walk), "swapped");
}

static void each_name_of_two_trees_is_visited_once(void **state)
{
    AUTO_WALK struct walk walk = { 0 };
    AUTO_BUF struct buf seen = { 0 };

    make("one/ one/a one/c one/d two/ two/b two/c two/e");
    assert_int_equal(trace_tree("one", "two", &seen, &walk), 0);
    assert_holds(&seen, SPAN("a -b =c d -e "));
}

static void depth_and_entries_are_bounded(void **state)
{
    AUTO_WALK struct walk walk = { .max_entries = 2 };
    AUTO_BUF struct buf seen = { 0 };

    make("top/ full/ full/a full/b");
    assert_int_equal(trace_tree("full", NULL, &seen, &walk), 0);
    make("full/c");
    assert_int_equal(trace_tree("full", NULL, &seen, &walk), -E2BIG);

    assert_int_equal(chdir("top"), 0);
    make_chain(WALK_MAX_DEPTH + 1);
    assert_int_equal(trace_tree("d", NULL, &seen, &walk), 0);
    assert_int_equal(trace_tree(".", NULL, &seen, &walk), -EMLINK);
}

static void a_removal_of_any_depth_needs_few_descriptors(void **state)
{
    struct rlimit before;

    make_chain(3 * WALK_MAX_DEPTH);
    assert_int_equal(chmod("d/d", 0) | getrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, before.rlim_max }), 0);

    int r = tree_remove(AT_FDCWD, "d");
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before) | r, 0);
    assert_int_equal(access("d", F_OK), -1);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(a_walk_is_sorted_and_enters_only_when_asked),
        IN_SCRATCH(a_folder_that_becomes_a_link_is_not_entered),
        IN_SCRATCH(each_name_of_two_trees_is_visited_once),
        IN_SCRATCH(depth_and_entries_are_bounded),
        IN_SCRATCH(a_removal_of_any_depth_needs_few_descriptors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
