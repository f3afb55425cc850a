/* How kind.c splits an AWS key, in the terms of spec/secret_value.h. Only the secret key is always there. */
#pragma once

#define AWS_PART_SECRET "secret"
#define AWS_PART_TOKEN "token"
#define AWS_FACT_ID "id"
