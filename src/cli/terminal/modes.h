/*
 * What a guest has changed in a terminal, and the sequences that undo and redo it.
 *
 * Only what the guest touched is undone, so plain output is followed by nothing. Where terminals differ in what a
 * sequence does to a setting, that setting counts as changed: undoing too much is harmless.
 */
#pragma once

#include "base/buf.h"

#define CSI "\x1b["
#define OSC "\x1b]"
#define DCS "\x1bP"
#define ST "\x1b\\"

/* The terminal's settings that the filter tracks, in the order in which they are redone. */
enum setting {
    /* The settings before SETTING_TEXT_COUNT bear on whether a line of text can be read. */
    SETTING_SYNCHRONIZED_OUTPUT,
    SETTING_WRAP,
    SETTING_SIDE_MARGIN_MODE,
    SETTING_SIDE_MARGINS,
    SETTING_MARGINS,
    SETTING_INSERT,
    SETTING_CHARSET_0,
    SETTING_CHARSET_1,
    SETTING_SHIFT,
    SETTING_LINK,
    SETTING_PEN,
    SETTING_TEXT_COUNT,

    SETTING_CURSOR_KEYS = SETTING_TEXT_COUNT,
    SETTING_REVERSE_VIDEO,
    SETTING_CURSOR_BLINK,
    SETTING_CURSOR_SHOWN,
    SETTING_CURSOR_SHAPE,
    SETTING_CURSOR_COLOUR,
    SETTING_KEYPAD,
    SETTING_KEYPAD_MODE,
    SETTING_MOUSE_PRESS,
    SETTING_MOUSE_CLICK,
    SETTING_MOUSE_DRAG,
    SETTING_MOUSE_MOTION,
    SETTING_MOUSE_UTF8,
    SETTING_MOUSE_URXVT,
    SETTING_MOUSE_SGR,
    SETTING_MOUSE_PIXELS,
    SETTING_WHEEL_AS_KEYS,
    SETTING_FOCUS_EVENTS,
    SETTING_BRACKETED_PASTE,
    SETTING_GRAPHEMES,
    SETTING_THEME_EVENTS,
    SETTING_SIZE_EVENTS,
    SETTING_OTHER_KEYS,
    SETTING_WIN32_KEYS,
    SETTING_COUNT,
};

#define MODES_MAX_SEQUENCE_BYTES 48
#define MODES_PEN_SLOTS 13
/* Deeper than the stacks of terminals, which forget their oldest entries. */
#define MODES_MAX_DEPTH 64

/* kitty's keyboard protocol, which has a stack of flags for each screen. */
struct keyboard_stack {
    unsigned depth, flags;
    bool has_changed_base;
};

/* A zeroed struct has no changes. */
struct modes {
    uint64_t changed, ever_changed;                      /* a bit for each setting */
    char redo[SETTING_COUNT][MODES_MAX_SEQUENCE_BYTES];  /* the sequence of each setting known to be in force */
    char pen[MODES_PEN_SLOTS][MODES_MAX_SEQUENCE_BYTES]; /* the parameters of each attribute and colour */
    unsigned alternate_screen;                           /* the mode that switched to that screen, or 0 */
    struct keyboard_stack main_keys, alternate_keys;
    unsigned title_depth;
    bool has_moved_up; /* the guest has moved the cursor up, as a program does that redraws its lines */
};

/* The functions from here to modes_restore_cursor() each note a sequence that has been passed on. */
/* `sequence` is what changed the setting. An empty `sequence` means that the setting may have changed. */
void modes_set(struct modes *modes, enum setting setting, struct span sequence);
void modes_clear(struct modes *modes, enum setting setting);
/* A DEC private mode. False if it is not one that we can undo. */
bool modes_set_private(struct modes *modes, unsigned number, bool is_on);
/* The parameters of SGR. */
void modes_set_pen(struct modes *modes, struct span parameters);
void modes_restore_cursor(struct modes *modes);
struct keyboard_stack *modes_keyboard(struct modes *modes);

/* Whether a line at the cursor would be lost, or would spoil a program's screen. */
bool modes_is_full_screen(const struct modes *modes);

/* These four functions append sequences, none of which moves the cursor from its place on the main screen. */
void modes_undo_text(const struct modes *modes, struct buf *out);
void modes_redo_text(const struct modes *modes, struct buf *out);
void modes_undo_all(const struct modes *modes, struct buf *out);
void modes_redo_all(const struct modes *modes, struct buf *out);
/* Appends `text` for the last rows of the screen, with the text settings undone before it and redone after it. */
void modes_add_overlay(const struct modes *modes, struct span text, unsigned row_count, struct buf *out);
