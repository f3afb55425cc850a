/* The services, and the commands that start no sandbox. */
#include "cli/arguments.h"
#include "cli/completion.h"
#include "cli/help.h"
#include "cli/print.h"
#include "cli/services.h"

#include <stdio.h>
#include <string.h>

static int command_remote(struct invocation *invocation)
{
    (void)invocation;
    return command_exec_helper("hushbox-remote", (char *[]){ "hushbox-remote", "remote", NULL });
}

static int command_policy_check(struct invocation *invocation)
{
    bool allowed = false;
    int r = hushbox_policy_check(invocation->spec, invocation->operands[0], argument_of(invocation, "resolves-to"),
                                 invocation->flags, &allowed, &invocation->text, &invocation->error);
    int status = finish(invocation, r);

    return status ? status : !allowed;
}

static int command_policy_show(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_policy_show(invocation->spec, invocation->flags, &invocation->text, &invocation->error));
}

static int command_trust(struct invocation *invocation)
{
    int r = 0;

    if (!argument_of(invocation, "folder")) {
        if (invocation->operand_count > 1)
            return refuse("name one file at a time, and read what it grants");
        return finish(invocation,
                      hushbox_trust(invocation->operands[0], invocation->flags, &invocation->text, &invocation->error));
    }
    if (invocation->operand_count == 0)
        return refuse("name the folder that you have checked, as in 'hushbox trust --folder ~/project'");
    for (char **folder = invocation->operands; *folder && r == 0; folder++)
        r = hushbox_trust_folder(*folder, &invocation->error);
    return finish(invocation, r);
}

static int command_doctor(struct invocation *invocation)
{
    bool usable = false;
    int status = finish(invocation, hushbox_doctor(invocation->flags, &usable, &invocation->text, &invocation->error));

    return status ? status : !usable;
}

static int command_vm_setup(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_vm_setup(invocation->spec, argument_of(invocation, "kernel"), &invocation->error));
}

static int command_completion(struct invocation *invocation)
{
    return completion_print(invocation->operands[0]) < 0 ? refuse("name a shell: bash, zsh or fish")
                                                         : finish(invocation, 0);
}

static int command_manual(struct invocation *invocation)
{
    const struct cli_command *command = NULL;
    char **words = invocation->operands, name[64] = "";

    if (words[0])
        snprintf(name, sizeof(name), "%s%s%s", words[0], words[1] ? " " : "", words[1] ? words[1] : "");
    for (size_t i = 0; name[0] && (command = command_at(i)) && strcmp(command->name, name) != 0; i++)
        continue;
    if (name[0] && !command)
        return refuse("there is no such command; 'hushbox --help' lists them");
    help_print_manual(command);
    return finish(invocation, 0);
}

/* clang-format off */
#define COUNT_FLAG { "max-sandboxes", 0, "N", "for each caller, and as many snapshots (default: 100)" }

const struct cli_command tool_commands[] = {
    { "mcp", "[OPTIONS]", "Serve MCP on stdio; the options are all that the model may have",
      "hushbox mcp --image python:3.12 --allow example.com --timeout 10m",
      .takes = HUSHBOX_OPTION_GRANT, .is_service = true, .run = service_mcp, .flags = { COUNT_FLAG } },
    { "serve", "--listen ADDRESS:PORT --tokens FILE [OPTIONS]",
      "Serve the HTTP API; the options are all that a tenant may have",
      "hushbox serve --listen 127.0.0.1:8080 --tokens tokens.env --allow-image 'debian:*' --ttl 2h",
      .takes = HUSHBOX_OPTION_GRANT, .is_service = true, .run = service_http,
      .flags = { { "listen", 0, "ADDRESS:PORT", "off loopback, it needs TLS" },
                 { "tokens", 0, "FILE", "lines of TENANT=TOKEN" },
                 { "tls-cert", 0, "FILE", "the server's certificates, in PEM" },
                 { "tls-key", 0, "FILE", "and their key" },
                 { "behind-tls-proxy", 0, NULL, "a proxy in front provides TLS" },
                 { "rate", 0, "N", "requests a second for each tenant (default: 100)" }, COUNT_FLAG } },
    { "policy check", "[OPTIONS] HOST:PORT",
      "Print allow (status 0) or deny (status 1), and why, without sending anything",
      "hushbox policy check --allow '*.example.com' api.example.com:443",
      .takes = HUSHBOX_OPTION_POLICY, .min_operands = 1, .max_operands = 1, .run = command_policy_check,
      .flags = { JSON_FLAG, { "resolves-to", 0, "ADDRESS", "take the name to have this address" } } },
    { "policy show", "[OPTIONS]", "Print the effective rules, with their carve-outs",
      "hushbox policy show --allow 10.0.0.0/8 --protect 10.96.0.0/12",
      .takes = HUSHBOX_OPTION_POLICY, .flags = { JSON_FLAG }, .run = command_policy_show },
    { "trust", "[OPTIONS] [FILE]", "Show what a config or CA file grants, and trust its content (default: hushbox.yaml)",
      "hushbox trust ci.yaml", .max_operands = ANY_NUMBER, .run = command_trust,
      .flags = { JSON_FLAG,
                 { "folder", 0, NULL, "take folders instead: forget that earlier guests could write them" } } },
    { "doctor", "[--json]", "Try what can be enforced here, and name the cure for each gap",
      "hushbox doctor", .flags = { JSON_FLAG }, .run = command_doctor },
    { "vm setup", "[OPTIONS]", "Boot a kernel once, and save the template from which VMs start",
      "hushbox vm setup --memory 2g", .takes = HUSHBOX_OPTION_VM_SETUP, .run = command_vm_setup,
      .flags = { { "kernel", 0, "PATH", "a vmlinuz with its modules (default: the distribution's)" } } },
    { "remote", "", "Be the far end of --host, which runs this through ssh",
      "ssh build.example.com hushbox remote --help", .run = command_remote },
    { "completion", "bash|zsh|fish", "Print a shell's completion script",
      "source <(hushbox completion bash)", .min_operands = 1, .max_operands = 1, .run = command_completion },
    { "manual", "[COMMAND]", "Print a manual page",
      "hushbox manual run | man -l -", .max_operands = 2, .run = command_manual },
    { 0 },
};
/* clang-format on */
