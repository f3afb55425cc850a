#include "cli/terminal/modes.h"

#include <stdio.h>

#define SAVE_CURSOR "\0337"
#define RESTORE_CURSOR "\0338"
#define BIT(setting) (UINT64_C(1) << (setting))

/* What may come back with a saved cursor, or with the other screen. */
#define RESTORED \
    (BIT(SETTING_WRAP) | BIT(SETTING_MARGINS) | BIT(SETTING_CHARSET_0) | BIT(SETTING_CHARSET_1) | BIT(SETTING_SHIFT) | \
     BIT(SETTING_LINK) | BIT(SETTING_PEN))
/* Setting or clearing the margins sends the cursor home. */
#define MOVES_CURSOR (BIT(SETTING_MARGINS) | BIT(SETTING_SIDE_MARGINS))

#define OFF_BY_DEFAULT(number) \
    { \
        CSI "?" #number "l", number, false \
    }
#define ON_BY_DEFAULT(number) \
    { \
        CSI "?" #number "h", number, true \
    }

static const struct {
    const char *undo;
    unsigned private_mode; /* or 0 */
    bool is_on_by_default;
} settings[SETTING_COUNT] = {
    [SETTING_SYNCHRONIZED_OUTPUT] = OFF_BY_DEFAULT(2026),
    [SETTING_WRAP] = ON_BY_DEFAULT(7),
    [SETTING_SIDE_MARGIN_MODE] = OFF_BY_DEFAULT(69),
    [SETTING_SIDE_MARGINS] = { "" }, /* undone with SETTING_SIDE_MARGIN_MODE */
    [SETTING_MARGINS] = { CSI "r" },
    [SETTING_INSERT] = { CSI "4l" },
    [SETTING_CHARSET_0] = { "\x1b(B" },
    [SETTING_CHARSET_1] = { "\x1b)B" },
    [SETTING_SHIFT] = { "\x0f" },
    [SETTING_LINK] = { OSC "8;;" ST },
    [SETTING_PEN] = { CSI "0m" },
    [SETTING_CURSOR_KEYS] = OFF_BY_DEFAULT(1),
    [SETTING_REVERSE_VIDEO] = OFF_BY_DEFAULT(5),
    [SETTING_CURSOR_BLINK] = OFF_BY_DEFAULT(12),
    [SETTING_CURSOR_SHOWN] = ON_BY_DEFAULT(25),
    [SETTING_CURSOR_SHAPE] = { CSI "0 q" },
    [SETTING_CURSOR_COLOUR] = { OSC "112\a" },
    [SETTING_KEYPAD] = { "\x1b>" },
    [SETTING_KEYPAD_MODE] = OFF_BY_DEFAULT(66),
    [SETTING_MOUSE_PRESS] = OFF_BY_DEFAULT(9),
    [SETTING_MOUSE_CLICK] = OFF_BY_DEFAULT(1000),
    [SETTING_MOUSE_DRAG] = OFF_BY_DEFAULT(1002),
    [SETTING_MOUSE_MOTION] = OFF_BY_DEFAULT(1003),
    [SETTING_MOUSE_UTF8] = OFF_BY_DEFAULT(1005),
    [SETTING_MOUSE_URXVT] = OFF_BY_DEFAULT(1015),
    [SETTING_MOUSE_SGR] = OFF_BY_DEFAULT(1006),
    [SETTING_MOUSE_PIXELS] = OFF_BY_DEFAULT(1016),
    [SETTING_WHEEL_AS_KEYS] = OFF_BY_DEFAULT(1007),
    [SETTING_FOCUS_EVENTS] = OFF_BY_DEFAULT(1004),
    [SETTING_BRACKETED_PASTE] = OFF_BY_DEFAULT(2004),
    [SETTING_GRAPHEMES] = OFF_BY_DEFAULT(2027),
    [SETTING_THEME_EVENTS] = OFF_BY_DEFAULT(2031),
    [SETTING_SIZE_EVENTS] = OFF_BY_DEFAULT(2048),
    [SETTING_OTHER_KEYS] = { CSI ">4m" },
    [SETTING_WIN32_KEYS] = OFF_BY_DEFAULT(9001),
};

/* The codes of SGR that fill each slot of the pen, and the one that empties it. */
static const struct {
    struct {
        unsigned first, last;
    } set[2];
    unsigned clear;
} pen_slots[MODES_PEN_SLOTS] = {
    { { { 1, 1 } }, 22 },
    { { { 2, 2 } }, 22 },
    { { { 3, 3 } }, 23 },
    { { { 4, 4 }, { 21, 21 } }, 24 },
    { { { 5, 6 } }, 25 },
    { { { 7, 7 } }, 27 },
    { { { 8, 8 } }, 28 },
    { { { 9, 9 } }, 29 },
    { { { 11, 19 } }, 10 },
    { { { 30, 38 }, { 90, 97 } }, 39 },
    { { { 40, 48 }, { 100, 107 } }, 49 },
    { { { 53, 53 } }, 55 },
    { { { 58, 58 } }, 59 },
};

static void remember(char *slot, struct span text)
{
    if (!span_copy(text, slot, MODES_MAX_SEQUENCE_BYTES))
        slot[0] = '\0';
}

void modes_set(struct modes *modes, enum setting setting, struct span sequence)
{
    modes->changed |= BIT(setting);
    modes->ever_changed |= BIT(setting);
    remember(modes->redo[setting], sequence);
}

void modes_clear(struct modes *modes, enum setting setting)
{
    modes->changed &= ~BIT(setting);
    modes->redo[setting][0] = '\0';
}

void modes_restore_cursor(struct modes *modes)
{
    modes->changed |= modes->ever_changed & RESTORED;
    memset(modes->pen, 0, sizeof(modes->pen));
}

bool modes_set_private(struct modes *modes, unsigned number, bool is_on)
{
    bool switches_screen = number == 47 || number == 1047 || number == 1049;
    char sequence[MODES_MAX_SEQUENCE_BYTES];

    if (switches_screen)
        modes->alternate_screen = !is_on ? 0 : modes->alternate_screen ? modes->alternate_screen : number;
    if (switches_screen || number == 1048) {
        if (!is_on)
            modes_restore_cursor(modes);
        return true;
    }
    for (enum setting setting = 0; setting < SETTING_COUNT && number; setting++) {
        if (settings[setting].private_mode != number)
            continue;
        snprintf(sequence, sizeof(sequence), CSI "?%u%c", number, is_on ? 'h' : 'l');
        if (is_on == settings[setting].is_on_by_default)
            modes_clear(modes, setting);
        else
            modes_set(modes, setting, span_of(sequence));
        if (setting == SETTING_SIDE_MARGIN_MODE && !is_on)
            modes_clear(modes, SETTING_SIDE_MARGINS);
        return true;
    }
    return false;
}

/* Takes one attribute off the parameters, with those that spell out its colour. */
static struct span take_attribute(struct span *parameters, uint64_t *code)
{
    struct span all = *parameters, last = span_next(parameters, ';');

    if (!span_to_number(span_until(last, ":"), UINT32_MAX, code))
        *code = 0;
    if (span_among(last, "38 48 58") && parameters->len) {
        last = span_next(parameters, ';');
        for (int count = span_is(last, "2") ? 3 : 1; count && parameters->len; count--)
            last = span_next(parameters, ';');
    }
    return span_head(all, (size_t)(last.data - all.data) + last.len);
}

void modes_set_pen(struct modes *modes, struct span parameters)
{
    /* Terminals read odd parameters in different ways, so only a bare reset is believed. */
    if (parameters.len == 0 || span_among(parameters, "0 00")) {
        modes_clear(modes, SETTING_PEN);
        memset(modes->pen, 0, sizeof(modes->pen));
        return;
    }
    modes_set(modes, SETTING_PEN, SPAN(""));
    while (parameters.len) {
        uint64_t code;
        struct span attribute = take_attribute(&parameters, &code);

        for (size_t slot = 0; slot < MODES_PEN_SLOTS; slot++) {
            if (code == 0 || code == pen_slots[slot].clear)
                modes->pen[slot][0] = '\0';
            for (size_t i = 0; code && i < COUNT(pen_slots[slot].set); i++)
                if (code >= pen_slots[slot].set[i].first && code <= pen_slots[slot].set[i].last)
                    remember(modes->pen[slot], attribute);
        }
    }
}

struct keyboard_stack *modes_keyboard(struct modes *modes)
{
    return modes->alternate_screen ? &modes->alternate_keys : &modes->main_keys;
}

bool modes_is_full_screen(const struct modes *modes)
{
    /* Coding agents draw on the main screen. A progress bar does too, but has no use for focus events. */
    bool draws_inline = modes->has_moved_up && modes->redo[SETTING_FOCUS_EVENTS][0];

    return modes->alternate_screen || draws_inline || modes->redo[SETTING_MARGINS][0] ||
           modes->redo[SETTING_SIDE_MARGINS][0];
}

static void undo(uint64_t changed, enum setting end, struct buf *out)
{
    for (enum setting setting = 0; setting < end; setting++)
        if (changed & BIT(setting))
            buf_add_string(out, settings[setting].undo);
}

static void undo_in_place(uint64_t changed, enum setting end, struct buf *out)
{
    if (changed & MOVES_CURSOR) {
        buf_add_string(out, SAVE_CURSOR);
        undo(changed & MOVES_CURSOR, end, out);
        buf_add_string(out, RESTORE_CURSOR);
    }
    undo(changed & ~MOVES_CURSOR, end, out);
}

static void redo(const struct modes *modes, enum setting end, bool keeps_cursor, struct buf *out)
{
    for (enum setting setting = 0; setting < end; setting++) {
        if (keeps_cursor && (BIT(setting) & MOVES_CURSOR) && modes->redo[setting][0])
            buf_printf(out, SAVE_CURSOR "%s" RESTORE_CURSOR, modes->redo[setting]);
        else
            buf_add_string(out, modes->redo[setting]);
    }
    for (size_t slot = 0; slot < MODES_PEN_SLOTS; slot++)
        if (modes->pen[slot][0])
            buf_printf(out, CSI "%sm", modes->pen[slot]);
}

void modes_undo_text(const struct modes *modes, struct buf *out)
{
    undo_in_place(modes->changed, SETTING_TEXT_COUNT, out);
}

void modes_redo_text(const struct modes *modes, struct buf *out)
{
    redo(modes, SETTING_TEXT_COUNT, true, out);
}

void modes_add_overlay(const struct modes *modes, struct span text, unsigned row_count, struct buf *out)
{
    buf_add_string(out, SAVE_CURSOR);
    undo(modes->changed, SETTING_TEXT_COUNT, out);
    buf_add_string(out, CSI "9999H");
    if (row_count > 1)
        buf_printf(out, CSI "%uA", row_count - 1);
    buf_printf(out, CSI "J" CSI "7m%.*s" CSI "0m", SPAN_ARG(text));
    redo(modes, SETTING_TEXT_COUNT, false, out);
    buf_add_string(out, RESTORE_CURSOR);
}

static bool keyboard_has_changed(const struct keyboard_stack *keys)
{
    return keys->depth || keys->has_changed_base;
}

static void undo_keyboard(const struct keyboard_stack *keys, struct buf *out)
{
    if (keys->depth)
        buf_printf(out, CSI "<%uu", keys->depth);
    if (keys->has_changed_base)
        buf_add_string(out, CSI "=0u");
}

static void redo_keyboard(const struct keyboard_stack *keys, struct buf *out)
{
    if (keyboard_has_changed(keys))
        buf_printf(out, CSI "%c%uu", keys->depth ? '>' : '=', keys->flags);
}

void modes_undo_all(const struct modes *modes, struct buf *out)
{
    uint64_t changed = modes->changed;

    /* The alternate screen's keyboard can be reached only from that screen. */
    if (modes->alternate_screen || keyboard_has_changed(&modes->alternate_keys)) {
        if (!modes->alternate_screen)
            buf_add_string(out, CSI "?1049h");
        undo_keyboard(&modes->alternate_keys, out);
        buf_printf(out, CSI "?%ul", modes->alternate_screen ? modes->alternate_screen : 1049);
        changed |= modes->ever_changed & RESTORED;
    }
    undo_keyboard(&modes->main_keys, out);
    undo_in_place(changed, SETTING_COUNT, out);
    for (unsigned i = 0; i < modes->title_depth; i++)
        buf_add_string(out, CSI "23;0t");
}

void modes_redo_all(const struct modes *modes, struct buf *out)
{
    redo_keyboard(&modes->main_keys, out);
    if (modes->alternate_screen) {
        buf_printf(out, CSI "?%uh", modes->alternate_screen);
        redo_keyboard(&modes->alternate_keys, out);
    }
    redo(modes, SETTING_COUNT, true, out);
}
