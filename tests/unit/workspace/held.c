#include "workspace/record/held.h"
#include "base/tree.h"
#include "store/held_folders.h"
#include "unit.h"

struct scene {
    char path[32];
    int fd;
    struct held *held;
    struct held_notes notes;
};

static int set_up(void **state)
{
    static struct scene scene;

    scene = (struct scene){ "/tmp/hushbox-held-XXXXXX" };
    scene.fd = mkdtemp(scene.path) ? tree_open_folder(AT_FDCWD, scene.path) : -1;
    *state = &scene;
    return scene.fd < 0 ? -1 : held_open(scene.fd, "/work", &scene.held);
}

static int tear_down(void **state)
{
    struct scene *scene = *state;

    held_notes_free(&scene->notes);
    held_close(scene->held);
    close(scene->fd);
    return tree_remove(AT_FDCWD, scene->path);
}

static struct stat file_of(ino_t inode)
{
    return (struct stat){ .st_mode = S_IFREG | 0644, .st_ino = inode };
}

static const struct held_note *read_note(struct scene *scene, const char *path)
{
    held_notes_free(&scene->notes);
    assert_int_equal(held_read_notes(scene->held, &scene->notes), 0);
    return held_notes_find(&scene->notes, path);
}

static void nothing_is_made_until_it_is_needed(void **state)
{
    struct scene *scene = *state;
    AUTO_STRV struct strv names = { 0 };

    assert_int_equal(held_tree_fd(scene->held, false), -ENOENT);
    assert_int_equal(held_note_move(scene->held, "a", "b"), 0);
    assert_null(read_note(scene, "a"));
    assert_int_equal(tree_list(scene->fd, &names), 0);
    assert_int_equal(names.count, 0);

    assert_int_equal(file_replace_unflushed(held_tree_fd(scene->held, true), "a", SPAN(""), 0), 0);
    assert_int_equal(held_folders_list_files(scene->fd, &names), 0);
    assert_true(names.count == 1 && strv_has(&names, "/work/a"));
}

static void a_stand_in_lasts_while_the_hosts_file_does(void **state)
{
    struct scene *scene = *state;
    struct value_swaps swaps = { &(struct value_swap){ "placeholder", 3, 4, 11 }, 1 };
    struct stat first = file_of(1), second = file_of(2);

    assert_int_equal(held_note_stand_in(scene->held, ".env", &first, &swaps, false), 0);
    assert_int_equal(held_note_base(scene->held, ".env", &first), 0);
    assert_string_equal(read_note(scene, ".env")->swaps.items[0].placeholder, "placeholder");
    assert_int_equal(held_note_base(scene->held, ".env", &second), 0);
    assert_false(read_note(scene, ".env")->is_stand_in);
    assert_int_equal(held_note_stand_in(scene->held, ".env", &first, &swaps, false), 0);
    assert_true(read_note(scene, ".env")->is_stand_in);
}

static void notes_move_with_their_folder(void **state)
{
    struct scene *scene = *state;
    struct stat first = file_of(1), second = file_of(2);

    assert_int_equal(held_note_base(scene->held, "a/deep/file", &first), 0);
    assert_int_equal(held_note_base(scene->held, "ab/file", &second), 0);
    assert_int_equal(held_note_base(scene->held, "new/b/old", &second), 0);
    assert_int_equal(held_note_move(scene->held, "a", "new/b"), 0);
    assert_int_equal(read_note(scene, "new/b/deep/file")->host.inode, 1);
    assert_int_equal(read_note(scene, "ab/file")->host.inode, 2);
    assert_null(read_note(scene, "a/deep/file"));
    assert_null(read_note(scene, "new/b/old"));
}

static void a_note_that_is_cut_short_spoils_no_other(void **state)
{
    AUTO_BUF struct buf whole = { 0 };

    held_notes_put(&whole, "cut", &(struct held_note){ 0 });
    for (size_t len = 0; len <= buf_len(&whole); len++) {
        AUTO(held_notes_free) struct held_notes notes = { 0 };
        AUTO_BUF struct buf text = { 0 };

        held_notes_put(&text, "before", &(struct held_note){ 0 });
        buf_add(&text, span_head(buf_span(&whole), len));
        held_notes_put(&text, "after", &(struct held_note){ 0 });
        assert_int_equal(held_notes_parse(buf_span(&text), &notes), 0);
        assert_true(held_notes_find(&notes, "before") && held_notes_find(&notes, "after"));
        assert_int_equal(held_notes_find(&notes, "cut") != NULL, len == buf_len(&whole));
    }
}

/* The model is one file in each of four folders. */
static void random_notes_and_moves_agree_with_a_model(void **state)
{
    static const char *const folders[] = { "a", "b", "c/a", "c/d/e" };
    AUTO(held_notes_free) struct held_notes notes = { 0 };
    AUTO_BUF struct buf text = { 0 };
    uint64_t model[COUNT(folders)] = { 0 };
    unsigned seed = 1;
    char path[32];

    for (uint64_t step = 1; step < 300; step++) {
        size_t from = (size_t)rand_r(&seed) % COUNT(folders), to = (size_t)rand_r(&seed) % COUNT(folders);

        if (from != to && model[from]) {
            held_notes_put_move(&text, folders[from], folders[to]);
            model[to] = model[from];
            model[from] = 0;
        } else {
            snprintf(path, sizeof(path), "%s/file", folders[to]);
            held_notes_put(&text, path, &(struct held_note){ { .inode = model[to] = step } });
        }
        held_notes_free(&notes);
        assert_int_equal(held_notes_parse(buf_span(&text), &notes), 0);
        for (size_t i = 0; i < COUNT(folders); i++) {
            snprintf(path, sizeof(path), "%s/file", folders[i]);

            const struct held_note *note = held_notes_find(&notes, path);
            assert_int_equal(note ? note->host.inode : 0, model[i]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(nothing_is_made_until_it_is_needed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_stand_in_lasts_while_the_hosts_file_does, set_up, tear_down),
        cmocka_unit_test_setup_teardown(notes_move_with_their_folder, set_up, tear_down),
        cmocka_unit_test(a_note_that_is_cut_short_spoils_no_other),
        cmocka_unit_test(random_notes_and_moves_agree_with_a_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
