/* A made-up caller for the library's tests: an empty environment, and a home and a current folder of its own. */
#pragma once

#include "base/fd.h"
#include "lib/handle.h"
#include "lib/stored_spec.h"
#include "unit.h"

#include <ftw.h>
#include <sys/stat.h>

#define SECRET_VALUE "made-up-value-0123456789"

static char test_root[PATH_MAX];
static struct error last_error;

#define LAST_ERROR ((struct hushbox_error *)&last_error)
#define caller_test(test) cmocka_unit_test_setup_teardown(test, caller_set_up, caller_tear_down)

static int caller_set_up(void **state)
{
    char made[] = "/tmp/hushbox-unit-XXXXXX", home[PATH_MAX];

    if (!mkdtemp(made) || !realpath(made, test_root) || chdir(test_root) < 0 || mkdir("home", 0700) < 0 ||
        mkdir("work", 0700) < 0 || !realpath("home", home) || clearenv() < 0)
        return -1;
    return setenv("HOME", home, 1) < 0 ? -1 : chdir("work");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static int caller_tear_down(void **state)
{
    return chdir("/") < 0 ? -1 : nftw(test_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static inline void write_file(const char *path, const char *text)
{
    assert_int_equal(file_replace(AT_FDCWD, path, span_of(text), 0600), 0);
}

/* `options` is NAME=VALUE or a switch's NAME, with ';' between them. Allocates only in the library. */
static inline int try_options(struct hushbox_spec *handle, const char *options)
{
    int r = 0;

    for (struct span rest = span_of(options); rest.len && r == 0;) {
        struct span value = span_trim(span_next(&rest, ';'));
        bool is_switch = !span_has(value, '=');
        char name[64], text[PATH_MAX];

        assert_true(span_copy(span_next(&value, '='), name, sizeof(name)) && span_copy(value, text, sizeof(text)));
        r = hushbox_spec_set(handle, name, is_switch ? NULL : text, LAST_ERROR);
    }
    return r;
}

static inline struct hushbox_spec *spec_with(const char *options)
{
    struct hushbox_spec *handle = NULL;

    assert_int_equal(hushbox_spec_new(&handle, NULL), 0);
    check(try_options(handle, options) == 0, "%s: %s", options, last_error.message);
    return handle;
}

static inline int resolve(struct hushbox_spec *handle)
{
    last_error.message[0] = '\0';
    return hushbox_spec_resolve(handle, 0, LAST_ERROR);
}

static inline struct hushbox_spec *resolved_with(const char *options)
{
    struct hushbox_spec *handle = spec_with(options);

    check(resolve(handle) == 0, "%s: %s", options, last_error.message);
    return handle;
}

static inline void assert_refused(int r, int expected, const char *words)
{
    check(r == expected && strstr(last_error.message, words), "got %d, '%s'; expected '%s'", r, last_error.message,
          words);
}

/* Gives the option the first argument that its parser takes, so that a new option needs no row in a test. */
static inline void set_any_value(struct hushbox_spec *handle, enum option_id id)
{
    static const char *const arguments[] = {
        "KEY=env:OTHER", "KEY", "KEY@api.test", "KEY=5m",       "KEY=body", "block",       "10.9.0.0/16", "8m", "8",
        "true",          "tcg", "kubernetes",   "ssh://a.test", "none",     "volume:/mnt", "acme/app",
    };
    const char *name = option_table[id].name;

    /* Nearly any text is a rule, and most of those above are odd ones. */
    if (option_traits[id].field == FIELD_RULES && hushbox_spec_set(handle, name, "api.test", NULL) == 0)
        return;
    for (size_t i = 0; i < COUNT(arguments); i++)
        if (hushbox_spec_set(handle, name, arguments[i], NULL) == 0)
            return;
    fail_msg("no argument here suits --%s; add one", name);
}

/* The record of a named sandbox that was made from `handle`. */
static inline struct item record_of(const struct hushbox_spec *handle)
{
    struct item item = { .kind = ITEM_SANDBOX, .name = "box" };

    check(stored_put(handle, 0, &item.fields, &last_error) == 0, "%s", last_error.message);
    return item;
}
