#include "builder/slim/library.h"

#include <elf.h>
#include <errno.h>
#include <unistd.h>

#include "builder/inventory/fatbin.h"
#include "builder/inventory/surplus.h"

typedef enum {
    PIECE_COPY,   /* from the offset `value` of the old file */
    PIECE_NUMBER, /* `value` itself */
    PIECE_ZEROS,
} PieceKind;

typedef struct {
    PieceKind kind;
    uint64_t size;
    uint64_t value;
} Piece;

typedef struct {
    SlimLibrary library;
    int fd;
    GArray *pieces; /* of Piece: the new file */
    guint current;
    uint64_t consumed; /* of the current piece */
} Reader;

static ssize_t read_piece(const Reader *reader, const Piece *piece, char *buffer, size_t length)
{
    if (piece->kind == PIECE_COPY)
        return TEMP_FAILURE_RETRY(
            pread(reader->fd, buffer, length, (off_t)(piece->value + reader->consumed)));
    if (piece->kind == PIECE_NUMBER)
        memcpy(buffer, (const char *)&piece->value + reader->consumed, length);
    else
        memset(buffer, 0, length);
    return (ssize_t)length;
}

/* Fills the buffer, so that its blocks of zeros line up with the file's and can become holes. */
static ssize_t read_pieces(Source *source, void *buffer, size_t length, GError **error)
{
    Reader *reader = (Reader *)source;
    size_t done = 0;
    while (done < length && reader->current < reader->pieces->len) {
        const Piece *piece = &g_array_index(reader->pieces, Piece, reader->current);
        ssize_t count = read_piece(reader, piece, (char *)buffer + done,
                                   MIN(length - done, piece->size - reader->consumed));
        if (count <= 0) {
            errno = count ? errno : ENODATA;
            error_errno(error, "cannot read it");
            return -1;
        }
        done += (size_t)count;
        reader->consumed += (uint64_t)count;
        if (reader->consumed == piece->size) {
            reader->current++;
            reader->consumed = 0;
        }
    }
    return (ssize_t)done;
}

static void reader_clear(Source *source)
{
    Reader *reader = (Reader *)source;
    json_decref(reader->library.forms);
    g_array_unref(reader->pieces);
}

typedef struct {
    Reader *reader;
    const GArray *gpus;
    uint64_t planned; /* the length of the pieces so far */
    GArray *pointers; /* of uint64_t, rising: the offsets that relocations point at */
    guint next_pointer;
} Planner;

static void add_piece(Planner *planner, Piece piece)
{
    if (piece.size)
        g_array_append_val(planner->reader->pieces, piece);
    planner->planned += piece.size;
}

static void copy_up_to(Planner *planner, uint64_t offset)
{
    add_piece(planner, (Piece){ PIECE_COPY, offset - planner->planned, planner->planned });
}

/* nvcc's own code points at the header alone. Other code would not find an entry that moved. */
static bool is_pointed_into(Planner *planner, const FatbinContainer *container)
{
    for (; planner->next_pointer < planner->pointers->len; planner->next_pointer++) {
        uint64_t pointer = g_array_index(planner->pointers, uint64_t, planner->next_pointer);
        if (pointer > container->offset)
            return pointer < container->body.offset + container->body.size;
    }
    return false;
}

static bool plan_container(G_GNUC_UNUSED Window *window, const FatbinContainer *container,
                           void *context)
{
    Planner *planner = context;
    SlimLibrary *library = &planner->reader->library;
    uint64_t surplus = surplus_in_codes(container->codes, planner->gpus);
    if (!surplus || !container->is_understood || is_pointed_into(planner, container))
        return true;

    copy_up_to(planner, container->size_offset);
    add_piece(planner, (Piece){ PIECE_NUMBER, sizeof(uint64_t), container->body.size - surplus });
    copy_up_to(planner, container->body.offset);
    for (guint i = 0; i < container->entries->len; i++) {
        const FatbinEntry *entry = &g_array_index(container->entries, FatbinEntry, i);
        if (entry->is_code && surplus_includes(&entry->form, planner->gpus)) {
            g_autofree char *name = fatbin_code_to_text(&entry->form);
            json_object_set_new(library->forms, name, json_true());
        } else {
            add_piece(planner, (Piece){ PIECE_COPY, entry->extent.size, entry->extent.offset });
        }
    }
    add_piece(planner, (Piece){ PIECE_ZEROS, surplus });
    library->removed += surplus;
    return true;
}

static void add_pointer(GArray *pointers, const Section *section, const Elf64_Rela *relocation)
{
    uint64_t inside = (uint64_t)relocation->r_addend - section->address;
    uint64_t offset = section->extent.offset + inside;
    if (!ELF64_R_SYM(relocation->r_info) && inside < section->extent.size)
        g_array_append_val(pointers, offset);
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static GArray *list_pointers(Window *window, const BinaryLayout *layout)
{
    GArray *pointers = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    Extent table = layout->relocations.extent;
    Elf64_Rela relocation;
    for (uint64_t at = 0; at + sizeof relocation <= table.size; at += sizeof relocation) {
        if (!window_read(window, table.offset + at, &relocation, sizeof relocation, "relocations"))
            break;
        add_pointer(pointers, &layout->fatbin, &relocation);
        add_pointer(pointers, &layout->relocatable_fatbin, &relocation);
    }
    g_array_sort(pointers, compare_offsets);
    return pointers;
}

static bool plan_file(Reader *reader, uint64_t size, const BinaryLayout *layout, const GArray *gpus)
{
    Extent a = layout->fatbin.extent, b = layout->relocatable_fatbin.extent;
    Extent first = a.offset < b.offset ? a : b, second = a.offset < b.offset ? b : a;
    if (first.size > second.offset - first.offset)
        return false;

    Window window = { .fd = reader->fd, .size = size };
    g_autoptr(GArray) pointers = list_pointers(&window, layout);
    Planner planner = { reader, gpus, .pointers = pointers };
    fatbin_walk(&window, first, plan_container, &planner);
    fatbin_walk(&window, second, plan_container, &planner);
    copy_up_to(&planner, size);
    g_autofree char *defect = window.defect;
    return !defect && reader->library.removed;
}

SlimLibrary *slim_library_open(int fd, uint64_t size, const GArray *gpus)
{
    char magic[SELFMAG];
    if (pread(fd, magic, sizeof magic, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return NULL;
    BinaryLayout layout;
    g_autoptr(Binary) binary = binary_read_with_layout(fd, size, &layout);
    if (!surplus_in_binary(binary, gpus))
        return NULL;

    Reader *reader = g_new0(Reader, 1);
    *reader = (Reader){
        .library = { { read_pieces, reader_clear }, .forms = json_object() },
        .fd = fd,
        .pieces = g_array_new(FALSE, FALSE, sizeof(Piece)),
    };
    if (plan_file(reader, size, &layout, gpus))
        return &reader->library;
    source_free(&reader->library.source);
    return NULL;
}
