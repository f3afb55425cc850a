/*
 * The clean filter of a guest's git, which starts it once for each command, and shows it each file that it hashes
 * ("Long Running Filter Process" in gitattributes(5)). It is the agent under the name GUEST_FILE_GIT_FILTER.
 *
 * It declines any file that proto/stand_in_list.h does not match, and git then goes on as without a filter. For a
 * tracked stand-in it gives the index's blob. No answer makes git pass over an untracked one, so it gives that as
 * empty, and takes it out of the index when git has finished. Git waits for that before it exits.
 */
#pragma once

/* Returns the exit status. */
int git_filter_run(void);
