#include "support/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/redact.h"
#include "support/size.h"
#include "support/text.h"

#define REDRAW_INTERVAL (G_USEC_PER_SEC / 10)
#define LOG_INTERVAL (10 * G_USEC_PER_SEC)
#define INDENT "    "

struct Meter {
    char *label;
    uint64_t done;
    uint64_t total;
    gint64 started;
};

static struct {
    GMutex lock;
    ProgressMode mode;
    GList *meters;
    gint64 last_report;
    bool status_shown;
    unsigned warnings;
} screen;

static void erase_status(void)
{
    if (screen.status_shown)
        fputs("\r\033[K", stderr);
    screen.status_shown = false;
}

static void show_status(const char *text)
{
    struct winsize window;
    bool measured = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 8;
    glong room = (measured ? window.ws_col : 80) - (glong)sizeof INDENT;

    /* A line that wraps, or moves the cursor, could not be erased. */
    g_autofree char *shown = redact_message(text);
    g_autofree char *line = g_utf8_make_valid(shown, -1);
    if (g_utf8_strlen(line, -1) > room)
        *g_utf8_offset_to_pointer(line, room) = '\0';
    for (char *c = line; *c; c++)
        *c = g_ascii_iscntrl(*c) ? ' ' : *c;
    fprintf(stderr, "\r\033[K" INDENT "\033[2m%s\033[0m", line);
    screen.status_shown = true;
}

static void print_line(const char *style, const char *prefix, const char *text)
{
    g_autofree char *shown = redact_message(text);
    erase_status();
    if (style && screen.mode == PROGRESS_TERMINAL)
        fprintf(stderr, "\033[%sm%s%s\033[0m\n", style, prefix, shown);
    else
        fprintf(stderr, "%s%s\n", prefix, shown);
}

void progress_start(ProgressMode mode)
{
    screen.mode = mode;
}

void progress_clear(void)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    erase_status();
}

void progress_step(const char *format, ...)
{
    g_autofree char *text = TEXT_FROM_VARARGS(format);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    if (screen.mode != PROGRESS_QUIET)
        print_line("1", "==> ", text);
}

void progress_note(const char *format, ...)
{
    g_autofree char *text = TEXT_FROM_VARARGS(format);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    if (screen.mode != PROGRESS_QUIET)
        print_line(NULL, INDENT, text);
}

void progress_warn(const char *format, ...)
{
    g_autofree char *text = TEXT_FROM_VARARGS(format);
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    print_line("33", "warning: ", text);
    screen.warnings++;
}

unsigned progress_count_warnings(void)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    return screen.warnings;
}

void progress_output(const char *line)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    if (screen.mode == PROGRESS_TERMINAL)
        show_status(line);
    else if (screen.mode == PROGRESS_PLAIN)
        print_line(NULL, INDENT "| ", line);
}

static double meter_seconds(const Meter *meter)
{
    return (double)MAX(g_get_monotonic_time() - meter->started, 1000) / G_USEC_PER_SEC;
}

static SizeText meter_rate(const Meter *meter)
{
    return size_format((uint64_t)((double)meter->done / meter_seconds(meter)));
}

static void report_meters(void)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (GList *link = screen.meters; link; link = link->next) {
        const Meter *meter = link->data;
        if (!meter->done)
            continue;
        g_string_append_printf(text, "%s%s %s", text->len ? "; " : "", meter->label,
                               size_format(meter->done).text);
        if (meter->total >= meter->done)
            g_string_append_printf(text, " of %s", size_format(meter->total).text);
        g_string_append_printf(text, ", %s/s", meter_rate(meter).text);
    }
    if (screen.mode == PROGRESS_TERMINAL)
        show_status(text->str);
    else if (screen.mode == PROGRESS_PLAIN && text->len)
        print_line(NULL, INDENT, text->str);
}

Meter *meter_new(const char *label, uint64_t total)
{
    Meter *meter = g_new0(Meter, 1);
    *meter = (Meter){ g_strdup(label), 0, total, g_get_monotonic_time() };
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    screen.meters = g_list_append(screen.meters, meter);
    screen.last_report = meter->started;
    return meter;
}

void meter_grow(Meter *meter, uint64_t more_total)
{
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    if (meter)
        meter->total += more_total;
}

void meter_add(Meter *meter, int64_t bytes)
{
    if (!meter)
        return;
    gint64 now = g_get_monotonic_time();
    g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&screen.lock);
    meter->done += (uint64_t)bytes;
    if (now - screen.last_report >=
        (screen.mode == PROGRESS_TERMINAL ? REDRAW_INTERVAL : LOG_INTERVAL)) {
        screen.last_report = now;
        report_meters();
    }
}

void meter_free(Meter *meter)
{
    if (!meter)
        return;
    g_mutex_lock(&screen.lock);
    screen.meters = g_list_remove(screen.meters, meter);
    g_mutex_unlock(&screen.lock);
    if (meter->done)
        progress_note("%s %s in %.1f s, %s/s", meter->label, size_format(meter->done).text,
                      meter_seconds(meter), meter_rate(meter).text);
    g_free(meter->label);
    g_free(meter);
}
