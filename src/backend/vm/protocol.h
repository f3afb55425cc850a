/* To and from hushbox-vm, which makes templates (proto/helper.h). */
#pragma once

#include "base/wire.h"
#include "spec/spec.h"

#define VM_HELPER "hushbox-vm"

enum vm_type {
    VM_PREPARE = 1, /* a vm_request. Makes a template unless there is one */
    VM_SETUP,       /* a vm_request. Makes a template even if there is one */

    VM_NOTICE, /* a text, ahead of the answer */
    VM_DONE,
};

struct vm_request {
    struct spec spec; /* only the VM's size, and the caller */
    struct strv apt_variables;
    char kernel[PATH_MAX]; /* or empty */
};

void vm_request_free(struct vm_request *request);
void vm_put_request(struct buf *out, const struct vm_request *request);
int vm_get_request(struct reader *reader, struct vm_request *out, struct error *error);
