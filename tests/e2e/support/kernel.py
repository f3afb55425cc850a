"""Hosts that lack something, made with the real kernel."""

import errno

import seccomp


def refusing(call, code=errno.EPERM, *arguments):
    """A preexec_fn after which the kernel fails that system call, where it has these seccomp.Arg."""
    def install():
        refusal = seccomp.SyscallFilter(seccomp.ALLOW)
        refusal.add_rule(seccomp.ERRNO(code), call, *arguments)
        refusal.load()

    return install


def as_caller_after(caller, script, *command, **options):
    """Runs a command as the caller, in a mount namespace in which root has run a script."""
    become = ["setpriv", f"--reuid={caller.uid}", f"--regid={caller.uid}", "--clear-groups"]
    return caller.execute(["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *become, *command],
                          user=0, group=0, **options)
