/* Writes JSON as it goes, so that a trace of any length needs no memory. Jansson would not serve:
 * it has no unsigned 64-bit numbers and no fixed decimals. One thread at a time for each file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct json {
    FILE *out;
    bool needs_comma;
    const char *spacing; /* if set, it comes before the next value or closing bracket, once */
};

/* An outermost object, with a line break after it. The caller checks the file for errors. */
struct json json_start(FILE *out);
void json_finish(struct json *json);

/* Each of these adds a member to the open object or, if `name` is NULL, an element to the open
 * array. A name is plain text. A bracket is '{' or '[' to open, and '}' or ']' to close. */
void json_open(struct json *json, const char *name, char bracket);
void json_close(struct json *json, char bracket);
/* `text` may hold any bytes. Those that are not UTF-8 become U+FFFD. */
void json_text(struct json *json, const char *name, const char *text);
void json_bool(struct json *json, const char *name, bool value);
void json_uint(struct json *json, const char *name, uint64_t value);

/* The members that only some operations have: sequence, peer, tag, root and reduction. */
struct trace_operation;
void json_operation_arguments(struct json *json, const struct trace_operation *op);

/* For a value in another form: returns the file, to which the caller prints it. */
FILE *json_value(struct json *json, const char *name);
#define json_print(json, name, ...) (void)fprintf(json_value(json, name), __VA_ARGS__)
#define json_int(json, name, value) json_print(json, name, "%lld", (long long)(value))
#define json_fixed(json, name, value, decimals)                                                    \
    json_print(json, name, "%.*f", decimals, (double)(value))
