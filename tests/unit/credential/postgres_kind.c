/* Which secrets are Postgres's, what the guest gets of each, and what is refused at the start. */
#include "credential/postgres/facts.h"
#include "lib/fixture.h"
#include "spec/secret_value.h"

static struct hushbox_spec *with_value(const char *options, const char *value)
{
    assert_true(setenv("DB", value, 1) == 0 && setenv("PGPASSWORD", value, 1) == 0);
    assert_int_equal(setenv("APP_PG_PASS", value, 1), 0);
    return spec_with(options);
}

static uint16_t port_of(const struct hushbox_spec *handle)
{
    return handle->spec.policy.rules[handle->spec.secrets[0].targets[0]].ports[0].first;
}

static void the_name_the_ports_or_the_value_show_the_kind(void **state)
{
    static const struct {
        const char *options, *value;
        bool is_postgres;
        uint16_t port;
    } rows[] = {
        { "secret=PGPASSWORD@db.test", "pw", true, 5432 },
        { "secret=APP_PG_PASS@db.test:15432", "pw", true, 15432 },
        { "secret=DB@db.test:5432,host:6432", "pw", true, 5432 },
        { "secret=DB@db.test", "postgres://a:pw@db.test/x", true, 5432 },
        { "secret=DB@*.db.test", "postgres://a:pw@eu.db.test:7000/x", true, 7000 },
        { "secret=DB@192.0.2.7", "host=db.test hostaddr=192.0.2.7 port=7000 password=pw", true, 7000 },
        { "secret=DB@db.test:5432,api.test", SECRET_VALUE, false, 5432 },
        { "secret=DB@db.test", SECRET_VALUE, false, 443 },
        { "secret=PGPASSWORD@api.test:443", SECRET_VALUE, false, 443 },
        { "secret=PGPASSWORD@https://api.test", SECRET_VALUE, false, 443 },
        { "secret=DB@api.test; secret-in=DB=body", "postgres://a:pw@db.test/x", false, 443 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *handle = with_value(rows[i].options, rows[i].value);

        check(resolve(handle) == 0, "%s: %s", rows[i].options, last_error.message);
        check((handle->spec.secrets[0].kind == SECRET_KIND_postgres) == rows[i].is_postgres, "%s", rows[i].options);
        check(port_of(handle) == rows[i].port, "%s", rows[i].options);
    }
}

static void the_guest_gets_all_but_the_password(void **state)
{
    /* The value, its password, what the guest has with "*" for the placeholder, the user and the database. */
    static const char *const rows[][5] = {
        { BYTE_ORDER_MARK " a=b c\r\n", "a=b c", "*" },
        { "Grüße€", "Grüße€", "*" },
        { "postgres://postgres:postgres@localhost/postgres", "postgres", "postgres://postgres:*@localhost/postgres",
          "postgres", "postgres" },
        { "postgresql+psycopg://a%40b:p%2F+:@?#w@DB.test:5432/my%20db?sslmode=require", "p/+:@?#w",
          "postgresql+psycopg://a%40b:*@DB.test:5432/my%20db?sslmode=require", "a@b", "my db" },
        { "postgres://db.test,[::1]:5432?password=p%26w&dbname=x", "p&w",
          "postgres://db.test,[::1]:5432?password=*&dbname=x", NULL, "x" },
        { "postgres://a:pw@/x?host=db.test&user=b", "pw", "postgres://a:*@/x?host=db.test&user=b", "b", "x" },
        { "postgres://a:pw@db.test?sslrootcert=/ca.pem&password=pw", "pw",
          "postgres://a:*@db.test?sslrootcert=/run/hushbox/ca.crt&password=*", "a" },
        { "jdbc:postgresql://db.test/x?user=a@b&password=p+w&sslmode=verify-full", "p w",
          "jdbc:postgresql://db.test/x?user=a@b&password=*&sslmode=verify-full&sslrootcert=/run/hushbox/ca.crt", "a@b",
          "x" },
        { "host = db.test password='it\\'s; so' user=a", "it's; so", "host = db.test password=* user=a", "a" },
        { "Host=db.test:5432; User ID=a; Password=\"p;\"\"w\" ;Database=x;", "p;\"w",
          "Host=db.test:5432; User ID=a; Password=* ;Database=x;", "a", "x" },
        { "pgsql:host=db.test;password=p w", "p w", "pgsql:host=db.test;password=*" },
    };

    write_file("../ca.pem", "");
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *handle =
            with_value("secret=DB@db.test:5432,host:5432; upstream-ca=../ca.pem; env=COPY={{DB}}", rows[i][0]);
        AUTO_BUF struct buf shown = { 0 };

        check(resolve(handle) == 0, "%s: %s", rows[i][0], last_error.message);

        const struct spec_secret *secret = &handle->spec.secrets[0];
        check(span_is(secret_expose(secret_find_part(secret, POSTGRES_PART_PASSWORD)->value), rows[i][1]), "row %zu",
              i);
        buf_add_string(&shown, strv_get(&handle->spec.variables, "COPY"));
        buf_replace(&shown, span_of(secret->placeholder), SPAN("*"));
        assert_string_equal(buf_string(&shown), rows[i][2]);
        check(span_equal(span_of(strv_get(&secret->facts, POSTGRES_FACT_USER)), span_of(rows[i][3])), "row %zu", i);
        check(span_equal(span_of(strv_get(&secret->facts, POSTGRES_FACT_DATABASE)), span_of(rows[i][4])), "row %zu", i);
    }
}

static void what_cannot_work_is_refused_with_the_cure(void **state)
{
    static const char *const rows[][2] = {
        { "postgres://a:made@other.test/x", "write --secret DB@other.test:5432" },
        { "postgres://a:made@db.test:6432/x", "write --secret DB@db.test:6432" },
        { "postgres://a:made@db.test,localhost/x", "write --secret DB@host:5432" },
        { "postgres://a:made@%2Frun%2Fpostgresql/x", "in place of a socket" },
        { "postgres://a:made@/x", "names no host" },
        { "postgres://a@db.test/x", "has no password" },
        { "host=db.test user=a", "has no password" },
        { "postgres://a:12/made@db.test/x", "percent-encode" },
        { "postgres://a:x@made/x@db.test/x", "percent-encode" },
        { "postgres://db.test/x?password=a&made", "%26" },
        { "postgres://a:made%00@db.test/x", "NUL" },
        { "postgres://a:made@db.test/x?password=other", "two passwords" },
        { "postgres://a:made@db.test/x?sslcert=a.pem", "no client certificate" },
        { "postgres://a:made@db.test/x?sslrootcert=ca.pem", "--upstream-ca" },
        { "postgres://a:made@db.test/x?gssencmode=require", "SCRAM" },
        { "postgres://a:made@db.test/x?require_auth=md5", "SCRAM" },
        { "postgres://a:made@db.test/x?oauth_client_secret=made", "the guest would see it" },
        { "postgres://" SECRET_VALUE ":" SECRET_VALUE "@db.test/x", "in its user too" },
        { "host=db.test password='made", "not closed" },
        { "host=db.test password=a made", "single quotes" },
        { "made\nup", "line break" },
        { "made\xc2\xa0up", "may rewrite" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *handle = with_value("secret=DB@db.test:5432", rows[i][0]);

        assert_refused(resolve(handle), -EINVAL, rows[i][1]);
        check(!strstr(last_error.message, "made"), "%s", last_error.message);
    }
}

static void another_databases_string_is_not_taken(void **state)
{
    static const char *const rows[][2] = {
        { "secret=DB@db.test:3306", "host=db.test user=a password=pw" },
        { "secret=DB@db.test", "Host=db.test;Port=3306;Password=pw" },
        { "secret=DB@db.test", "Server=db.test;User Id=a;Password=pw" },
        { "secret=DB@db.test", "mysql://a:pw@db.test/x" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *handle = with_value(rows[i][0], rows[i][1]);

        assert_refused(resolve(handle), -EINVAL, "cannot be brokered");
    }
}

static void a_password_is_sought_alone_or_in_its_context(void **state)
{
    static const char *const rows[][2] = {
        { "postgres://a:made%2Dup-value-0123456789@db.test/x", "secret=DB@db.test; env=A=" SECRET_VALUE },
        { "postgres://a:pw@db.test/x", "secret=DB@db.test; env=A=postgres://a:pw@db.test/x?b=c" },
        { "postgres://admin:s3cret@db.test/x", "secret=DB@db.test; env=A=admin:s3cret@other" },
        { "postgres://app:s3cret@db.test/x", "secret=DB@db.test; env=A=pgsql://app:s3cret@other" },
        { "postgres://:p@db.test/x", "secret=DB@db.test; env=A=pgsql://:p@db.test/y" },
        { "postgres://db.test/x?password=pw", "secret=DB@db.test; env=A=postgres://db.test/x?password=pw&a=b" },
        { "host=db.test password=pw", "secret=DB@db.test; env=A=host=db.test password=pw user=a" },
        { "host=db.test password='made\\'up\\'0123456789'", "secret=DB@db.test; env=A=made\\'up\\'0123456789" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *handle = with_value(rows[i][1], rows[i][0]);

        assert_refused(resolve(handle), -EINVAL, "contains the password of DB");
    }

    AUTO_HANDLE struct hushbox_spec *handle = with_value("secret=PGPASSWORD@db.test; env=PGUSER=app1", "app1");
    assert_int_equal(resolve(handle), 0);
}

static void a_default_port_gets_round_no_check(void **state)
{
    AUTO_HANDLE struct hushbox_spec *unread = spec_with("secret=DB@db.test; passthrough=db.test:70");
    AUTO_HANDLE struct hushbox_spec *grant =
        with_value("secret=DB@db.test; allow=api.test", "postgres://a:b@db.test:70");
    AUTO_HANDLE struct hushbox_spec *lent = spec_with("secret=DB@db.test");
    AUTO_HANDLE struct hushbox_spec *own = spec_with("secret=MINE@api.test");

    assert_refused(resolve(unread), -EINVAL, "--passthrough");
    assert_int_equal(resolve(grant), 0);
    assert_int_equal(hushbox_spec_set_grant(lent, grant, 0, LAST_ERROR), 0);
    check(resolve(lent) == 0 && port_of(lent) == 70, "%s", last_error.message);
    assert_int_equal(hushbox_spec_set_grant(own, grant, 0, LAST_ERROR), 0);
    assert_int_equal(strv_add(&own->given, SPAN("MINE=postgres://a:b@api.test:22")), 0);
    assert_refused(resolve(own), -EPERM, ":22");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(the_name_the_ports_or_the_value_show_the_kind),
        caller_test(the_guest_gets_all_but_the_password),
        caller_test(what_cannot_work_is_refused_with_the_cure),
        caller_test(a_password_is_sought_alone_or_in_its_context),
        caller_test(another_databases_string_is_not_taken),
        caller_test(a_default_port_gets_round_no_check),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
