/* See owners.py. */
#include "library.h"

static char secret[100], variable[100];

static int print(void *context, int stream, const void *bytes, size_t len)
{
    (void)context;
    (void)stream;
    return fwrite(bytes, 1, len, stdout) != len;
}

static int create(const char *name, const char *detach, const char *rule, struct hushbox_sandbox **out)
{
    struct hushbox_spec *spec = make_spec(LIST("name", name, "detach", detach, "secret", rule), NULL);

    CHECK(hushbox_spec_give(spec, "KEY", secret, &error));

    int r = hushbox_create(spec, 0, out, &error);
    hushbox_spec_free(spec);
    return r;
}

static int exec(struct hushbox_sandbox *sandbox, const char *name, const char *value, struct hushbox_process **out)
{
    struct hushbox_spec *spec = make_spec(LIST("env", "VARIABLE"), getenv("SCRIPT"));
    int r = hushbox_spec_give(spec, name, value, &error);

    r = r < 0 ? r : hushbox_sandbox_exec(sandbox, spec, NULL, out, &error);
    hushbox_spec_free(spec);
    return r;
}

static void print_error(int result)
{
    check(result < 0, "a refusal");
    printf("%s: %s\n", hushbox_error_code(result), error.message);
}

int main(void)
{
    struct hushbox_sandbox *held, *kept, *none;
    struct hushbox_process *process = NULL;
    char line[200], *text;

    read_line(stdin, secret, sizeof(secret));
    read_line(stdin, variable, sizeof(variable));
    read_line(stdin, line, sizeof(line));
    if (strcmp(line, "leak") == 0) {
        FILE *file = fopen("leak", "w");

        check(file && fprintf(file, "%s %s\n", secret, variable) > 0 && fclose(file) == 0, "plant a leak");
        printf("%s %s\n", secret, variable);
    }
    CHECK(create("held", "false", "KEY@api.example.test", &held));
    CHECK(create("kept", "true", "KEY@api.example.test", &kept));
    print_error(create("held", "false", "KEY@api.example.test", &none));
    print_error(hushbox_sandbox_open("missing", &none, &error));
    print_error(exec(kept, "?", variable, &process));
    print_error(exec(kept, "VARIABLE", secret, &process));

    CHECK(exec(kept, "VARIABLE", variable, &process));
    read_line(fdopen(hushbox_process_take_stream(process, STDOUT_FILENO), "r"), line, sizeof(line));
    CHECK(hushbox_sandbox_inspect(kept, HUSHBOX_JSON, &text, &error));
    CHECK(hushbox_sandbox_events(kept, HUSHBOX_JSON, print, NULL, &error));
    printf("%s%s\n", text, line);
    fflush(stdout);
    pause();
}
