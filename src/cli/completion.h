/* Shell completion. Each shell's script only asks `hushbox --complete`, and falls back to file names. */
#pragma once

/* Prints the script for a shell. Negative if there is none. */
int completion_print(const char *shell);
/* Prints what may follow `words`, whose last is the one that is being typed. */
void completion_offer(char **words, int count);
