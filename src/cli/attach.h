/*
 * Relays stdio, signals and the terminal between this program and a command.
 *
 * The guest never gets the caller's descriptors: it could reopen a file behind one for writing, or read the terminal
 * after it has gone to the background.
 *
 * Buffers on the way let a command end while its reader is still behind. If the command ended by itself, the reader
 * gets all the output, however long that takes. After a timeout or a signal, the reader has only a few seconds: a
 * command outside a sandbox would be gone at once.
 */
#pragma once

#include "hushbox.h"

/* Before the process starts: adds to `options` what the caller's terminal and streams call for. */
struct attachment *attach_prepare(const struct hushbox_spec *spec, bool is_exec, struct hushbox_start_options *options);
/* Relays until the process ends, and returns the exit status. */
int attach(struct attachment *attachment, struct hushbox_process *process);
