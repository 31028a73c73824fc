/* Lock files, with the target and the pins in them. */
#include "tests/fuzz/fuzz.h"

#include "builder/cuda/target.h"
#include "builder/install/conda/spec.h"
#include "builder/lock/lock.h"

static Lock *load(const char *data, size_t size, GError **error)
{
    g_autofree char *path = fuzz_write("cukiln.lock", data, size);
    return lock_load(path, error);
}

/* A package's ID names its file in the store. */
static void try_pins(const json_t *pins)
{
    g_autoptr(GError) error = NULL;
    PINS_FOR_EACH (pin, pins) {
        g_autofree char *id = conda_package_dup_id(pin);
        if (ACCEPTS(conda_pin_check(pin, &error)))
            PROPERTY(!strpbrk(id, "/\n") && *id != '.');
    }
}

void fuzz_lock(const char *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Lock) lock = load(data, size, &error);
    if (!ACCEPTS(lock))
        return;
    g_autoptr(Target) target = target_from_json(lock->target, &error);
    ACCEPTS(target);
    for (guint i = 0; i < lock->steps->len; i++)
        try_pins(((LockedStep *)lock->steps->pdata[i])->pins);

    g_autofree char *text = lock_to_text(lock);
    g_autoptr(Lock) again = load(text, strlen(text), NULL);
    PROPERTY(again);
    g_autofree char *text_again = lock_to_text(again);
    json_auto_t *none = lock_list_changes(lock, again);
    json_auto_t *all = lock_list_changes(NULL, lock);
    PROPERTY(g_str_equal(text, text_again));
    PROPERTY(json_array_size(none) == 0 && json_array_size(all) > lock->stages->len);
}
