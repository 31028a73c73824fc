#include "support/page.h"

#include "support/text.h"

enum {
    PAGE_WIDTH = 96,
    DETAIL_INDENT = 10,
    LABEL_WIDTH = 5,
};

typedef struct {
    Tone tone;
    char *text;
} Cell;

struct Page {
    PageStyle style;
    GString *out;
    GArray *cells; /* of the open table, row by row */
    guint columns;
};

static void cell_clear(void *cell)
{
    g_free(((Cell *)cell)->text);
}

Page *page_new(PageStyle style)
{
    Page *page = g_new0(Page, 1);
    page->style = style;
    page->out = g_string_new(NULL);
    page->cells = g_array_new(FALSE, FALSE, sizeof(Cell));
    g_array_set_clear_func(page->cells, cell_clear);
    return page;
}

static void put_spaces(Page *page, glong count)
{
    g_string_append_printf(page->out, "%*s", (int)MAX(count, 0), "");
}

static void put_text(Page *page, const char *text)
{
    g_autofree char *clean = text_make_printable(text);
    for (const char *c = clean; *c; c++) {
        if (page->style == PAGE_MARKDOWN && strchr("\\`*_[]<>|&~#$@!", *c))
            g_string_append_c(page->out, '\\');
        g_string_append_c(page->out, *c);
    }
}

static void put_toned(Page *page, Tone tone, bool bold, const char *text)
{
    static const char *const colours[] = { "", ";32", ";33", ";31", ";2" };
    bool coloured = page->style == PAGE_COLOUR && (bold || tone != TONE_NORMAL);
    const char *emphasis = page->style == PAGE_MARKDOWN && (bold || tone == TONE_BAD) ? "**" : "";
    if (coloured)
        g_string_append_printf(page->out, "\033[%d%sm", bold, colours[tone]);
    g_string_append(page->out, emphasis);
    put_text(page, text);
    g_string_append(page->out, coloured ? "\033[0m" : emphasis);
}

static void put_markdown_table(Page *page)
{
    for (guint i = 0; i < page->cells->len; i++) {
        const Cell *cell = &g_array_index(page->cells, Cell, i);
        g_string_append(page->out, "| ");
        put_toned(page, cell->tone, false, cell->text);
        g_string_append(page->out, (i + 1) % page->columns ? " " : " |\n");
        for (guint column = 1; i + 1 == page->columns && column <= page->columns; column++)
            g_string_append(page->out, column < page->columns ? "|---" : "|---|\n");
    }
}

static void put_aligned_table(Page *page)
{
    const Cell *cells = (const Cell *)(void *)page->cells->data;
    g_autofree glong *widths = g_new0(glong, page->columns);
    for (guint i = 0; i < page->cells->len; i++)
        widths[i % page->columns] =
            MAX(widths[i % page->columns], g_utf8_strlen(cells[i].text, -1));
    for (guint i = 0; i < page->cells->len; i++) {
        guint column = i % page->columns;
        put_spaces(page, column ? 3 : 2);
        put_toned(page, cells[i].tone, false, cells[i].text);
        if (column + 1 < page->columns)
            put_spaces(page, widths[column] - g_utf8_strlen(cells[i].text, -1));
        else
            g_string_append_c(page->out, '\n');
    }
}

static void end_table(Page *page)
{
    if (!page->cells->len)
        return;
    if (page->style == PAGE_MARKDOWN)
        put_markdown_table(page);
    else
        put_aligned_table(page);
    g_array_set_size(page->cells, 0);
}

static void start_block(Page *page)
{
    end_table(page);
    g_string_append_c(page->out, '\n');
}

char *page_finish(Page *page)
{
    end_table(page);
    char *text = g_string_free(page->out, FALSE);
    g_array_unref(page->cells);
    g_free(page);
    return text;
}

void page_title(Page *page, Tone tone, const char *word, const char *sentence)
{
    bool markdown = page->style == PAGE_MARKDOWN;
    g_string_append(page->out, markdown ? "## " : "");
    put_toned(page, tone, true, word);
    g_string_append(page->out, markdown ? " " : "  ");
    put_text(page, sentence);
    g_string_append(page->out, markdown ? "\n\n" : "\n");
}

void page_subtitle(Page *page, const char *text)
{
    g_string_append(page->out, page->style == PAGE_MARKDOWN ? "- " : "      ");
    put_text(page, text);
    g_string_append_c(page->out, '\n');
}

void page_heading(Page *page, const char *text)
{
    bool markdown = page->style == PAGE_MARKDOWN;
    start_block(page);
    g_string_append(page->out, markdown ? "### " : "");
    put_toned(page, TONE_NORMAL, !markdown, text);
    g_string_append_c(page->out, '\n');
}

void page_item(Page *page, Tone tone, const char *word, const char *title)
{
    bool markdown = page->style == PAGE_MARKDOWN;
    start_block(page);
    put_spaces(page, markdown ? 0 : 2);
    put_toned(page, tone, true, word);
    put_spaces(page, markdown ? 1 : MAX(DETAIL_INDENT - 2 - (glong)strlen(word), 1));
    put_toned(page, TONE_NORMAL, false, title);
    g_string_append_c(page->out, '\n');
}

static void put_label(Page *page, const char *label)
{
    if (page->style == PAGE_MARKDOWN) {
        g_string_append_printf(page->out, *label ? "- %s: " : "- ", label);
        return;
    }
    put_spaces(page, DETAIL_INDENT - LABEL_WIDTH);
    put_toned(page, *label ? TONE_FAINT : TONE_NORMAL, false, label);
    put_spaces(page, LABEL_WIDTH - (glong)strlen(label));
}

void page_prose(Page *page, const char *label, const char *text)
{
    put_label(page, label);
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    glong column = DETAIL_INDENT;
    for (char **word = words; *word; word++) {
        glong length = g_utf8_strlen(*word, -1);
        if (word > words && page->style != PAGE_MARKDOWN && column + 1 + length > PAGE_WIDTH) {
            g_string_append_c(page->out, '\n');
            put_spaces(page, column = DETAIL_INDENT);
        } else if (word > words) {
            put_spaces(page, 1);
            column++;
        }
        put_text(page, *word);
        column += length;
    }
    g_string_append_c(page->out, '\n');
}

void page_literal(Page *page, const char *label, const char *text)
{
    g_autofree char *clean = text_make_printable(text);
    put_label(page, label);
    if (page->style != PAGE_MARKDOWN) {
        g_string_append_printf(page->out, "%s\n", clean);
        return;
    }
    /* A code span ends only at a run of backticks as long as the one that began it. */
    g_autoptr(GString) fence = g_string_new("`");
    while (strstr(clean, fence->str))
        g_string_append_c(fence, '`');
    const char *gap = fence->len > 1 ? " " : "";
    g_string_append_printf(page->out, "%s%s%s%s%s\n", fence->str, gap, clean, gap, fence->str);
}

void page_table(Page *page, const char *const *headers)
{
    start_block(page);
    page->columns = g_strv_length((GStrv)headers);
    for (; *headers; headers++)
        page_cell(page, TONE_FAINT, *headers);
}

void page_cell(Page *page, Tone tone, const char *text)
{
    Cell cell = { tone, text_make_printable(text) };
    g_array_append_val(page->cells, cell);
}
