/* What ssh needs of a command's user, in a guest that has an SSH_AUTH_SOCK. Each step is left out where it cannot be.
 */
#pragma once

/* ssh and ssh-keygen refuse to run for a user who has no line in /etc/passwd. `wanted` is as for user_become(). */
void ssh_account_complete(const char *wanted);
/* As that user: makes a missing ~/.ssh/config, for an ssh that is run by its path or after PATH has been reset. */
void ssh_account_configure(void);
