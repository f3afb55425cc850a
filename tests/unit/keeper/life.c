/* The state machine of keeper/life.h, on a clock that the tests set. */
#include "keeper/life.h"
#include "unit.h"

#include <signal.h>

#define START_MS 1000

static const struct life_limits vm = { .needs_flush = true };
static const struct outcome success = { HUSHBOX_REASON_EXITED };

static unsigned feed(struct life *life, enum life_event_kind kind, uint64_t now_ms)
{
    return life_feed(life, (struct life_event){ kind, now_ms, .grace_ms = 500, .code = -EPIPE });
}

static struct life reach(enum life_state state, const struct life_limits *limits)
{
    struct life life = { 0 };

    life_start(&life, limits, START_MS);
    if (state != LIFE_RUNNING)
        feed(&life,
             state == LIFE_STOPPING  ? LIFE_STOP
             : state == LIFE_CUT_OFF ? LIFE_ABORT
                                     : LIFE_MAIN_ENDED,
             START_MS);
    while (life.state < state)
        feed(&life, LIFE_DONE, START_MS);
    assert_int_equal(life.state, state);
    return life;
}

static void every_state_takes_every_event(void **state)
{
    /* A letter is a state, and a dot is no change. */
    static const char letters[] = "RSDCFWTVOLXYE";
    /* Stop, main ended, empty, abort, lost, done, signal, activity, tick. */
    static const char *const rows[] = {
        [LIFE_RUNNING] = "SD.CC....",  [LIFE_STOPPING] = ".DDCC....",  [LIFE_DRAINING] = "...CCF...",
        [LIFE_CUT_OFF] = ".....F...",  [LIFE_FLUSHING] = "..W.WW...",  [LIFE_FORWARDING] = ".....T...",
        [LIFE_SETTLING] = ".....V...", [LIFE_SAVING] = ".....O...",    [LIFE_CLOSING] = ".....L...",
        [LIFE_LOGGING] = "....XX...",  [LIFE_RECORDING] = ".....Y...", [LIFE_DELIVERING] = "....EE...",
        [LIFE_ENDED] = ".........",
    };

    assert_int_equal(COUNT(rows), LIFE_ENDED + 1);
    for (enum life_state from = 0; from <= LIFE_ENDED; from++) {
        assert_int_equal(strlen(rows[from]), LIFE_EVENT_COUNT);
        for (enum life_event_kind kind = 0; kind < LIFE_EVENT_COUNT; kind++) {
            struct life life = reach(from, &vm);

            feed(&life, kind, START_MS);
            check(letters[life.state] == (rows[from][kind] == '.' ? letters[from] : rows[from][kind]),
                  "event %d in %c led to %c", kind, letters[from], letters[life.state]);
        }
    }
}

static void a_limit_stops_the_sandbox_and_its_grace_cuts_it_off(void **state)
{
    static const struct {
        struct life_limits limits;
        uint64_t due_ms;
        const char *why;
    } rows[] = {
        { { 3000, 0, "3" }, 4000, "--ttl 3 ran out, so the sandbox was stopped" },
        { { 9000, 2000, "9", "2s" }, 3500, "--idle 2s ran out, so the sandbox was stopped" },
        { { 2500, 2000, "2.5", "2" }, 3500, "--ttl 2.5 ran out, so the sandbox was stopped" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct life life = reach(LIFE_RUNNING, &rows[i].limits);

        feed(&life, LIFE_ACTIVITY, START_MS + 500);
        assert_int_equal(life_deadline(&life), rows[i].due_ms);
        assert_int_equal(feed(&life, LIFE_TICK, rows[i].due_ms - 1), 0);
        assert_int_equal(feed(&life, LIFE_TICK, rows[i].due_ms), LIFE_ASK_TO_END);
        assert_string_equal(life.outcome.why.message, rows[i].why);
        assert_int_equal(life.outcome.exit_code, HUSHBOX_EXIT_TIMEOUT);
        assert_int_equal(life_deadline(&life), rows[i].due_ms + LIFE_GRACE_MS);
        feed(&life, LIFE_TICK, life_deadline(&life));
        assert_int_equal(life.state, LIFE_CUT_OFF);
    }
}

static void a_sandbox_in_use_is_never_idle(void **state)
{
    struct life life = reach(LIFE_RUNNING, &(struct life_limits){ .idle_ms = 1, .idle_text = "1ms" });

    assert_int_equal(life_feed(&life, (struct life_event){ LIFE_TICK, 9000, .is_in_use = true }), 0);
    assert_int_equal(feed(&life, LIFE_TICK, 9001), LIFE_ASK_TO_END);
}

static void a_second_stop_can_only_shorten_the_grace(void **state)
{
    struct life life = reach(LIFE_STOPPING, &vm);

    assert_int_equal(life_feed(&life, (struct life_event){ LIFE_STOP, START_MS, 9000 }), 0);
    assert_int_equal(life_deadline(&life), START_MS + 500);
    life_feed(&life, (struct life_event){ LIFE_STOP, START_MS, 0 });
    assert_int_equal(life_deadline(&life), START_MS);
}

static void only_a_live_guest_with_caches_is_flushed(void **state)
{
    static const struct {
        bool needs_flush;
        enum life_event_kind before;
        enum life_state then;
    } rows[] = {
        { true, LIFE_TICK, LIFE_FLUSHING },           { true, LIFE_ABORT, LIFE_FLUSHING },
        { false, LIFE_TICK, LIFE_FORWARDING },        { true, LIFE_GUEST_EMPTY, LIFE_FORWARDING },
        { true, LIFE_CHANNEL_LOST, LIFE_FORWARDING },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct life life = reach(LIFE_DRAINING, &(struct life_limits){ .needs_flush = rows[i].needs_flush });

        feed(&life, rows[i].before, START_MS);
        check(feed(&life, LIFE_DONE, START_MS) == 0 && life.state == rows[i].then, "row %zu", i);
    }
}

static void a_flush_that_is_given_up_is_warned_of(void **state)
{
    struct life life = reach(LIFE_FLUSHING, &vm);

    assert_int_equal(feed(&life, LIFE_GUEST_EMPTY, START_MS), 0);
    life = reach(LIFE_FLUSHING, &vm);
    assert_int_equal(feed(&life, LIFE_TICK, START_MS + LIFE_FLUSH_MAX_MS), LIFE_WARN_UNFLUSHED);
    life = reach(LIFE_FLUSHING, &vm);
    assert_int_equal(feed(&life, LIFE_CHANNEL_LOST, START_MS), LIFE_WARN_UNFLUSHED | LIFE_DROP_CHANNEL);
    assert_int_equal(life.fatal_failure, 0);
    life = reach(LIFE_FLUSHING, &vm);
    assert_int_equal(feed(&life, LIFE_SIGNAL, START_MS), LIFE_WARN_STILL_SAVING);
    assert_false(life_is_forced(&life));
    assert_int_equal(feed(&life, LIFE_SIGNAL, START_MS), LIFE_WARN_UNFLUSHED);
    assert_true(life_is_forced(&life));
}

static void haste_has_the_first_cause(void **state)
{
    static const struct life_limits limits = { 9000, 0, "9", .timeout_deadline_ms = 8000 };
    static const struct {
        enum life_event_kind event;
        int exit_code;
        uint64_t end_ms;
        const char *haste;
    } rows[] = {
        { LIFE_TICK, 0, 2000, "" },
        { LIFE_SIGNAL, 0, 2000, "the command was interrupted" },
        { LIFE_SIGNAL, 0, START_MS + LIFE_GRACE_MS, "" },
        { LIFE_TICK, 128 + SIGINT, 2000, "the command was interrupted" },
        { LIFE_CHANNEL_LOST, 0, 8000, "the guest was lost" },
        { LIFE_ABORT, 0, 8000, "--timeout ran out; raise it" },
        { LIFE_ABORT, 0, 2000, "the sandbox was stopped" },
        { LIFE_STOP, 0, 1400, "" },
        { LIFE_STOP, 0, 1500, "the sandbox was stopped" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct life life = reach(LIFE_DRAINING, &limits);

        life_conclude(&life, &(struct outcome){ HUSHBOX_REASON_EXITED, rows[i].exit_code });
        feed(&life, rows[i].event, START_MS);
        feed(&life, LIFE_DONE, rows[i].end_ms);
        check(span_is(span_of(life.haste), rows[i].haste), "row %zu", i);
    }
}

static void the_first_outcome_counts_unless_it_is_overruled(void **state)
{
    struct life life = { 0 };

    life_conclude(&life, &success);
    life_conclude(&life, &(struct outcome){ HUSHBOX_REASON_SIGNAL, 137 });
    assert_int_equal(life.outcome.exit_code, 0);
    life_overrule(&life, &(struct outcome){ HUSHBOX_REASON_REFUSED, 125 });
    assert_int_equal(life.outcome.exit_code, 125);
}

static void check_step(const struct life *before, const struct life *after, unsigned seed)
{
    check(after->state >= before->state, "seed %u", seed);
    check(!before->has_outcome || after->outcome.exit_code == before->outcome.exit_code, "seed %u", seed);
    check(!before->haste || after->haste == before->haste, "seed %u", seed);
    check(!after->haste || life_is_ending(after), "seed %u", seed);
    check(!before->stop_deadline_ms || after->stop_deadline_ms <= before->stop_deadline_ms, "seed %u", seed);
    check(!before->channel_failure || after->channel_failure == before->channel_failure, "seed %u", seed);
    check(after->state != LIFE_FLUSHING || !(after->channel_failure || life_is_forced(after)), "seed %u", seed);
}

static void any_events_keep_the_invariants_and_a_ttl_always_ends_it(void **state)
{
    for (unsigned seed = 0; seed < 3000; seed++) {
        const struct life_limits limits = { 9000, seed % 3 * 1500, "9", "3", seed % 5 * 3000, seed % 2 };
        struct life life = reach(LIFE_RUNNING, &limits);
        unsigned dice = seed, asked = 0, warned = 0;
        uint64_t now_ms = START_MS;

        for (int step = 0, random_steps = rand_r(&dice) % 16; life.state != LIFE_ENDED; step++) {
            const struct life before = life;
            struct life_event event = { LIFE_DONE };

            /* After the random events, the guest never answers again, and only the clock moves it on. */
            if (step < random_steps) {
                now_ms += (unsigned)rand_r(&dice) % 1000;
                event = (struct life_event){ (unsigned)rand_r(&dice) % LIFE_EVENT_COUNT, 0,
                                             (unsigned)rand_r(&dice) % 3000, -1 - step };
                if (rand_r(&dice) % 4 == 0)
                    life_conclude(&life, &(struct outcome){ HUSHBOX_REASON_EXITED, step });
            } else if (life.state < LIFE_CUT_OFF || life.state == LIFE_FLUSHING) {
                check(life_deadline(&life), "seed %u", seed);
                now_ms = MAX(now_ms, life_deadline(&life));
                event.kind = LIFE_TICK;
            }
            event.now_ms = now_ms;

            unsigned actions = life_feed(&life, event);
            asked += !!(actions & LIFE_ASK_TO_END);
            warned += !!(actions & LIFE_WARN_UNFLUSHED);
            check_step(&before, &life, seed);
            check(asked <= 1 && warned <= limits.needs_flush && step < 40, "seed %u", seed);
            /* A deadline that has been served must not wake the loop again. */
            check(event.kind != LIFE_TICK || life.state == LIFE_CUT_OFF || !life_deadline(&life) ||
                      life_deadline(&life) > now_ms,
                  "seed %u", seed);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_takes_every_event),
        cmocka_unit_test(a_limit_stops_the_sandbox_and_its_grace_cuts_it_off),
        cmocka_unit_test(a_sandbox_in_use_is_never_idle),
        cmocka_unit_test(a_second_stop_can_only_shorten_the_grace),
        cmocka_unit_test(only_a_live_guest_with_caches_is_flushed),
        cmocka_unit_test(a_flush_that_is_given_up_is_warned_of),
        cmocka_unit_test(haste_has_the_first_cause),
        cmocka_unit_test(the_first_outcome_counts_unless_it_is_overruled),
        cmocka_unit_test(any_events_keep_the_invariants_and_a_ttl_always_ends_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
