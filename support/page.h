/* Headings, tables and notes, laid out for a terminal or as Markdown. All text stays text. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    PAGE_PLAIN,
    PAGE_COLOUR,
    PAGE_MARKDOWN,
} PageStyle;

typedef enum {
    TONE_NORMAL,
    TONE_GOOD,
    TONE_DOUBTFUL,
    TONE_BAD,
    TONE_FAINT,
} Tone;

typedef struct Page Page;

Page *page_new(PageStyle style);
/* Frees the page and gives its text. */
char *page_finish(Page *page);

/* The first line: a word that stands out, and a sentence. */
void page_title(Page *page, Tone tone, const char *word, const char *sentence);
/* A line that belongs to the title. */
void page_subtitle(Page *page, const char *text);
void page_heading(Page *page, const char *text);

/* Starts an item, whose details follow: each has a short label, which may be empty. */
void page_item(Page *page, Tone tone, const char *word, const char *title);
/* Wrapped to the page's width. */
void page_prose(Page *page, const char *label, const char *text);
/* Never wrapped, so that it can be copied. */
void page_literal(Page *page, const char *label, const char *text);

/* Starts a table with these headers. It ends at the next thing that is not a cell. */
void page_table(Page *page, const char *const *headers);
void page_cell(Page *page, Tone tone, const char *text);
