/* Tells cukiln what happened, and keeps the runtime's errors. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "builder/rehearsal/stand_in/stand_in.h"

enum {
    MANY_READS = 64
};

static atomic_bool has_failed;
static __thread Status last_error;

/* Opens the file each time, since programs close descriptors that they do not know. */
void note(const char *key, const char *format, ...)
{
    char value[1024], line[sizeof value + 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    int length = snprintf(line, sizeof line, "@cukiln %s %s\n", key, value);
    int fd = open(STAND_IN_DIR "/" STAND_IN_EVENTS, O_WRONLY | O_APPEND | O_CLOEXEC);
    /* A lost event could make a failure seem certain, and a signal never does. */
    if (fd < 0 || write(fd, line, (size_t)length) != length)
        abort();
    close(fd);
}

void note_read(const char *how)
{
    static atomic_uint count;
    note_work();
    unsigned earlier = count++;
    if (!earlier)
        note("read", "%s", how);
    if (earlier == MANY_READS)
        note("steered", "yes");
}

Status note_unmodelled(const char *what)
{
    enum {
        MOST_TOLD = 50
    };
    static atomic_uint told;
    if (told < MOST_TOLD && told++ < MOST_TOLD)
        note("unmodelled", "%s", what);
    return NOT_SUPPORTED;
}

static const char *find_file(const void *address)
{
    Dl_info info;
    return address && dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}

static void note_kernel(const char *symbol)
{
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    char *(*demangle)(const char *, char *, size_t *, int *) =
        library && symbol[0] == '_' ? dlsym(library, "__cxa_demangle") : NULL;
    char *name = demangle ? demangle(symbol, NULL, NULL, &(int){ 0 }) : NULL;
    note("kernel", "%s", name ?: symbol);
    free(name);
}

Status note_error(Status error, const void *address, const char *kernel)
{
    has_failed = true;
    note("error", "%d", error);
    note("library", "%s", find_file(address));
    note_kernel(kernel ?: "");
    return error;
}

void note_work(void)
{
    if (has_failed && atomic_exchange(&has_failed, false))
        note("error", "0");
}

Status runtime_result(Status status)
{
    if (status)
        last_error = status;
    return status;
}

void *handle_new(void)
{
    /* Small numbers name the default streams, and Numba hashes and compares handles. */
    static atomic_uintptr_t last = 0x10000;
    return (void *)atomic_fetch_add(&last, 0x100);
}

STAND_IN(Status, succeed, void)
{
    return SUCCESS;
}

STAND_IN(Status, compute, void)
{
    contents_forget();
    note_work();
    return SUCCESS;
}

STAND_IN(Status, call_compute_for_host, const CallInfo *call)
{
    contents_forget();
    note_read(call->name);
    return SUCCESS;
}

STAND_IN(Status, call_unmodelled, const CallInfo *call)
{
    return note_unmodelled(call->name);
}

STAND_IN(Status, refuse_private_tables, void)
{
    static atomic_bool told;
    const char *file = find_file(CALLER);
    /* The compilers ask too, and work as well without. */
    bool is_compiler =
        strstr(file, "libnvrtc") || strstr(file, "libnvJitLink") || strstr(file, "libnvvm");
    if (!is_compiler && !atomic_exchange(&told, true))
        note("linked", "%s", file);
    return NOT_SUPPORTED;
}

STAND_IN(Status, refuse_driver, void)
{
    /* Some programs ask in a loop. */
    if (!has_failed) {
        note("reached", "yes");
        note_error(INSUFFICIENT_DRIVER, CALLER, NULL);
    }
    return runtime_result(INSUFFICIENT_DRIVER);
}

STAND_IN(Status, take_last_error, void)
{
    Status error = last_error;
    last_error = SUCCESS;
    return error;
}

STAND_IN(Status, peek_last_error, void)
{
    return last_error;
}

/* Programs match CUDA's own words, and users search for them. */
typedef struct {
    Status status;
    const char *runtime_name, *driver_name, *text;
} ErrorWords;

static const ErrorWords *find_words(Status status)
{
    static const ErrorWords known[] = {
        { SUCCESS, "cudaSuccess", "CUDA_SUCCESS", "no error" },
        { INVALID_VALUE, "cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument" },
        { OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory" },
        { INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "CUDA_ERROR_INVALID_VALUE",
          "invalid configuration argument" },
        { INSUFFICIENT_DRIVER, "cudaErrorInsufficientDriver", "CUDA_ERROR_UNKNOWN",
          "CUDA driver version is insufficient for CUDA runtime version" },
        { NO_DEVICE, "cudaErrorNoDevice", "CUDA_ERROR_NO_DEVICE",
          "no CUDA-capable device is detected" },
        { INVALID_DEVICE, "cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE",
          "invalid device ordinal" },
        { NO_KERNEL_IMAGE, "cudaErrorNoKernelImageForDevice", "CUDA_ERROR_NO_BINARY_FOR_GPU",
          "no kernel image is available for execution on the device" },
        { UNSUPPORTED_PTX, "cudaErrorUnsupportedPtxVersion", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
          "the provided PTX was compiled with an unsupported toolchain." },
        { NOT_SUPPORTED, "cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED",
          "a rehearsal does not model this call" },
    };
    const ErrorWords *words = known;
    while (words->status != status && words->status != NOT_SUPPORTED)
        words++;
    return words;
}

STAND_IN(const char *, error_text, Status status)
{
    return find_words(status)->text;
}

STAND_IN(const char *, error_name, Status status)
{
    return find_words(status)->runtime_name;
}

STAND_IN(Status, driver_error_text, Status status, const char **text)
{
    *text = find_words(status)->text;
    return SUCCESS;
}

STAND_IN(Status, driver_error_name, Status status, const char **name)
{
    *name = find_words(status)->driver_name;
    return SUCCESS;
}

STAND_IN(const char *, no_text, void)
{
    return "";
}

STAND_IN(void, write_no_text, char *text, size_t size)
{
    memset(text, 0, size > 0);
}
