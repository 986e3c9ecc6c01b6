/* The wire's encoding: little-endian numbers and counted texts. Running off the end of the buffer
 * moves nothing and sets `broken`, so a caller checks once, after the last field. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are");

struct writer {
    uint8_t *start, *at, *end;
    bool broken;
};

struct reader {
    const uint8_t *at, *end;
    bool broken;
};

static inline struct writer writer_on(void *buffer, size_t bytes)
{
    return (struct writer){.start = buffer, .at = buffer, .end = (uint8_t *)buffer + bytes};
}

static inline struct reader reader_on(const void *buffer, size_t bytes)
{
    return (struct reader){.at = buffer, .end = (const uint8_t *)buffer + bytes};
}

static inline size_t writer_size(const struct writer *writer)
{
    return (size_t)(writer->at - writer->start);
}

void write_bytes(struct writer *writer, const void *data, size_t bytes);
void write_u8(struct writer *writer, uint8_t value);
void write_u16(struct writer *writer, uint16_t value);
void write_u32(struct writer *writer, uint32_t value);
void write_u64(struct writer *writer, uint64_t value);
void write_text(struct writer *writer, const char *text);

/* What cannot be read comes out as zeros. */
void read_bytes(struct reader *reader, void *data, size_t bytes);
uint8_t read_u8(struct reader *reader);
uint16_t read_u16(struct reader *reader);
uint32_t read_u32(struct reader *reader);
uint64_t read_u64(struct reader *reader);
/* Always terminates `text`; one that does not fit breaks the reader. */
void read_text(struct reader *reader, char *text, size_t capacity);

/* A struct's encoding is a list of its fields, which ends with one of 0 bytes. Numbers, and arrays
 * of them, are as wide as in the struct. */
struct wire_field {
    uint16_t offset, bytes;
    enum {
        FIELD_NUMBERS,
        FIELD_TEXT,
        FIELD_BOOL
    } kind;
};

#define FIELD_KIND(value)                                                                          \
    _Generic(value, char * : FIELD_TEXT, bool : FIELD_BOOL, default : FIELD_NUMBERS)
#define FIELD_OF(type, name)                                                                       \
    {                                                                                              \
        offsetof(type, name), sizeof((type *)0)->name, FIELD_KIND(((type *)0)->name)               \
    }

void write_fields(struct writer *writer, const struct wire_field *field, const void *record);
void read_fields(struct reader *reader, const struct wire_field *field, void *record);
