/* What cuBLAS, cuFFT, cuSOLVER, cuSPARSE and NCCL answer besides success. None needs a workspace.
 */
#include <stdlib.h>
#include <string.h>

#include "builder/rehearsal/stand_in/stand_in.h"

STAND_IN(Status, call_get_runtime_version, const CallInfo *call, int *version)
{
    *version = (int)(call->major * 1000 + call->minor * 10);
    return SUCCESS;
}

/* cuBLAS, cuDNN and NCCL each went to five digits at some release. */
STAND_IN(size_t, call_version, const CallInfo *call)
{
    bool is_short = strncmp(call->name, "cudnn", 5) == 0    ? call->major < 9
                    : strncmp(call->name, "nccl", 4) == 0   ? call->minor < 9
                    : strncmp(call->name, "cublas", 6) == 0 ? false
                                                            : true;
    return call->major * (is_short ? 1000 : 10000) + call->minor * 100 + call->patch;
}

STAND_IN(Status, call_get_version, const CallInfo *call, int *version)
{
    *version = (int)stand_in_call_version(call);
    return SUCCESS;
}

STAND_IN(Status, call_get_handle_version, const CallInfo *call, UNREAD, int *version)
{
    return stand_in_call_get_version(call, version);
}

STAND_IN(Status, call_get_version_field, const CallInfo *call, int field, int *value)
{
    *value = (int)(field == 0 ? call->major : field == 1 ? call->minor : call->patch);
    return SUCCESS;
}

STAND_IN(size_t, newest_runtime, void)
{
    return (size_t)node.cuda;
}

/* A layout, an operation or a preference of cuBLASLt. XLA reads back what it set. */
typedef struct {
    uint64_t values[64];
} Attributes;

STAND_IN(Status, blas_create, Attributes **attributes)
{
    *attributes = calloc(1, sizeof **attributes);
    return SUCCESS;
}

STAND_IN(Status, blas_create_operation, Attributes **operation, unsigned type, unsigned scale_type)
{
    stand_in_blas_create(operation);
    **operation = (Attributes){ { type, scale_type } };
    return SUCCESS;
}

STAND_IN(Status, blas_create_layout, Attributes **layout, unsigned type, uint64_t rows,
         uint64_t columns, uint64_t stride)
{
    stand_in_blas_create(layout);
    **layout = (Attributes){ { type, 0, rows, columns, stride, 1 } };
    return SUCCESS;
}

STAND_IN(Status, blas_set, Attributes *attributes, unsigned name, const void *value, size_t size)
{
    if (name < 64 && size <= sizeof(uint64_t))
        memcpy(&attributes->values[name], value, size);
    return SUCCESS;
}

STAND_IN(Status, blas_get, const Attributes *attributes, unsigned name, void *value, size_t size,
         size_t *written)
{
    if (name >= 64 || size > sizeof(uint64_t))
        return note_unmodelled("an attribute of cuBLASLt");
    memcpy(value, &attributes->values[name], size);
    if (written)
        *written = size;
    return SUCCESS;
}

STAND_IN(Status, blas_describe_algorithm, UNREAD, unsigned name, void *value, size_t size,
         size_t *written)
{
    return stand_in_blas_get(&(Attributes){ 0 }, name, value, size, written);
}

STAND_IN(Status, blas_suggest, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD,
         void *results, int *count)
{
    enum {
        RESULT_SIZE = 96
    };
    memset(results, 0, RESULT_SIZE);
    *count = 1;
    return SUCCESS;
}

/* Its plans are ints. */
STAND_IN(Status, fft_create, int *plan)
{
    *plan = 1;
    return SUCCESS;
}

STAND_IN(Status, fft_plan, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD, UNREAD,
         UNREAD, UNREAD, UNREAD, size_t *workspace)
{
    *workspace = 0;
    return SUCCESS;
}

STAND_IN(Status, nccl_get_id, void *id)
{
    memset(id, 0, 128);
    return SUCCESS;
}

STAND_IN(int, nccl_start, void **communicator, int ranks)
{
    enum {
        INVALID_USAGE = 5
    };
    *communicator = handle_new();
    if (ranks != 1)
        note_unmodelled("NCCL with several ranks");
    return ranks == 1 ? SUCCESS : INVALID_USAGE;
}

STAND_IN(Status, nccl_count, UNREAD, int *ranks)
{
    *ranks = 1;
    return SUCCESS;
}
