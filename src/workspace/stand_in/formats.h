/*
 * What the formats' scanners share. A scanner only finds names, values and comments, and hands them to sift.h. It takes
 * any text, and hands over all but the format's own syntax, so that a mistake hides too much and never too little.
 */
#pragma once

#include "workspace/stand_in/sift.h"

/* A file that nests deeper has an empty stand-in. */
#define FORMATS_MAX_DEPTH 64

/* Takes the body and the last line of a here-document, if `line`, which precedes `rest`, opens one. */
bool format_take_heredoc(struct span line, struct span *rest, struct span *body);
/* Takes a line and its end, and also the lines that a backslash or an open PEM block joins to it. */
struct span format_take_joined_line(struct span *rest);
/* A "#" begins a comment only after a space, so that a password may hold one. */
struct span format_before_comment(struct span line);

/* In a list of names and values, or of flags and their arguments, the element before a value says what it is. */
struct span format_name_for(struct span key, struct span label);
/* What `entry` tells format_name_for() of the next one, or an empty span. */
struct span format_label_of(struct sift_entry entry);
