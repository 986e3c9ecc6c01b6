#include "base/bytes.h"

#include <string.h>

void write_text(struct writer *writer, const char *text)
{
    size_t length = strnlen(text, UINT16_MAX);
    write_u16(writer, (uint16_t)length);
    write_bytes(writer, text, length);
}

void read_text(struct reader *reader, char *text, size_t capacity)
{
    size_t length = read_u16(reader);
    if (length >= capacity) {
        reader->broken = true;
        length = 0;
    }
    read_bytes(reader, text, length);
    text[length] = '\0';
}

void write_fields(struct writer *writer, const struct wire_field *field, const void *record)
{
    for (; field->bytes; field++) {
        if (field->kind == FIELD_TEXT)
            write_text(writer, (const char *)record + field->offset);
        else
            write_bytes(writer, (const char *)record + field->offset, field->bytes);
    }
}

void read_fields(struct reader *reader, const struct wire_field *field, void *record)
{
    for (; field->bytes; field++) {
        char *place = (char *)record + field->offset;
        if (field->kind == FIELD_TEXT)
            read_text(reader, place, field->bytes);
        else if (field->kind == FIELD_BOOL)
            *(bool *)place = read_u8(reader) != 0;
        else
            read_bytes(reader, place, field->bytes);
    }
}
