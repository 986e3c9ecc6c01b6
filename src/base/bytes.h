/* The wire's encoding: little-endian numbers and counted texts. Running off the end of the buffer
 * moves nothing and sets `broken`, so a caller checks once, after the last field. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

static inline void write_bytes(struct writer *writer, const void *data, size_t bytes)
{
    if (bytes > (size_t)(writer->end - writer->at)) {
        writer->broken = true;
        return;
    }
    memcpy(writer->at, data, bytes);
    writer->at += bytes;
}

/* What cannot be read comes out as zeros. */
static inline void read_bytes(struct reader *reader, void *data, size_t bytes)
{
    if (bytes > (size_t)(reader->end - reader->at)) {
        reader->broken = true;
        memset(data, 0, bytes);
        return;
    }
    memcpy(data, reader->at, bytes);
    reader->at += bytes;
}

/* write_u8 and read_u8, up to write_u64 and read_u64. */
#define DEFINE_NUMBER(bits)                                                                        \
    static inline void write_u##bits(struct writer *writer, uint##bits##_t value)                  \
    {                                                                                              \
        write_bytes(writer, &value, sizeof value);                                                 \
    }                                                                                              \
    static inline uint##bits##_t read_u##bits(struct reader *reader)                               \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        read_bytes(reader, &value, sizeof value);                                                  \
        return value;                                                                              \
    }

DEFINE_NUMBER(8)
DEFINE_NUMBER(16)
DEFINE_NUMBER(32)
DEFINE_NUMBER(64)
#undef DEFINE_NUMBER

void write_text(struct writer *writer, const char *text);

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
