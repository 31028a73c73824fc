#include "builder/init/sketch.h"

#include "support/text.h"
#include "support/yaml_write.h"

void sketch_add_step(Sketch *sketch, const char *comment, const char *installer, json_t *value)
{
    g_autofree char *printable = text_make_printable(comment);
    g_autofree char *lead = g_strconcat("  - ", installer, ":", NULL);
    g_string_append_printf(sketch->steps, "  # %s\n", printable);
    yaml_write(sketch->steps, lead, value);
    json_decref(value);
}
