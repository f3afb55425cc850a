/* What the programs that test libhushbox share. Any failure ends the program. */
#pragma once

#include <hushbox.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define CHECK(call) check((call) >= 0, #call)

static _Thread_local struct hushbox_error error;

static inline void check(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "failed: %s: %s\n", what, error.message);
        _exit(1);
    }
}

/* `options` has a name, then its argument, and so on. */
static inline struct hushbox_spec *make_spec(const char *const *options, const char *script)
{
    struct hushbox_spec *spec;

    CHECK(hushbox_spec_new(&spec, &error));
    for (; options[0] && options[1]; options += 2)
        CHECK(hushbox_spec_set(spec, options[0], options[1], &error));
    if (script)
        CHECK(hushbox_spec_set_command(spec, LIST("sh", "-c", script), &error));
    return spec;
}

static inline void read_line(FILE *file, char *out, int size)
{
    check(file && fgets(out, size, file), "read a line");
    out[strcspn(out, "\n")] = '\0';
}
