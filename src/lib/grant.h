/*
 * A grant is an operator's resolved spec, which bounds the requests of tenants who are not trusted. A request is an
 * ordinary spec that has been given a grant. The tenant column of spec/option_list.h says what a request may do with
 * each option. Compiling a request takes four steps:
 *
 *   1. Refuse what the request may not say at all: a forbidden option, or a variable or a port of the host.
 *   2. Merge in the grant's options. Restrictions, files and limits always come along; allowing rules and secrets come
 *      only if the request asks for them.
 *   3. Compile the result as any spec, and hold it against the grant. The compiled form is what is checked, so no
 *      spelling of a rule or a size gets past a cap.
 *   4. Lend the values of the grant's secrets that the request names, and hide the sources of all of them.
 *
 * A stored sandbox drops the forbidden options that it got from an earlier grant, and takes steps 2 to 4 again at each
 * start. The grant is only ever read, so threads can share it. Whatever is beyond the grant gives -EPERM.
 */
#pragma once

#include "lib/handle.h"

/* `stored` is the record of a sandbox that is being started again, and otherwise NULL. */
int grant_compile(struct hushbox_spec *handle, const struct item *stored, struct error *error);
/* Compiles the request of an exec. Only the options that an exec takes are merged and capped. */
int grant_compile_exec(struct hushbox_spec *handle, struct error *error);
/* For a handle that has its layers: refuses one without an image if the grant has one. Passes if there is no grant. */
int grant_check_root(const struct hushbox_spec *handle, struct error *error);
