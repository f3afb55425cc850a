#include "gateway/tls/guest_trust.h"

#include "base/wire.h"
#include "proto/gateway_messages.h"

#include <openssl/asn1.h>
#include <openssl/sha.h>
#include <stdio.h>

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* What the format hashes before the store: the password "changeit" in UTF-16, and a fixed phrase. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

/* NSS's database: "Database File Format" of SQLite's documentation, PKCS #11, and NSS's pkcs11n.h. */
#define PAGE_BYTES (16 * KIB)
#define FILE_HEADER_BYTES 100
#define PAGE_LEAF 13
#define PAGE_INTERIOR 5
#define LEAF_HEADER_BYTES 8
#define INTERIOR_HEADER_BYTES 12
/* A larger row would need overflow pages. */
#define ROW_MAX_BYTES (PAGE_BYTES - 35)
/* As many as one interior page can list, at 11 bytes each. */
#define MAX_LEAVES 1400

#define CKA_CLASS 0x0
#define CKA_TOKEN 0x1
#define CKA_PRIVATE 0x2
#define CKA_LABEL 0x3
#define CKA_VALUE 0x11
#define CKA_CERTIFICATE_TYPE 0x80
#define CKA_ISSUER 0x81
#define CKA_SERIAL_NUMBER 0x82
#define CKA_SUBJECT 0x101
#define CKA_ID 0x102
#define CKA_TRUST_SERVER_AUTH 0xce536358
#define CKA_TRUST_CLIENT_AUTH 0xce536359
#define CKA_TRUST_CODE_SIGNING 0xce53635a
#define CKA_TRUST_EMAIL_PROTECTION 0xce53635b
#define CKA_TRUST_STEP_UP_APPROVED 0xce536360
#define CKA_CERT_SHA1_HASH 0xce5363b4

/* Values, as NSS stores them. */
#define YES SPAN("\1")
#define NO SPAN("\0")
#define CKO_CERTIFICATE SPAN("\0\0\0\1")
#define CKC_X_509 SPAN("\0\0\0\0")
#define CKO_NSS_TRUST SPAN("\xce\x53\x43\x53")
#define CKT_NSS_TRUSTED_DELEGATOR SPAN("\xce\x53\x43\x52")
#define CKT_NSS_MUST_VERIFY_TRUST SPAN("\xce\x53\x43\x53")

static void put_java_text(struct buf *out, const char *text)
{
    wire_put_u16(out, (uint16_t)strlen(text));
    buf_add_string(out, text);
}

/* The certificates as a Java key store, with the password that Java's own has. */
static void java_store_write(struct span pem, struct buf *out)
{
    AUTO_BUF struct buf store = { 0 };
    AUTO_BUF struct buf der = { 0 };
    unsigned char digest[SHA_DIGEST_LENGTH];
    uint32_t count = 0;
    char alias[32];

    for (struct span rest = pem; roots_next(&rest, NULL).len;)
        count++;
    buf_reserve(&store, pem.len);
    buf_add(&store, SPAN(JKS_DIGEST_PREFIX));
    wire_put_u32(&store, JKS_MAGIC);
    wire_put_u32(&store, JKS_VERSION);
    wire_put_u32(&store, count);
    while (roots_next(&pem, &der).len) {
        snprintf(alias, sizeof(alias), "root-%u", count--);
        wire_put_u32(&store, JKS_TRUSTED_CERTIFICATE);
        put_java_text(&store, alias);
        wire_put_u64(&store, 0); /* when it was added */
        put_java_text(&store, "X.509");
        wire_put_blob(&store, buf_span(&der));
    }
    SHA1((const unsigned char *)buf_string(&store), buf_len(&store), digest);
    buf_add(&store, span_make(digest, sizeof(digest)));
    buf_add(out, span_skip(buf_span(&store), SPAN(JKS_DIGEST_PREFIX).len));
    out->failed |= store.failed || der.failed;
}

/* Each attribute that NSS may ask of a certificate or its trust has a column, or the whole query would fail. */
static const struct {
    uint32_t first, last;
} columns[] = {
    { 0x0, 0x4 },
    { 0x10, 0x12 },
    { 0x80, 0x8c },
    { 0x90, 0x90 },
    { 0x100, 0x102 },
    { 0x110, 0x111 },
    { 0x170, 0x172 },
    { 0x62c, 0x635 },
    { 0xce534351, 0xce534374 },
    { 0xce536351, 0xce536360 },
    { 0xce5363b4, 0xce5363b5 },
};

struct nss_attribute {
    uint32_t type;
    struct span value;
};

struct nss_page {
    struct buf cells;
    struct buf lengths; /* of each cell, in 16 bits */
};

struct nss_table {
    struct buf pages; /* the full leaves, which are the file's pages from 2 on */
    struct nss_page leaf, root;
    uint32_t row_count, leaf_count;
    bool failed;
};

static void page_free(struct nss_page *page)
{
    buf_free(&page->cells);
    buf_free(&page->lengths);
}

static void table_free(struct nss_table *table)
{
    buf_free(&table->pages);
    page_free(&table->leaf);
    page_free(&table->root);
}

static void put_varint(struct buf *out, size_t value)
{
    unsigned shift = 0;

    while (value >> shift >> 7)
        shift += 7;
    for (; shift; shift -= 7)
        wire_put_u8(out, (uint8_t)(value >> shift | 0x80));
    wire_put_u8(out, value & 0x7f);
}

static void put_zeros(struct buf *out, size_t count)
{
    char *room = buf_reserve(out, count);

    if (room) {
        memset(room, 0, count);
        buf_commit(out, count);
    }
}

static void page_add(struct nss_page *page, const struct buf *cell)
{
    buf_add(&page->cells, buf_span(cell));
    wire_put_u16(&page->lengths, (uint16_t)buf_len(cell));
    page->cells.failed |= cell->failed;
}

/* Writes and empties `page`, whose first `taken` bytes are already in `out`. An interior page has a `last_child`. */
static void page_write(struct nss_page *page, size_t taken, uint32_t last_child, struct buf *out)
{
    size_t offset = PAGE_BYTES - buf_len(&page->cells);
    size_t head_len = taken + (last_child ? INTERIOR_HEADER_BYTES : LEAF_HEADER_BYTES) + buf_len(&page->lengths);
    size_t free_len = offset - head_len;

    wire_put_u8(out, last_child ? PAGE_INTERIOR : PAGE_LEAF);
    wire_put_u16(out, 0); /* no free blocks */
    wire_put_u16(out, (uint16_t)(buf_len(&page->lengths) / 2));
    wire_put_u16(out, (uint16_t)offset);
    wire_put_u8(out, 0); /* no fragments */
    if (last_child)
        wire_put_u32(out, last_child);
    for (struct reader lengths = reader_of(buf_span(&page->lengths)); lengths.rest.len >= 2;) {
        wire_put_u16(out, (uint16_t)offset);
        offset += wire_get_u16(&lengths);
    }
    put_zeros(out, free_len);
    buf_add(out, buf_span(&page->cells));
    out->failed |= page->cells.failed || page->lengths.failed;
    buf_clear(&page->cells);
    buf_clear(&page->lengths);
}

/* False if the row is too large. */
static bool make_cell(uint32_t id, const struct buf *types, const struct buf *values, struct buf *cell)
{
    /* The header's length counts its own one or two bytes. */
    size_t header_len = buf_len(types) + (buf_len(types) < 0x7f ? 1 : 2);

    put_varint(cell, header_len + buf_len(values));
    put_varint(cell, id);
    put_varint(cell, header_len);
    buf_add(cell, buf_span(types));
    buf_add(cell, buf_span(values));
    cell->failed |= types->failed || values->failed;
    return header_len + buf_len(values) <= ROW_MAX_BYTES;
}

static void close_leaf(struct nss_table *table)
{
    AUTO_BUF struct buf cell = { 0 };

    page_write(&table->leaf, 0, 0, &table->pages);
    wire_put_u32(&cell, 2 + table->leaf_count++);
    put_varint(&cell, table->row_count);
    page_add(&table->root, &cell);
}

/* The attributes are in the order of their types. Returns whether there was room. */
static bool add_object(struct nss_table *table, const struct nss_attribute *attributes, size_t count)
{
    AUTO_BUF struct buf types = { 0 };
    AUTO_BUF struct buf values = { 0 };
    AUTO_BUF struct buf cell = { 0 };
    size_t next = 0;

    put_varint(&types, 0); /* the id, which the cell has */
    for (size_t i = 0; i < COUNT(columns); i++) {
        for (uint32_t type = columns[i].first; type <= columns[i].last; type++) {
            bool is_set = next < count && attributes[next].type == type;

            put_varint(&types, is_set ? 12 + 2 * attributes[next].value.len : 0);
            if (is_set)
                buf_add(&values, attributes[next++].value);
        }
    }
    if (!make_cell(table->row_count + 1, &types, &values, &cell) || table->leaf_count == MAX_LEAVES)
        return false;
    if (LEAF_HEADER_BYTES + buf_len(&table->leaf.lengths) + 2 + buf_len(&table->leaf.cells) + buf_len(&cell) >
        PAGE_BYTES)
        close_leaf(table);
    page_add(&table->leaf, &cell);
    table->row_count++;
    return true;
}

/* Takes an element off `der`, or with `enters` only its tag and length. If malformed, empties `der` and the result. */
static struct span take_element(struct span *der, bool enters)
{
    const unsigned char *content = (const unsigned char *)der->data;
    long len = 0;
    int tag, class;

    if (der->len == 0 || (ASN1_get_object(&content, &len, &tag, &class, (long)der->len) & 0x80))
        return *der = SPAN("");

    struct span taken = span_head(*der, (size_t)((const char *)content - der->data) + (enters ? 0 : (size_t)len));
    *der = span_skip(*der, taken.len);
    return taken;
}

static void add_certificate(struct nss_table *table, struct span der)
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    AUTO_BUF struct buf label = { 0 };
    struct span rest = der;

    take_element(&rest, true); /* Certificate */
    take_element(&rest, true); /* TBSCertificate */
    if (span_starts(rest, "\xa0"))
        take_element(&rest, false); /* version */
    struct span serial = take_element(&rest, false);
    take_element(&rest, false); /* signature */
    struct span issuer = take_element(&rest, false);
    take_element(&rest, false); /* validity */
    struct span subject = take_element(&rest, false);

    if (!subject.len || !SHA1((const unsigned char *)der.data, der.len, digest))
        return;
    buf_printf(&label, "root-%u", table->row_count / 2);
    table->failed |= label.failed;

    const struct nss_attribute certificate[] = {
        { CKA_CLASS, CKO_CERTIFICATE },
        { CKA_TOKEN, YES },
        { CKA_PRIVATE, NO },
        { CKA_LABEL, buf_span(&label) },
        { CKA_VALUE, der },
        { CKA_CERTIFICATE_TYPE, CKC_X_509 },
        { CKA_ISSUER, issuer },
        { CKA_SERIAL_NUMBER, serial },
        { CKA_SUBJECT, subject },
        { CKA_ID, span_make(digest, sizeof(digest)) },
    };
    const struct nss_attribute trust[] = {
        { CKA_CLASS, CKO_NSS_TRUST },
        { CKA_TOKEN, YES },
        { CKA_PRIVATE, NO },
        { CKA_ISSUER, issuer },
        { CKA_SERIAL_NUMBER, serial },
        { CKA_TRUST_SERVER_AUTH, CKT_NSS_TRUSTED_DELEGATOR },
        { CKA_TRUST_CLIENT_AUTH, CKT_NSS_MUST_VERIFY_TRUST },
        { CKA_TRUST_CODE_SIGNING, CKT_NSS_MUST_VERIFY_TRUST },
        { CKA_TRUST_EMAIL_PROTECTION, CKT_NSS_MUST_VERIFY_TRUST },
        { CKA_TRUST_STEP_UP_APPROVED, NO },
        { CKA_CERT_SHA1_HASH, span_make(digest, sizeof(digest)) },
    };
    if (add_object(table, certificate, COUNT(certificate)))
        add_object(table, trust, COUNT(trust));
}

static void put_file_header(uint32_t page_count, struct buf *out)
{
    buf_add(out, SPAN("SQLite format 3\0"));
    wire_put_u16(out, PAGE_BYTES);
    buf_add(out, SPAN("\1\1\0\x40\x20\x20")); /* no write-ahead log, no reserved bytes, and three fixed numbers */
    wire_put_u32(out, 1);                     /* the count of changes */
    wire_put_u32(out, page_count);
    put_zeros(out, 8);    /* no free pages */
    wire_put_u32(out, 1); /* the schema's version */
    wire_put_u32(out, 4); /* and its format */
    put_zeros(out, 8);
    wire_put_u32(out, 1); /* UTF-8 */
    put_zeros(out, 32);
    wire_put_u32(out, 1); /* the change at which the count of pages was right */
    put_zeros(out, 4);
}

static void put_text_field(struct buf *types, struct buf *values, struct span text)
{
    put_varint(types, 13 + 2 * text.len);
    buf_add(values, text);
}

/* The table's root is the last page. */
static void put_first_page(uint32_t page_count, struct buf *out)
{
    AUTO(page_free) struct nss_page page = { 0 };
    AUTO_BUF struct buf statement = { 0 };
    AUTO_BUF struct buf types = { 0 };
    AUTO_BUF struct buf values = { 0 };
    AUTO_BUF struct buf cell = { 0 };

    buf_add_string(&statement, "CREATE TABLE nssPublic (id INTEGER PRIMARY KEY");
    for (size_t i = 0; i < COUNT(columns); i++)
        for (uint32_t type = columns[i].first; type <= columns[i].last; type++)
            buf_printf(&statement, ", a%x", type);
    buf_add_char(&statement, ')');

    put_text_field(&types, &values, SPAN("table"));
    put_text_field(&types, &values, SPAN("nssPublic")); /* its name */
    put_text_field(&types, &values, SPAN("nssPublic")); /* and that of the table that it belongs to */
    put_varint(&types, 4);                              /* 32 bits */
    wire_put_u32(&values, page_count);
    put_text_field(&types, &values, buf_span(&statement));
    values.failed |= statement.failed;
    make_cell(1, &types, &values, &cell);
    page_add(&page, &cell);
    put_file_header(page_count, out);
    page_write(&page, FILE_HEADER_BYTES, 0, out);
}

void nss_store_write(struct span pem, struct buf *out)
{
    AUTO(table_free) struct nss_table table = { 0 };
    AUTO_BUF struct buf der = { 0 };

    while (roots_next(&pem, &der).len)
        add_certificate(&table, buf_span(&der));

    uint32_t last_leaf = 2 + table.leaf_count;
    put_first_page(last_leaf + (table.leaf_count > 0), out);
    buf_add(out, buf_span(&table.pages));
    page_write(&table.leaf, 0, 0, out);
    if (table.leaf_count)
        page_write(&table.root, 0, last_leaf, out);
    out->failed |= table.failed || table.pages.failed || der.failed;
}

static void join(const struct buf *pem, struct span ca, struct buf *out)
{
    buf_reserve(out, buf_len(pem) + 2 * ca.len + KIB);
    buf_add(out, buf_span(pem));
    roots_add_pem(out, ca);
}

int guest_trust_write(const struct roots *roots, struct span ca, struct buf *out)
{
    AUTO_BUF struct buf all = { 0 };
    AUTO_BUF struct buf added = { 0 };
    AUTO_BUF struct buf java = { 0 };
    AUTO_BUF struct buf nss = { 0 };

    join(&roots->all, ca, &all);
    join(&roots->added, ca, &added);
    java_store_write(buf_span(&all), &java);
    nss_store_write(buf_span(&added), &nss);
    gateway_trust_put(out, &(struct gateway_trust){ {
                               [TRUST_FILE_BUNDLE] = buf_span(&all),
                               [TRUST_FILE_CA] = buf_span(&added),
                               [TRUST_FILE_JAVA] = buf_span(&java),
                               [TRUST_FILE_NSS] = buf_span(&nss),
                           } });
    out->failed |= all.failed || added.failed || java.failed || nss.failed;
    return buf_status(out);
}
