#include "workspace/stand_in/stand_in.h"

#include "base/text.h"
#include "masks.h"
#include "unit.h"

#include <time.h>

#define LAX(format) ((format) | FORMAT_MOSTLY_SETTINGS)
#define KEY "ghp_Zq7Xw2Lk9Vb4Nc8Rt1Ym5Hd3Gf6Js0PaQeUi"
#define BOUND "ghp_hushboxAAAAbbbbCCCCddddEEEEffffGGGGh"
#define RANDOM "9fK2mQ7xW4pL8vN3zR6tY1bH"

static struct value_mask *values;

/* In a row, what stands between "«" and "»" becomes a placeholder. */
static const struct {
    enum stand_in_format format;
    const char *text;
} rows[] = {
    { FORMAT_ENV, "PORT=3000\nDEBUG=true\nNODE_ENV=development\nEMPTY=\nA=${B}\nKEY=change-me\nT=<your token>\n"
                  "URL=http://localhost:3000/api\nDB=postgres://postgres:postgres@127.0.0.1/app\nTZ=Europe/Paris\n"
                  "OPENAI_API_KEY=your-openai-key\nTOKEN_TTL=3600\nX= # unset\n# A note: see the docs, RFC 3986.\n" },
    { FORMAT_ENV, "export A=«word» # why\nB = \"«two words»\"\nC='«a\nb»'\nPIN=«1234»\nD=«a#b»\nN=«123456789012»\n" },
    { FORMAT_ENV, "S=sk_live_«" RANDOM "»\nDB=postgres://«me:pw@db.internal/app»\nH=Bearer «abc»\nP=«$ecret»\n" },
    { FORMAT_ENV, "A=«${B:-hunter2}»\nR=redis://:«hunter2»@localhost\nU=http://localhost/?token=«abc»&page=2\n" },
    { FORMAT_ENV,
      "# OLD=«hunter two»\n#export K=\"«x y»\"\n# the password was «hunter2».\n# «" RANDOM "»\n# PORT=80\n" },
    { FORMAT_ENV, "K=«-----BEGIN PRIVATE KEY-----\nMIIE\nAb3x=\n-----END PRIVATE KEY-----»\nPORT=1\n" },
    { FORMAT_ENV, "# -----BEGIN PRIVATE KEY-----\n# «abcd»\n# «ef==»\n# -----END PRIVATE KEY-----\n" },
    { FORMAT_ENV, "A=«\"open\nB=\"word\"»\nC=«one \\\ntwo»\nD=«'never\nclosed»\n" },
    { LAX(FORMAT_ENV), "use flake\nPATH_add ./bin\nexport PATH=$PWD/bin:$PATH\nexport T=$(pass show api)\n"
                       "export A=«one» B=«two»\ncurl -u «me:word» --token «word» https://a.test/x\n"
                       "cat >f <<'END'\n«body\nmore»\nEND\nif true; then export X=«word»; fi\n" },
    { FORMAT_JSON,
      "{\"type\": \"service_account\", \"id\": \"«word»\", \"port\": 80, \"on\": true, // was «" RANDOM "»\n"
      " \"list\": [\"«a\\\"b»\", null], \"in\": {\"password\": \"«x»\"}}" },
    { FORMAT_JSON, "{\"a\": «\"broken\"word\", \"b\": \"more\"}»" },
    { LAX(FORMAT_JSON), "{\"mcpServers\": {\"auth-tool\": {\"command\": \"npx\", \"args\": [\"-y\", \"@a/server\", "
                        "\"--api-key\", \"«word»\", \"-e\", \"A_B=«word»\", \"postgres://me:«pw»@db.test/x\"], "
                        "\"env\": {\"ANY\": \"«word»\", \"LOG_LEVEL\": \"info\", \"T\": \"${input:api-key}\"}, "
                        "\"url\": \"https://a.test/s/«" RANDOM "»/mcp?key=«word»\", "
                        "\"headers\": {\"Authorization\": \"Bearer «word»\", \"Accept\": \"application/json\"}}}}" },
    { LAX(FORMAT_JSON),
      "{\"editor.tabSize\": 2, \"key\": \"ctrl+k\", \"maxTokens\": 4096, \"x.defaultFormatter\": "
      "\"esbenp.prettier-vscode\", \"allow\": [\"Bash(gh auth token:*)\", \"Bash(npm run test:e2e)\"],"
      "\"typescript.preferences.importModuleSpecifierEnding\": \"minimal\", /* a note */}" },
    { LAX(FORMAT_JSON), "mine\n" },
    { LAX(FORMAT_JSON), "{\"minipass\": \"^7.0\", \"env\"\n:\n{\"A\": \"«word»\"}, \"run\": \"mysql -p«word» db\"}" },
    { FORMAT_ENV, "A=http://localhost:3000,http://[::1]:80\nB=localhost,127.0.0.1\nC=file:./dev.db\nDEBUG=app:*\n"
                  "NODE_OPTIONS=--max-old-space-size=4096\nD=http://«localhost,https://a.test/x»\n" },
    { LAX(FORMAT_JSON), "[{\"name\": \"DB_PASSWORD\", \"value\": \"«word»\"}, \"https:\\/\\/me:«pw»@a.test\\/\"]" },
    { FORMAT_YAML, "---\nbase: &base\n  port: 80 # a note\n  user: «me»\n  key: |\n    «one\n    two»\n  list:\n"
                   "  - «word»\n  - '«it''s»'\n  flow: {a: «b», c: [«d»]}\n  long: «one\n    two»\nother: *base\n"
                   "password: «*hunter»\n# token: «word»\n" },
    { LAX(FORMAT_YAML), "npmRegistryServer: https://a.test/npm\nnpmAuthToken: «word»\nrun: |\n  make TOKEN=«word»\n"
                        "environment:\n  - A_B=«word»\n  - PORT=80\nenv:\n  X: «word»\nimage: node\n" },
    { FORMAT_SETTINGS, "[default]\nregion = us-east-1 ; a note\naws_secret_access_key = «a/b ;c»\n; old = «word»\n"
                       "password:\n  «word»\nb: «c»\nlist = [\"«a»\",\n  \"«b»\"]\nm = \"\"\"\n«a\nb»\n\"\"\"\n"
                       "t = { a = \"«b»\" }\nh = <<-END\n  «body»\n  END\nz = «[word»\n" },
    { LAX(FORMAT_SETTINGS), "registry=https://a.test/npm/\n@me:registry=https://me:«pw»@a.test/\nsave-exact=true\n"
                            "//a.test/:_authToken=«word»\n//b.test/:_authToken=${NPM_TOKEN}\n_auth=«d29yZA==»\n"
                            "\"//c.test/:_password\" \"«word»\"\n[servers.x.env]\nANY = \"«word»\"\n" },
    { LAX(FORMAT_YAML), "BUNDLE_GEMS__CONTRIBSYS__COM: \"«ab12cd34:ef56ab78»\"\nBUNDLE_GEM__FURY__IO: \"«word»\"\n"
                        "BUNDLE_BUILD__PG: \"--with-pg\"\nBUNDLE_GEM__TEST: \"rspec\"\n"
                        "channels:\n  - https://a.test/t/«ab-c0ffee12-1234-4abc-9def-0123456789ab»/me\n" },
    { FORMAT_YAML, "a:\n- password: «!word»\n- b: 1\n" },
    { LAX(FORMAT_SETTINGS), "proxy = me:«word»@proxy:80\nSTORE_PSW=«word»\nstorepwd=«word»\nPASSWORD_RELEASE=«word»\n"
                            "tool = npm:prettier@latest\nimage = node:22@sha256:0\npasswordMinLength=8\n" },
    { LAX(FORMAT_ENV), "sshpass -p '«a b»' ssh a@b\nmysql -p'«word»' db\nmariadb -p«@word» db\n" },
    { LAX(FORMAT_ENV), "mysql -p db\nredis-cli -a «word» ping\n" },
    { LAX(FORMAT_ENV),
      "mkdir -p out\ndocker run -u 1000:1000 x\ndocker login -p «word»\nsqlcmd -P «word»\ncurl -su «12:word» x\n" },
    { LAX(FORMAT_ENV),
      "psql -c \"ALTER USER a PASSWORD '«word»'\"\nsql \"IDENTIFIED BY '«word»'\"\n"
      "aws configure set aws_secret_access_key «word»\nrun -H 'Authorization: «ApiKey word»' x\n"
      "run -H 'Cookie: «a=b; c=d»' x\nrun \"Server=a;Password=«two words»;\"\nrun root:«word»@tcp(db:1)/x\n" },
    { LAX(FORMAT_JSON), "[\"curl -d \\\"{\\\\\\\"password\\\\\\\":\\\\\\\"«word»\\\\\\\"}\\\" x\"]" },
    { FORMAT_ENV,
      "A=redis://«word»@localhost\nB=postgres://localhost/?password=«a,b#c»&x=1\n"
      "C=sqlserver://localhost;password=«{a;b}»;x=1\n# me@a.test / «Sunny9day!»\n# Uses OAuth2 and base64.\n" },
    { LAX(FORMAT_XML), "<a><name>Private-Token</name><value>«word»</value><name>Color</name><value>red</value>"
                       "<apikeys><add key=\"feed\" value=\"«word»\"/></apikeys>"
                       "<option name=\"env\"><map><entry key=\"X\" value=\"«word»\"/></map></option>"
                       "<option name=\"name\" value=\"db.password\"/><option name=\"value\" value=\"«word»\"/>"
                       "<b>{&quot;token&quot;: &quot;«word»&quot;}</b><d>--password "
                       "&quot;«word»&quot;</d><c>jdbc:oracle:thin:me/«word»@a:1521:x</c></a>" },
    { FORMAT_URLS, "https://me:«p@ss/word»@a.test\nhttp://«word»@localhost\n«stray»\n" },
    { FORMAT_NETRC, "machine a.test login «me» password \"«a b»\"\n# for work\n# password «word»\ndefault\n«stray»\n" },
    { LAX(FORMAT_XML),
      "<?xml version=\"1.0\"?>\n<a xmlns=\"http://a.test/1\"><id>main</id><password>«a&amp;b»</password>"
      "<!-- <password>«old»</password> --><add key=\"ClearTextPassword\" value=\"«word»\" />"
      "<token><![CDATA[«x<y»]]></token></a>" },
    { FORMAT_PEM, "# A root\n-----BEGIN CERTIFICATE-----\n" RANDOM "\n-----END CERTIFICATE-----\n" },
    { FORMAT_PEM,
      "«prime1: 00:aa»\n-----BEGIN RSA PRIVATE KEY-----\n«Proc-Type: 4\n\nabcd»\n-----END RSA PRIVATE KEY-----\n"
      "-----BEGIN CERTIFICATE-----\nabcd\n-----END CERTIFICATE-----\n«-----BEGIN PRIVATE KEY-----\ncut»\n" },
    { FORMAT_GIT_CONFIG, "[core]\n\tbare\n[remote \"a\"]\n\turl = git@a.test:me/r.git\n\turl = ssh://git@a.test/r\n"
                         "\turl = https://gist.test/5f4dcc3b5aa765d61d8327deb882cf99.git\n[user]\n\tname = Me\n"
                         "\tsigningkey = 3AA5C34371567BD2\n[credential]\n\thelper = store\n" },
};

static void unmark(const char *marked, struct buf *original, struct buf *expected)
{
    struct span rest = span_of(marked), before, hidden;

    while (span_cut(&rest, SPAN("«"), &before) && span_cut(&rest, SPAN("»"), &hidden)) {
        buf_printf(original, "%.*s%.*s", SPAN_ARG(before), SPAN_ARG(hidden));
        buf_printf(expected, "%.*s@@", SPAN_ARG(before));
    }
    buf_add(original, rest);
    buf_add(expected, rest);
}

/* Gives what a guest reads, with "@@" for each placeholder that is not bound, and checks the way back. */
static int show(enum stand_in_format format, struct span original, struct buf *out)
{
    AUTO_STAND_IN struct stand_in made = { 0 };
    AUTO_BUF struct buf restored = { 0 };
    int r = stand_in_make(format, original, values, SPAN("seed"), &made);
    struct span rest = r ? buf_span(&made.content) : original, before;

    assert_true(r >= 0);
    if (r) {
        check(!made.is_lossy, "%.*s", SPAN_ARG(original));
        assert_int_equal(stand_in_restore(rest, &made.swaps, original, &restored), 0);
        assert_holds(&restored, original);
    }
    while (span_cut(&rest, SPAN("hushbox"), &before)) {
        bool is_bound = span_starts(rest, "AAAA");

        buf_printf(out, "%.*s%s", SPAN_ARG(before), is_bound ? "hushbox" : "@@");
        rest = span_skip(rest, is_bound ? 0 : 25);
    }
    buf_add(out, rest);
    return r;
}

static void test_credentials_go_and_the_rest_stays(void **state)
{
    size_t wrong = 0;

    for (size_t i = 0; i < 3 * COUNT(rows); i++) {
        AUTO_BUF struct buf original = { 0 };
        AUTO_BUF struct buf expected = { 0 };
        AUTO_BUF struct buf seen = { 0 };

        buf_add_string(&original, i % 3 == 2 ? BYTE_ORDER_MARK : "");
        buf_add(&expected, buf_span(&original));
        unmark(rows[i / 3].text, &original, &expected);
        if (i % 3 == 1) {
            buf_replace(&original, SPAN("\n"), SPAN("\r\n"));
            buf_replace(&expected, SPAN("\n"), SPAN("\r\n"));
        }

        int r = show(rows[i / 3].format, buf_span(&original), &seen);
        if (!span_equal(buf_span(&seen), buf_span(&expected)) || r != !!strstr(rows[i / 3].text, "«")) {
            print_error("row %zu, variant %zu gave\n%s\n", i / 3, i % 3, buf_string(&seen));
            wrong++;
            i += 2 - i % 3;
        }
    }
    assert_int_equal(wrong, 0);
}

static void test_files_stay_valid_and_usable(void **state)
{
    static const struct {
        enum stand_in_format format;
        const char *original, *expected;
    } cases[] = {
        { FORMAT_ENV, "A=" KEY "\nB=tiny\n# " KEY "\nC=https://me:" KEY "@a.test/\nD=" KEY ",word\n",
          "A=" BOUND "\nB=hushboxAAAAtinyTINYtiny\n# " BOUND "\nC=https://me:" BOUND "@a.test/\nD=" BOUND ",@@\n" },
        { FORMAT_ENV, "A=" BOUND "\nB=word\n", "A=" BOUND "\nB=@@\n" },
        { FORMAT_ENV, "correct horse\nAb3x==\nPORT=1\n", "# @@\n# @@\nPORT=1\n" },
        { FORMAT_JSON, "{\"pin\": 1234}", "{\"pin\": \"@@\"}" },
        { FORMAT_SETTINGS, "pin = 1234\ncorrect horse\n", "pin = \"@@\"\n# @@\n" },
        { LAX(FORMAT_SETTINGS), "_auth=bWU6Z2hwX1pxN1h3MkxrOVZiNE5jOFJ0MVltNUhkM0dmNkpzMFBhUWVVaQ==",
          "_auth=bWU6Z2hwX2h1c2hib3hBQUFBYmJiYkNDQ0NkZGRkRUVFRWZmZmZHR0dHaA==" },
        { LAX(FORMAT_JSON), "{\"password\": \"x9$Kq2!v\", \"a\": \"x9$Kq2!v\"}",
          "{\"password\": \"@@\", \"a\": \"@@\"}" },
        { FORMAT_GIT_CONFIG,
          "[remote \"a\"]\n\turl = https://me:word@a.test/r\n\tpushurl = \"https://word@a.test/r?t=x\" ; note\n"
          "\turl = https://me:" KEY "@a.test/r\n[http]\n\textraheader = AUTHORIZATION: basic d29yZA==\n"
          "[url \"https://word@a.test/\"] insteadOf = a:\n[credential]\n\thelper = \"!f() { echo password=word; }; "
          "f\"\n"
          "[sendemail]\n\tsmtppass = word\n# url = https://me:word@a.test\n\"stray\n",
          "[remote \"a\"]\n\turl = https://a.test/r # @@\n\tpushurl = \"https://a.test/r\" # @@ ; note\n"
          "\turl = https://me:" BOUND "@a.test/r\n[http]\n\t# @@\n"
          "[url \"https://a.test/\"] # @@\n insteadOf = a:\n[credential]\n\t# @@\n"
          "[sendemail]\n\t# @@\n# url = https://me:@@@a.test\n# @@\n" },
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_BUF struct buf seen = { 0 };

        assert_int_equal(show(cases[i].format, span_of(cases[i].original), &seen), 1);
        assert_holds(&seen, span_of(cases[i].expected));
    }
}

static void test_utf16_is_kept(void **state)
{
    static const char text[] = BYTE_ORDER_MARK "# \xf0\x9f\x94\x91\r\nA=w\xc3\xb6rd\r\nPORT=1\r\nK=" KEY "\r\n";
    AUTO_STAND_IN struct stand_in narrow = { 0 };

    assert_int_equal(stand_in_make(FORMAT_ENV, span_of(text), values, SPAN("seed"), &narrow), 1);
    for (int is_big = 0; is_big < 2; is_big++) {
        AUTO_STAND_IN struct stand_in wide = { 0 };
        AUTO_BUF struct buf original = { 0 };
        AUTO_BUF struct buf decoded = { 0 };

        text_encode_utf16(&original, span_of(text), is_big);
        assert_int_equal(stand_in_make(FORMAT_ENV, buf_span(&original), values, SPAN("seed"), &wide), 1);
        assert_true(!wide.is_lossy && text_decode_utf16(&decoded, buf_span(&wide.content), is_big));
        assert_holds(&decoded, buf_span(&narrow.content));
    }
}

static void test_a_placeholder_follows_its_entry_and_not_its_value(void **state)
{
    static const char original[] = "A=one\nB=two\n";
    struct stand_in made[3] = { 0 };
    AUTO_BUF struct buf edited = { 0 };
    AUTO_BUF struct buf restored = { 0 };

    stand_in_make(FORMAT_ENV, span_of(original), NULL, SPAN("seed"), &made[0]);
    stand_in_make(FORMAT_ENV, SPAN("NEW=x\nA=another\nB=one\n"), NULL, SPAN("seed"), &made[1]);
    stand_in_make(FORMAT_ENV, span_of(original), NULL, SPAN("other"), &made[2]);
    assert_true(span_ends(buf_span(&made[1].content), buf_string(&made[0].content)));
    assert_string_not_equal(buf_string(&made[0].content), buf_string(&made[2].content));
    buf_printf(&edited, "PORT=1\nB=%s\nC=%s\n", made[0].swaps.items[1].placeholder, made[2].swaps.items[0].placeholder);
    assert_int_equal(stand_in_restore(buf_span(&edited), &made[0].swaps, span_of(original), &restored), 0);
    assert_true(span_starts(buf_span(&restored), "PORT=1\nB=two\nC=hushbox"));
    assert_int_equal(stand_in_restore(buf_span(&edited), &made[0].swaps, SPAN("A="), &restored), -EINVAL);
    for (size_t i = 0; i < COUNT(made); i++)
        stand_in_free(&made[i]);
}

static void assert_is_empty(enum stand_in_format format, struct span original)
{
    AUTO_STAND_IN struct stand_in made = { 0 };

    assert_int_equal(stand_in_make(format, original, values, SPAN(""), &made), 1);
    assert_true(made.is_lossy && !buf_len(&made.content) && !made.swaps.count);
}

static void test_what_cannot_be_scanned_is_empty(void **state)
{
    AUTO_BUF struct buf text = { 0 };

    assert_is_empty(FORMAT_UNKNOWN, SPAN("PORT=1\n"));
    assert_is_empty(FORMAT_ENV, SPAN("A\0=\0b\0"));
    assert_is_empty(FORMAT_ENV, SPAN(UTF16_MARK_LITTLE "A\0\x00\xd8"));
    add_repeated(&text, "[", 100);
    assert_is_empty(FORMAT_JSON, buf_span(&text));
    add_repeated(&text, "\nA=b", 30000);
    assert_is_empty(FORMAT_ENV, buf_span(&text));
    buf_clear(&text);
    add_repeated(&text, "\n", STAND_IN_MAX_BYTES + 1);
    assert_is_empty(FORMAT_ENV, buf_span(&text));
}

static size_t pick(uint64_t *seed, size_t count)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (size_t)(*seed >> 33) % count;
}

/* Every row, damaged at random, with a key in place of each of its credentials. */
static void test_no_planted_key_survives_damage(void **state)
{
    static const char *const damage[] = { "\"", "'", "\n", "\r", " ", "#", "//",   "/*", "[",     "]", "{", "}",
                                          ":",  "=", ",",  "\\", "<", ">", "<!--", "- ", "<<E\n", "@", ";", "\xff" };
    static const char *const keys[] = { "sk-ant-" RANDOM, KEY, RANDOM };
    uint64_t seed = 1;

    for (size_t round = 0; round < 5000; round++) {
        size_t row = round % COUNT(rows);
        const char *key = keys[pick(&seed, COUNT(keys) - !!(rows[row].format & FORMAT_MOSTLY_SETTINGS))];
        struct span rest = span_of(rows[row].text);
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf seen = { 0 };

        if (!strstr(rows[row].text, "«"))
            continue;
        while (rest.len) {
            if (span_eat(&rest, "«") && span_cut(&rest, SPAN("»"), NULL)) {
                buf_add_string(&text, key);
                continue;
            }
            if (pick(&seed, 100) == 0)
                buf_add_string(&text, damage[pick(&seed, COUNT(damage))]);
            if (pick(&seed, 200))
                buf_add_char(&text, rest.data[0]);
            rest = span_skip(rest, 1);
        }
        show(rows[row].format, buf_span(&text), &seen);
        check(!strstr(buf_string(&seen), key + strlen(key) - 12), "round %zu:\n%s\ngave\n%s\n", round,
              buf_string(&text), buf_string(&seen));
    }
}

/* A scan that starts over at each piece would take a hundred times as long for ten times the text. */
static void test_time_grows_with_the_size_alone(void **state)
{
    static const char *const pieces[] = {
        "a=",   "\"",  "'a' ",    "a://", "a://b/",  "token ", "<",
        "[a] ", "# ",  "${",      "a:",   "- ",      "A=1 ",   "-----BEGIN PRIVATE KEY----- ",
        "\\",   "{} ", "export ", "a.",   "a=\"b\" "
    };

    for (size_t i = 0; i < COUNT(pieces) * FORMAT_PEM * 2; i++) {
        enum stand_in_format format = (enum stand_in_format)(1 + i / 2 % FORMAT_PEM + i % 2 * FORMAT_MOSTLY_SETTINGS);
        const char *piece = pieces[i / 2 / FORMAT_PEM];
        clock_t spent[2];

        for (size_t size = 0; size < 2; size++) {
            AUTO_STAND_IN struct stand_in made = { 0 };
            AUTO_BUF struct buf text = { 0 };

            add_repeated(&text, piece, (size ? 20000 : 2000) / strlen(piece));
            spent[size] = clock();
            assert_true(stand_in_make(format, buf_span(&text), NULL, SPAN(""), &made) >= 0);
            spent[size] = clock() - spent[size];
        }
        check(spent[1] < 30 * spent[0] + CLOCKS_PER_SEC / 20, "'%s' in format %#x", piece, format);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_credentials_go_and_the_rest_stays),
        cmocka_unit_test(test_files_stay_valid_and_usable),
        cmocka_unit_test(test_utf16_is_kept),
        cmocka_unit_test(test_a_placeholder_follows_its_entry_and_not_its_value),
        cmocka_unit_test(test_what_cannot_be_scanned_is_empty),
        cmocka_unit_test(test_no_planted_key_survives_damage),
        cmocka_unit_test(test_time_grows_with_the_size_alone),
    };

    values = mask_of((const char *[]){ KEY, BOUND, "tiny", "hushboxAAAAtinyTINYtiny" }, 2);

    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    value_mask_free(values);
    return failed;
}
