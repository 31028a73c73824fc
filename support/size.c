#include "support/size.h"

#include <string.h>

static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgt";
    if (!*unit || g_str_equal(unit, "b"))
        return 1;
    const char *prefix = strchr(prefixes, *unit++);
    double step = *unit == 'i' ? 1024 : 1000;
    unit += *unit == 'i';
    if (!prefix || (*unit && !g_str_equal(unit, "b")))
        return 0;
    double bytes = step;
    while (prefix-- > prefixes)
        bytes *= step;
    return bytes;
}

bool size_parse(const char *text, uint64_t *bytes, GError **error)
{
    g_autofree char *clean = g_strstrip(g_ascii_strdown(text, -1));
    char *unit = clean;
    double number = g_ascii_strtod(clean, &unit);
    bool plain_number = unit > clean && unit == clean + strspn(clean, "0123456789.");
    double value = number * unit_bytes(g_strchug(unit));
    if (!plain_number || !(value >= 1 && value <= (double)INT64_MAX / 2)) { /* it may be NaN */
        error_set(error, ERROR_USAGE, "'%s' is not a size", text);
        return error_hint(error, "write a number above zero and a unit: 500MB, 6GB or 1.5GiB");
    }
    *bytes = (uint64_t)(value + 0.5);
    return true;
}

SizeText size_format(uint64_t bytes)
{
    static const char *const units[] = { "B", "kB", "MB", "GB", "TB", "PB", "EB" };
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.5; unit++)
        value /= 1000;
    int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    SizeText size;
    g_snprintf(size.text, sizeof size.text, "%.*f %s", decimals, value, units[unit]);
    return size;
}

SizeText size_format_binary(uint64_t bytes)
{
    uint64_t unit = bytes >= GIB ? GIB : bytes >= MIB ? MIB : KIB;
    SizeText size;
    g_snprintf(size.text, sizeof size.text, "%.1f %ciB", (double)bytes / (double)unit,
               unit == GIB   ? 'G'
               : unit == MIB ? 'M'
                             : 'K');
    return size;
}
