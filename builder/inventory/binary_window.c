#include "builder/inventory/binary_window.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "support/size.h"
#include "support/text.h"

/* Bytes of headers and names in one file. */
#define ALLOWANCE (64 * MIB)

bool window_reject(Window *window, const char *format, ...)
{
    if (!window->defect)
        window->defect = TEXT_FROM_VARARGS(format);
    return false;
}

static bool is_within(Extent inner, Extent outer)
{
    return inner.offset >= outer.offset && inner.size <= outer.size &&
           inner.offset - outer.offset <= outer.size - inner.size;
}

bool window_contains(Window *window, Extent extent, const char *what)
{
    return extent.size == 0 || is_within(extent, (Extent){ 0, window->size }) ||
           window_reject(window, "it ends after %" PRIu64 " bytes, before the end of its %s",
                         window->size, what);
}

/* The bytes of `extent`, which fits the buffer, until the next call. */
static const char *look_at(Window *window, Extent extent, const char *what)
{
    if (!window_contains(window, extent, what))
        return NULL;
    window->spent += extent.size;
    if (window->spent > ALLOWANCE) {
        window_reject(window, "its %s is implausibly large", what);
        return NULL;
    }
    if (!is_within(extent, window->held)) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pread(window->fd, window->buffer, sizeof window->buffer, (off_t)extent.offset));
        window->held = (Extent){ extent.offset, (uint64_t)MAX(count, 0) };
        if (window->held.size < extent.size) {
            window_reject(window, "its %s cannot be read: %s", what,
                          g_strerror(count < 0 ? errno : ENODATA));
            return NULL;
        }
    }
    return window->buffer + (extent.offset - window->held.offset);
}

bool window_read(Window *window, uint64_t offset, void *into, size_t length, const char *what)
{
    const char *bytes = look_at(window, (Extent){ offset, length }, what);
    if (bytes)
        memcpy(into, bytes, length);
    return bytes != NULL;
}

char *window_dup_string(Window *window, Extent table, uint64_t index, const char *what)
{
    enum {
        STEP = 64
    };
    g_autoptr(GString) text = g_string_new(NULL);
    for (; index < table.size; index += STEP) {
        Extent piece = { table.offset + index, MIN(STEP, table.size - index) };
        const char *bytes = look_at(window, piece, what);
        if (!bytes)
            return NULL;
        size_t length = strnlen(bytes, piece.size);
        g_string_append_len(text, bytes, (gssize)length);
        if (length < piece.size)
            return g_strdup(text->str);
    }
    window_reject(window, "a name runs past the end of its %s", what);
    return NULL;
}

uint64_t window_count_zeros(const Window *window, Extent extent)
{
    char block[4096];
    uint64_t zeros = 0;
    ssize_t count, i;
    do {
        /* Most of a slimmed library is holes, which need not be read. */
        off_t at = (off_t)(extent.offset + zeros), data = lseek(window->fd, at, SEEK_DATA);
        if (data > at)
            zeros += MIN((uint64_t)(data - at), extent.size - zeros);
        count = TEMP_FAILURE_RETRY(pread(window->fd, block, MIN(sizeof block, extent.size - zeros),
                                         (off_t)(extent.offset + zeros)));
        for (i = 0; i < count && !block[i]; i++)
            zeros++;
    } while (count > 0 && i == count);
    return zeros;
}
