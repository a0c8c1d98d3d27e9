#include "text.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#define LAST_CHARACTER 0x10ffff

static bool is_within(uint32_t character, uint32_t first, uint32_t last)
{
    return character >= first && character <= last;
}

/* The C library decodes only in a UTF-8 locale, which a container may lack. */
uint32_t take_character(const char **text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *const bytes = (const unsigned char *)(*text)++;

    if (bytes[0] < 0x80)
        return bytes[0];
    if (!is_within(bytes[0], 0xc0, 0xf7))
        return NOT_UTF8;
    const unsigned length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t character = bytes[0] & (0x7fU >> length);
    for (unsigned i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return NOT_UTF8;
        character = character << 6 | (bytes[i] & 0x3fU);
    }
    if (!is_within(character, least[length], LAST_CHARACTER) ||
        is_within(character, 0xd800, 0xdfff))
        return NOT_UTF8;
    *text += length - 1;
    return character;
}

bool is_harmless(uint32_t character)
{
    return is_within(character, ' ', LAST_CHARACTER) && !is_within(character, 0x7f, 0x9f) &&
           !is_within(character, 0x2028, 0x202e) && !is_within(character, 0x2066, 0x2069);
}

static void print_byte(FILE *stream, char byte)
{
    if (byte == '\n')
        fputs("\\n", stream);
    else if (byte == '\t')
        fputs("\\t", stream);
    else
        fprintf(stream, "\\x%02x", (unsigned char)byte);
}

/* The characters in `special` get a backslash. */
static void escape(FILE *stream, const char *text, const char *special)
{
    while (*text) {
        const char *start = text;
        const bool harmless = is_harmless(take_character(&text));

        if (strchr(special, *start))
            fputc('\\', stream);
        for (; start < text; start++)
            if (harmless)
                fputc(*start, stream);
            else
                print_byte(stream, *start);
    }
}

void print_escaped(FILE *stream, const char *text)
{
    escape(stream, text, "");
}

static void print_quoted(const char *name)
{
    bool needs_quotes = false;
    bool needs_escapes = false;

    for (const char *rest = name; *rest;) {
        const uint32_t character = take_character(&rest);

        if (!is_harmless(character) || character == '\'')
            needs_escapes = true;
        else if (character < 0x80 && !isalnum((int)character))
            needs_quotes |= !strchr("%+,-./:=@_", (int)character);
    }
    if (needs_escapes) {
        fputs("$'", stdout);
        escape(stdout, name, "\\'");
        putchar('\'');
    } else {
        printf(needs_quotes ? "'%s'" : "%s", name);
    }
}

void print_name(const char *name)
{
    static int is_terminal = -1;

    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    if (is_terminal)
        print_quoted(name);
    else
        fputs(name, stdout);
}
