/* Startup packets, SCRAM and the scrubbing of results. */
#include "base/encoding.h"
#include "postgres_properties.h"
#include "unit.h"

#include <openssl/evp.h>

/* `parameters` has "|" for each NUL. */
static void add_startup(struct buf *out, uint32_t code, const char *parameters)
{
    wire_put_u32(out, (uint32_t)strlen(parameters) + 8);
    wire_put_u32(out, code);
    for (; *parameters; parameters++)
        buf_add_char(out, *parameters == '|' ? '\0' : *parameters);
}

static void startup_packets_are_told_apart(void **state)
{
    static const struct {
        uint32_t code;
        const char *parameters;
        enum startup_kind kind;
    } rows[] = {
        { 80877103, "", STARTUP_ASKS_TLS },
        { 80877104, "", STARTUP_ASKS_GSS },
        { 80877103, "x", STARTUP_MALFORMED },
        { 80877102, "pid_key_", STARTUP_CANCEL },
        { 80877102, "pid_a key of protocol 3.2, 32 bytes.", STARTUP_CANCEL },
        { 80877102, "pid_", STARTUP_MALFORMED },
        { 0x30000, "user|app||", STARTUP_LOGIN },
        { 0x30002, "user|app|_pq_.x|||", STARTUP_LOGIN },
        { 0x20000, "user|app||", STARTUP_MALFORMED },
        { 0x30000, "|", STARTUP_MALFORMED },
        { 0x30000, "user|||", STARTUP_MALFORMED },
        { 0x30000, "user|app|", STARTUP_MALFORMED },
        { 0x30000, "user|app||user|root||", STARTUP_MALFORMED },
        { 0x30000, "user|app|user|root||", STARTUP_MALFORMED },
        { 0x30000, "user|app|USER|root||", STARTUP_MALFORMED },
        { 0x30000, "user|app|Database|shop||", STARTUP_MALFORMED },
        { 0x30000, "user|app|database||database|x||", STARTUP_MALFORMED },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf packet = { 0 };

        add_startup(&packet, rows[i].code, rows[i].parameters);
        check(startup_may_begin(buf_span(&packet)) && startup_parse(buf_span(&packet)).kind == rows[i].kind, "row %zu",
              i);
    }
    assert_int_equal(startup_parse(SPAN("\0\0\x27\x10\0\3")).kind, STARTUP_UNFINISHED);
    assert_int_equal(startup_parse(SPAN("\0\0\x27\x11\0\3")).kind, STARTUP_MALFORMED);
    assert_true(startup_may_begin(SPAN("\0\1\0\0\0\3")));
    assert_false(startup_may_begin(SPAN("GET /")) || startup_may_begin(SPAN("\0\0\0\x20\0\x12")));
}

static void a_login_keeps_to_what_the_secret_names(void **state)
{
    static const char *const rows[][2] = {
        { "", NULL },
        { "application_name|psql|options|-c search_path=a --session_replication_role=replica -c my.role=x|", NULL },
        { "options|endpoint=ours -c role=reader|replication|off|", NULL },
        { "options|endpoint=theirs|", "'endpoint'" },
        { "options|-c role=admin|", "'role'" },
        { "options|-ecROLE=admin|", "ROLE" },
        { "options|-c r\\ole=admin|", "setting" },
        { "options|--session-authorization=admin|", "session-authorization" },
        { "options|--cluster=theirs|", "cluster" },
        { "options|a=b&%72eference=theirs|", "eference" },
        { "options||Options|-crole=admin|", "role" },
        { "Role|admin|", "'Role'" },
        { "replication|database|", "'replication'" },
        { "replication|off|replication|true|", "'replication'" },
    };
    const struct strv facts = { (char *[]){ "user=app", "dbname=shop", "options=-c role=reader endpoint=ours" }, 3 };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf packet = { 0 };
        AUTO_BUF struct buf why = { 0 };

        buf_printf(&text, "user|app|database|shop|%s|", rows[i][0]);
        add_startup(&packet, 0x30000, buf_string(&text));

        struct startup login = startup_parse(buf_span(&packet));
        check(login.kind == STARTUP_LOGIN && startup_fits(&login, &(struct strv){ 0 }, &why), "%s", rows[i][0]);
        check(startup_fits(&login, &facts, &why) == !rows[i][1], "%s", rows[i][0]);
        check(!rows[i][1] || strstr(buf_string(&why), rows[i][1]), "%s: %s", rows[i][0], buf_string(&why));
    }
}

static void make_key(struct span password, struct span salt, uint32_t iterations, struct salting *out, size_t *slices)
{
    int r = salting_begin(out, password, salt, iterations);

    for (*slices = 0; r == 0; ++*slices)
        r = salting_advance(out);
    assert_int_equal(r, 1);
}

static void the_salted_key_is_pbkdf2_in_slices_and_is_kept(void **state)
{
    static const uint32_t counts[] = { 1, 2, 257, 258, 4096 };
    AUTO_BUF struct buf password = { 0 };

    for (size_t i = 0; i < COUNT(counts); i++) {
        uint8_t expected[SALTED_KEY_BYTES];
        size_t slices;

        add_repeated(&password, "pencil", 4);
        assert_true(PKCS5_PBKDF2_HMAC(buf_string(&password), (int)buf_len(&password), (const uint8_t *)"salt", 4,
                                      (int)counts[i], EVP_sha256(), sizeof(expected), expected));
        for (int round = 0; round < 3; round++) {
            AUTO_SALTING struct salting salting = { 0 };

            if (round == 2)
                salted_keys_forget();
            make_key(buf_span(&password), SPAN("salt"), counts[i], &salting, &slices);
            assert_memory_equal(salting.key, expected, sizeof(expected));
            assert_int_equal(slices, round == 1 ? 1 : MAX(1, (counts[i] + 254) / SALTED_KEY_SLICE_ITERATIONS));
        }
    }
}

static void the_server_follows_the_example_of_rfc_7677(void **state)
{
    AUTO_SCRAM struct scram scram = { 0 };
    AUTO_SALTING struct salting salting = { 0 };
    AUTO_BUF struct buf salt = { 0 };
    AUTO_BUF struct buf out = { 0 };
    size_t slices;

    assert_true(base64_decode(&salt, SPAN("W22ZaJ0SNY7soEsUEjb6gQ==")));
    assert_null(scram_read_hello(&scram, SPAN(SCRAM_PLAIN), SPAN("n,,n=user,r=rOprNGfwEbeRWgbNEkqO"), SPAN("")));
    scram_write_challenge(&scram, SPAN("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"), buf_span(&salt), 4096, &out);
    assert_null(scram_read_proof(&scram, SPAN("c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,"
                                              "p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")));
    make_key(SPAN("pencil"), buf_span(&salt), 4096, &salting, &slices);
    buf_clear(&out);
    assert_true(scram_is_proved(&scram, salting.key, &out));
    assert_holds(&out, SPAN("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
    salting.key[0] ^= 1;
    assert_false(scram_is_proved(&scram, salting.key, &out));
}

/* Whether a client and a server that see these certificates get through a login. */
static bool logs_in(const char *clients, bool is_bound, const char *servers)
{
    static const uint8_t key[SALTED_KEY_BYTES] = { 7 };
    AUTO_SCRAM struct scram client = { 0 };
    AUTO_SCRAM struct scram server = { 0 };
    AUTO_BUF struct buf up = { 0 };
    AUTO_BUF struct buf down = { 0 };

    scram_write_hello(&client, SPAN("abc"), span_of(clients), is_bound, &up);
    if (scram_read_hello(&server, span_of(is_bound ? SCRAM_BOUND : SCRAM_PLAIN), buf_span(&up), span_of(servers)))
        return false;
    scram_write_challenge(&server, SPAN("def"), SPAN("salt"), 1, &down);
    assert_null(scram_read_challenge(&client, buf_span(&down)));
    buf_clear(&up);
    buf_clear(&down);
    scram_write_proof(&client, key, &up);
    return !scram_read_proof(&server, buf_span(&up)) && scram_is_proved(&server, key, &down) &&
           scram_is_signed(&client, buf_span(&down));
}

static void a_login_is_bound_to_its_channel(void **state)
{
    assert_true(logs_in("", false, "") && logs_in("", false, "A") && logs_in("A", false, "") &&
                logs_in("A", true, "A"));
    assert_false(logs_in("A", true, "B") || logs_in("A", true, "") || logs_in("A", false, "A"));
}

static void a_challenge_is_checked(void **state)
{
    static const char *const rows[][2] = {
        { "r=abcd,s=c2FsdA==,i=1000000,x=1", NULL },  { "r=abcd,s=c2FsdA==,i=1000001", "iterations" },
        { "r=abcd,s=c2FsdA==,i=0", "iterations" },    { "r=abc,s=c2FsdA==,i=1", "not for this" },
        { "r=xbcd,s=c2FsdA==,i=1", "not for this" },  { "r=abcd,s=,i=1", "malformed" },
        { "m=x,r=abcd,s=c2FsdA==,i=1", "malformed" }, { "r=abc\x01,s=c2FsdA==,i=1", "malformed" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_SCRAM struct scram scram = { 0 };
        AUTO_BUF struct buf out = { 0 };

        scram_write_hello(&scram, SPAN("abc"), SPAN(""), false, &out);

        const char *fault = scram_read_challenge(&scram, span_of(rows[i][0]));
        check(rows[i][1] ? fault && strstr(fault, rows[i][1]) : !fault, "%s", rows[i][0]);
    }
}

/* The value, and its last 20 bytes, in each kind of message. Beside them are bytes that could pass for its start. */
static void add_results(struct buf *out, const char *value)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u16(&body, 4);
    wire_put_blob(&body, span_of(value));
    wire_put_u32(&body, UINT32_MAX);
    wire_put_blob(&body, SPAN(""));
    wire_put_u32(&body, 'A');
    buf_printf(&body, "%-*s", 'A', value + 4);
    postgres_add_message(out, 'D', &body);
    buf_clear(&body);
    buf_printf(&body, "M%s%cDno such \"%s\"%c%c", value + 4, 0, value, 0, 0);
    postgres_add_message(out, 'E', &body);
    buf_clear(&body);
    buf_printf(&body, "abcd%s%c%s%c", value + 4, 0, value, 0);
    postgres_add_message(out, 'A', &body);
    buf_clear(&body);
    postgres_add_message(out, 'n', &body);
    buf_printf(&body, "1\t%s", value);
    postgres_add_message(out, 'd', &body);
}

static void results_lose_the_value_and_keep_their_lengths(void **state)
{
    AUTO_BUF struct buf sent = { 0 };
    AUTO_BUF struct buf expected = { 0 };
    AUTO_BUF struct buf out = { 0 };

    add_results(&sent, RESULTS_VALUE);
    add_results(&expected, RESULTS_PLACEHOLDER);
    for (size_t step = 1; step <= buf_len(&sent); step++) {
        buf_clear(&out);
        check(scrub_in_pieces(buf_span(&sent), step, &out) && span_equal(buf_span(&out), buf_span(&expected)),
              "in pieces of %zu", step);
    }
    assert_false(scrub_in_pieces(SPAN("Z\0\0\0\3"), 9, &out));
    assert_false(scrub_in_pieces(SPAN("D\0\0\0\x0b\0\1\0\0\0\2x"), 99, &out));
}

static void the_parsers_are_sound_on_damaged_input(void **state)
{
    static const char *const texts[] = {
        "jdbc:postgresql://app:p%40w@a:1,[::1]:2/shop?sslmode=require&password=x",
        "host=db password='a\\'b' user=app",
        "Host=db;User ID=app;Password=\"a\"\"b\"",
        "n,,n=,r=a\nc=biws,r=ab,p=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
        "r=ab,s=c2FsdA==,i=4096\nv=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
    };
    unsigned seed = 1;

    for (size_t round = 0; round < 14000; round++) {
        AUTO_BUF struct buf input = { 0 };
        size_t which = round % (COUNT(texts) + 2);

        if (which < COUNT(texts))
            buf_add_string(&input, texts[which]);
        else if (which == COUNT(texts))
            add_startup(&input, 0x30000, "user|app|database|shop|usex|x|options|-c a=b||");
        else
            add_results(&input, RESULTS_VALUE);
        for (int left = rand_r(&seed) % 4; left; left--)
            input.memory[(size_t)rand_r(&seed) % buf_len(&input)] =
                input.memory[(size_t)rand_r(&seed) % buf_len(&input)];

        struct span bytes = buf_span(&input);
        check(string_is_sound(bytes) && startup_is_sound(bytes) && scram_is_sound(bytes) &&
                  results_are_sound(bytes, 1 + (size_t)rand_r(&seed) % 50),
              "round %zu", round);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(startup_packets_are_told_apart),
        cmocka_unit_test(a_login_keeps_to_what_the_secret_names),
        cmocka_unit_test(the_salted_key_is_pbkdf2_in_slices_and_is_kept),
        cmocka_unit_test(the_server_follows_the_example_of_rfc_7677),
        cmocka_unit_test(a_login_is_bound_to_its_channel),
        cmocka_unit_test(a_challenge_is_checked),
        cmocka_unit_test(results_lose_the_value_and_keep_their_lengths),
        cmocka_unit_test(the_parsers_are_sound_on_damaged_input),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
