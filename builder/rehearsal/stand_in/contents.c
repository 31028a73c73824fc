/*
 * What copies find in the GPU's memory.
 *
 * A small copy to it is known until the next kernel, which might write anywhere. All else reads as
 * zero, so sizes that depend on values come out at their least, and a model of any size takes none
 * of the host's memory.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "builder/rehearsal/stand_in/stand_in.h"

enum {
    MOST_PIECES = 16,
    LARGEST_PIECE = 32 << 10,
    /* A loop that waits for a flag, as text generation does, must end: so the last few are true. */
    FLAG_CYCLE = 48,
    TRUE_FLAGS = 4,
};

typedef struct {
    const char *start;
    size_t size;
    char data[LARGEST_PIECE];
} Piece;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Piece pieces[MOST_PIECES];
static atomic_uint piece_count;

void contents_forget(void)
{
    piece_count = 0;
}

static const char *recall(const char *start, size_t size)
{
    for (unsigned i = piece_count; i > 0; i--) {
        const Piece *piece = &pieces[i - 1];
        if (start >= piece->start && start + size <= piece->start + piece->size)
            return piece->data + (start - piece->start);
        if (start < piece->start + piece->size && piece->start < start + size)
            break;
    }
    return NULL;
}

static void remember(const char *start, const char *data, size_t size)
{
    if (!data || size > LARGEST_PIECE) {
        contents_forget();
        return;
    }
    unsigned place = piece_count % MOST_PIECES;
    pieces[place].start = start;
    pieces[place].size = size;
    memmove(pieces[place].data, data, size);
    piece_count = place + 1;
}

static void make_up(char *to, size_t size)
{
    static atomic_uint flags;
    note_read("a copy from the GPU");
    memset(to, size == 1 && flags++ % FLAG_CYCLE >= FLAG_CYCLE - TRUE_FLAGS, size);
}

STAND_IN(Status, copy, char *to, const char *from, size_t size)
{
    if (!size)
        return SUCCESS;
    pthread_mutex_lock(&lock);
    const char *data = memory_is_device(from) ? recall(from, size) : from;
    if (memory_is_device(to))
        remember(to, data, size);
    else if (data)
        memmove(to, data, size);
    else
        make_up(to, size);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

STAND_IN(Status, copy_variable, char *to, UNREAD, size_t size)
{
    if (memory_is_device(to))
        contents_forget();
    else
        make_up(to, size);
    return SUCCESS;
}

STAND_IN(Status, copy_rows, char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width,
         size_t height)
{
    contents_forget();
    size_t rows = memory_is_device(to) ? 0 : height;
    for (size_t row = 0; row < rows; row++)
        stand_in_copy(to + row * to_pitch, from + row * from_pitch, width);
    return SUCCESS;
}

/* With one rank a collective is a copy. PyTorch's DistributedDataParallel checks the result. */
STAND_IN(Status, nccl_copy, const char *from, char *to, size_t count, unsigned type)
{
    static const char sizes[] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2 };
    return stand_in_copy(to, from, count * (type < sizeof sizes ? (size_t)sizes[type] : 1));
}
