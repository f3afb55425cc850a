/*
 * Prints what a guest wrote earlier, as `logs` and `cp` to '-' do. A terminal gets it through the filter, and is reset
 * at the end, also when a signal ends the program.
 */
#pragma once

#include "hushbox.h"

/* Comes before the environment is wiped. */
void playback_begin(void);
hushbox_reader playback_print;
void playback_end(void);
