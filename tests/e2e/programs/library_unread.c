/* Frees a run whose output nobody has read, while an exec goes on in its sandbox. */
#include "library.h"

int main(void)
{
    struct hushbox_spec *flood = make_spec(LIST("name", "held"), "exec yes");
    /* The pause lets the flood fill its stream. */
    struct hushbox_spec *idle = make_spec(LIST(NULL), "sleep 0.5; echo ready; sleep 600");
    struct hushbox_process *run, *exec;
    struct hushbox_sandbox *sandbox;
    char line[20];

    CHECK(hushbox_run(flood, NULL, &run, &error));
    CHECK(hushbox_sandbox_open("held", &sandbox, &error));
    CHECK(hushbox_sandbox_exec(sandbox, idle, NULL, &exec, &error));

    FILE *output = fdopen(hushbox_process_take_stream(exec, 1), "r");

    read_line(output, line, sizeof(line));
    hushbox_process_free(run);
    printf("%s, freed\n", line);

    hushbox_process_free(exec);
    fclose(output);
    hushbox_sandbox_free(sandbox);
    hushbox_spec_free(idle);
    hushbox_spec_free(flood);
    return 0;
}
