#include "base/encoding.h"
#include "credential/encoded_search.h"
#include "credential/guess.h"
#include "unit.h"
#include "workspace/env/env_file.h"
#include "workspace/env/env_mask.h"

#define RANDOM "x7Kq2mZp9Lw4Rt6Vb1Nc"
#define HEX "9f2c4e7a1b3d58c06e4a2f7b9d1c3e5a"
#define UUID "3f2a9c1e-7b4d-4e8a-9c2f-5d1b8e6a4c70"
#define JWT "eyJhbGciOiJIUzI1NiJ9.eyJtYWRlIjoidXAifQ." RANDOM
#define PEM(label) "-----BEGIN " label "-----\nMC4CAQAw" RANDOM RANDOM "\n-----END " label "-----\n"

static void references_are_expanded_as_dotenv_loaders_do(void **state)
{
    static const char *const rows[][2] = {
        { "X=${A}/$A.$A_B", "1/1.$A_B" },
        { "X=\"${A}\\n\\${A}\\\\${A}\"", "1\n${A}\\1" },
        { "X='${A}'", "${A}" },
        { "X=`${A}`", "${A}" },
        { "X=\\$A \\n", "$A \\n" },
        { "X=${NO}$NO${LATER}\nLATER=1", "${NO}$NO${LATER}" },
        { "X=${NO:-d} ${EMPTY:-d} ${EMPTY-d} ${A:-d}", "d d  1" },
        { "X=${A:+y}${EMPTY:+n}${EMPTY+y}${NO+n}${A:?why}${NO:?why}", "yy1${NO:?why}" },
        { "X=${NO:-${NO:-<${A}>}}!", "<1>!" },
        { "X=pa$$w0rd$ $5 ${ ${} ${A ${A:} $(id) ${A:-", "pa$$w0rd$ $5 ${ ${} ${A ${A:} $(id) ${A:-" },
        { "B='${A}'\nX=${B}", "${A}" },
        { "X=a\nX=${X}:b", "a:b" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_STRV struct strv entries = { 0 };
        struct env_expansion spent = { 0 };

        assert_int_equal(env_file_set_all(SPAN("A=1\nEMPTY="), &entries, &spent, NULL), 0);
        assert_int_equal(env_file_set_all(span_of(rows[i][0]), &entries, &spent, NULL), 0);
        assert_string_equal(strv_get(&entries, "X"), rows[i][1]);
    }
}

static void references_cannot_blow_a_file_up(void **state)
{
    static const char *const rows[] = { "A=$A$A\n", "A=${B:-${B:-${B:-${B:-${B:-${B:-${B:-${B:-${B:-${B:-x\n" };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t count = 10; count <= 10000; count *= 1000) {
            AUTO_STRV struct strv entries = { 0 };
            AUTO_BUF struct buf text = { 0 };

            buf_add_string(&text, "A=1\n");
            add_repeated(&text, rows[i], count);
            assert_int_equal(env_file_set_all(buf_span(&text), &entries, &(struct env_expansion){ 0 }, NULL),
                             count == 10 ? 0 : -EINVAL);
        }
    }
}

static void settings_are_no_credentials(void **state)
{
    static const char *const rows[] = {
        "TOKEN_TTL=3600",
        "MAX_TOKENS=128000",
        "AUTH_ENABLED=true",
        "AUTH_PROVIDER=google-oauth2",
        "AUTH0_DOMAIN=dev-x7kq2mzp.eu.auth0.com",
        "AUTH_DOMAIN=dev-x7kq2mzp.eu.auth0.com",
        "KEY_PATH=./x",
        "SSH_KEY=~/.ssh/id_ed25519",
        "PRIVATE_KEY=certs/server.pem",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/acme-3f2a9c1e7b4d.json",
        "GOOGLE_APPLICATION_CREDENTIALS=service-account.json",
        "PWD=/home/me/project",
        "NEXTAUTH_URL=https://app.example.com/api/auth",
        "TOKEN_URL=https://login.example.com/" UUID "/oauth2/v2.0/token",
        "WEBHOOK_URL=https://app.example.com/api/webhooks/stripe",
        "PASSWORD_MIN_LENGTH=12",
        "PASSWORD_HASHER=argon2id",
        "JWT_ALGORITHM=HS256",
        "ACCESS_TOKEN_EXPIRES_IN=1h30m15s",
        "SECRET_NAME=prod/app/db-3f2a9c1e7b4d",
        "KMS_KEY_ID=" UUID,
        "SORT_KEY=created_at_timestamp",
        "CACHE_KEY_PREFIX=myapp:v2:",
        "API_KEY_HEADER=X-Api-Key",
        "TOKENIZER=bert-base-uncased",
        "MODEL=sk-learn-random-forest-v2",
        "AUTHOR=Ada Lovelace",
        "GIT_SHA=" HEX,
        "SECRET_KEY=dev",
        "DB_PASSWORD=postgres",
        "JWT_SECRET=change-me",
        "API_KEY=",
        "API_KEY=${FROM_THE_SHELL}",
        "API_KEY=op://vault/item/field",
        "AUTHORIZATION=Bearer {{KEY}}",
        "DATABASE_URL=postgres://app:" RANDOM "@localhost:5432/app",
        "DATABASE_URL=postgres://app:" RANDOM "@127.0.0.1/app?password=" RANDOM,
        "REDIS_URL=redis://:" RANDOM "@[::1]:6379",
        "DATABASE_URL=postgres://postgres:postgres@db:5432/app",
        "REPOSITORY=ssh://git@example.com:2222/acme/app@v1",
        "SENTRY_DSN=https://" HEX "@o1.ingest.example.com/2",
        "STRIPE_PUBLISHABLE_KEY=pk_live_" RANDOM,
        "STRIPE_KEY=pk_test_" RANDOM,
        "NEXT_PUBLIC_SUPABASE_ANON_KEY=" JWT,
        "NEXT_PUBLIC_FIREBASE_API_KEY=AIza" RANDOM,
        "RECAPTCHA_SITE_KEY=" RANDOM,
        "JWT_KEY=" PEM("PUBLIC KEY"),
        "DEPLOY_KEY=ssh-ed25519 AAAA" RANDOM,
        "JAVA_OPTS=-Xmx512m -Dauth.mode=oauth2 -Dkey=value",
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct span value = span_of(rows[i]), name = span_next(&value, '='), part;

        check(!guess_credential(name, value, GUESS_LIKELY, &part), "%s", rows[i]);
    }
}

static void the_part_that_is_a_credential_is_found(void **state)
{
    static const struct {
        const char *entry, *part; /* NULL for all of the value */
        bool is_sure;
    } rows[] = {
        { "DB_PASSWORD=hunter2" },
        { "PGPASSWORD=correct horse battery" },
        { "POSTGRES_PASSWORD=mysecretpassword" },
        { "smtp_pass=p@ss!word" },
        { "SESSION_KEY=" HEX },
        { "VAULT_SECRET_ID=" UUID },
        { "apiKey=" UUID, NULL, true },
        { "SECRET_KEY_BASE=" HEX, NULL, true },
        { "SECRET_KEY=django-insecure-a$b.c/" RANDOM, NULL, true },
        { "AWS_SECRET_ACCESS_KEY=/" RANDOM "/" RANDOM, NULL, true },
        { "AWS_ACCESS_KEY_ID=AKIAMADEUPMADEUPMADE", NULL, true },
        { "STRIPE=sk_live_" RANDOM, NULL, true },
        { "NEXT_PUBLIC_OPENAI=sk-proj-" RANDOM, NULL, true },
        { "SUPABASE_SERVICE=" JWT, NULL, true },
        { "SIGNER=" PEM("EC PRIVATE KEY"), NULL, true },
        { "BLOB=dXNlcjpnaHBfeDdLcTJtWnA5THc0UnQ2VmIxTmM=", NULL, true },
        { "TOKEN=" RANDOM "{{KEY}}", RANDOM, true },
        { "HEADER=Authorization: Bearer " HEX, HEX, true },
        { "DATABASE_URL=postgres://app:hunter22@db.example.com/app", "hunter22" },
        { "DATABASE_URL=postgres://app:a/b#c@" RANDOM "@db.example.com/app", "a/b#c@" RANDOM, true },
        { "DATABASE_PUBLIC_URL=mongodb://app:" RANDOM "@a.test:1,b.test:2/app", RANDOM, true },
        { "URL=redis://:" RANDOM "@localhost.example.com", RANDOM, true },
        { "URLS=http://localhost,https://me:" RANDOM "@a.test", RANDOM, true },
        { "REPOSITORY=https://" HEX "@example.com/a.git", HEX, true },
        { "SLACK=https://hooks.example.com/services/T1/B2/" RANDOM, "services/T1/B2/" RANDOM, true },
        { "ALERTS=https://example.com/api/webhooks/1/" RANDOM, "api/webhooks/1/" RANDOM, true },
        { "FEED=https://example.com/a?b=1&api_key=" HEX "&c=2", HEX, true },
        { "DB=Server=db;User Id=app;Password=hunter22;", "hunter22" },
        { "DB=jdbc:sqlserver://db:1433;password=" RANDOM, RANDOM, true },
        { "CONFIG={\"client_secret\": \"" HEX "\"}", HEX, true },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct span value = span_of(rows[i].entry), name = span_next(&value, '='), part;

        check(guess_credential(name, value, GUESS_LIKELY, &part), "%s", rows[i].entry);
        check(span_equal(part, rows[i].part ? span_of(rows[i].part) : value), "%s: %.*s", rows[i].entry,
              SPAN_ARG(part));
        check(guess_credential(name, value, GUESS_SURE, &part) == rows[i].is_sure, "%s", rows[i].entry);
    }
}

static unsigned next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(*seed >> 33);
}

static void add_random(struct buf *out, size_t len, bool is_binary, uint64_t *seed)
{
    while (len--)
        buf_add_char(out, (char)(is_binary ? next_random(seed) : ' ' + next_random(seed) % 95));
}

static void encode(struct buf *text, unsigned way)
{
    struct buf out = { 0 };

    if (way < 2)
        base64_encode(&out, buf_span(text));
    else if (way == 2)
        percent_encode(&out, buf_span(text));
    else if (way == 3)
        json_escape(&out, buf_span(text));
    for (size_t i = 0; i < buf_len(text) && way > 3; i++)
        buf_printf(&out, way == 4 ? "%02x" : "%02X:", (uint8_t)buf_string(text)[i]);
    for (size_t i = 0; i < buf_len(&out) && way == 1; i++)
        if (out.memory[i] != '=')
            out.memory[i] = base64_digit((unsigned)base64_value(out.memory[i]), true);
    buf_free(text);
    *text = out;
}

static void a_value_is_found_at_any_offset_in_one_or_two_encodings(void **state)
{
    for (uint64_t round = 0, seed = 1; round < 500; round++) {
        AUTO_BUF struct buf value = { 0 };
        AUTO_BUF struct buf other = { 0 };
        AUTO_BUF struct buf text = { 0 };
        size_t index;

        add_random(&value, 12 + next_random(&seed) % 200, round % 5 == 0, &seed);
        add_random(&other, 12, false, &seed);
        add_random(&text, next_random(&seed) % (round % 4 ? 8 : 9000), false, &seed);
        buf_add(&text, buf_span(&value));
        add_random(&text, next_random(&seed) % 8, false, &seed);
        for (uint64_t depth = 0; depth <= round % 2; depth++)
            encode(&text, next_random(&seed) % 6);

        const struct span values[] = { buf_span(&other), SPAN(""), buf_span(&value) };
        check(encoded_search_value(buf_span(&text), values, 3, &index) && index == 2, "round %d", (int)round);
        check(!encoded_search_value(buf_span(&text), values, 2, &index), "round %d", (int)round);
    }
}

static void other_writers_escapes_are_read(void **state)
{
    static const char *const rows[] = { "caf\\u00e9 \\ud83d\\ude00 a\\/b", "caf%c3%a9+%f0%9f%98%80+a%2fb",
                                        "Y2Fmw6kg8J+Y\r\ngCBhL2I" };
    const struct span value = SPAN("caf\xc3\xa9 \xf0\x9f\x98\x80 a/b");

    for (size_t i = 0; i < COUNT(rows); i++)
        check(encoded_search_value(span_of(rows[i]), &value, 1, &(size_t){ 0 }), "%s", rows[i]);
}

static void no_arrangement_of_entries_shows_a_credential(void **state)
{
    static const char *const lines[] = {
        "COPY=<" RANDOM ">",   "B=${DB_PASSWORD}",      "C=\"$B ${COPY:-x}\"",      "# it was " RANDOM,
        "D=1 # " RANDOM,       "DB_PASSWORD=dev",       "E=${D:-" RANDOM "}",       "F=eDdLcTJtWnA5THc0UnQ2VmIxTmM=",
        "G='one\n" RANDOM "'", "URL=x://u:${B}@a.test", "L=x://u:" RANDOM "@[::1]", "H=${NO:+" RANDOM "}",
    };
    static const struct spec spec;
    static const struct strv nothing;

    for (uint64_t round = 0, seed = 1; round < 300; round++) {
        AUTO(env_mask_free) struct env_mask mask = { &spec, NULL, &nothing, &nothing, &nothing };
        AUTO_STRV struct strv texts = { 0 };
        AUTO_BUF struct buf seen = { 0 };

        for (unsigned i = 0, at = next_random(&seed) % 6; i < 6; i++)
            strv_printf(&texts, "%s\n%s\n", i == at ? "DB_PASSWORD=" RANDOM : "",
                        lines[next_random(&seed) % COUNT(lines)]);
        assert_int_equal(env_mask_make(&mask, &texts, NULL), 0);
        strv_join(&mask.variables, "\n", &seen);
        strv_join(&mask.texts, "\n", &seen);
        check(!encoded_search_value(buf_span(&seen), &SPAN(RANDOM), 1, &(size_t){ 0 }), "%s", buf_string(&seen));
        strv_join(&texts, "\n", &seen);
        assert_true(encoded_search_value(buf_span(&seen), &SPAN(RANDOM), 1, &(size_t){ 0 }));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(references_are_expanded_as_dotenv_loaders_do),
        cmocka_unit_test(references_cannot_blow_a_file_up),
        cmocka_unit_test(settings_are_no_credentials),
        cmocka_unit_test(the_part_that_is_a_credential_is_found),
        cmocka_unit_test(a_value_is_found_at_any_offset_in_one_or_two_encodings),
        cmocka_unit_test(other_writers_escapes_are_read),
        cmocka_unit_test(no_arrangement_of_entries_shows_a_credential),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
