/* Whether the node could load a piece of code. What is not understood counts as loadable. */
#include <elf.h>
#include <string.h>

#include "builder/cuda/gpu_code.h"
#include "builder/inventory/fatbin_format.h"
#include "builder/rehearsal/stand_in/stand_in.h"

static Loading load_form(GpuCode code, int ptx_isa)
{
    bool is_too_new = code.ptx && node.newest_ptx && ptx_isa > node.newest_ptx;
    Status status = !gpu_code_runs_on(code, node.capability) ? NO_KERNEL_IMAGE
                    : is_too_new                             ? UNSUPPORTED_PTX
                                                             : SUCCESS;
    return (Loading){ status, code.capability };
}

static Loading load_container(const ContainerHeader *header)
{
    Loading best = { header->entries_size ? NO_KERNEL_IMAGE : SUCCESS };
    const char *at = (const char *)header + header->header_size, *end = at + header->entries_size;
    for (EntryHeader entry; at < end; at += entry.header_size + entry.payload_size) {
        memcpy(&entry, at, sizeof entry);
        if (entry.header_size < sizeof entry ||
            (entry.kind != KIND_PTX && entry.kind != KIND_CUBIN))
            return best.status ? (Loading){ SUCCESS, node.capability } : best;
        Loading loading =
            load_form(fatbin_entry_get_code(&entry), entry.major * 100 + entry.minor * 10);
        if (loading.status == SUCCESS ? best.status || loading.capability > best.capability
                                      : best.status == NO_KERNEL_IMAGE)
            best = loading;
    }
    return best;
}

static Loading load_cubin(const Elf64_Ehdr *header)
{
    unsigned flags = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0);
    return load_form((GpuCode){ .capability = (int)(flags & 0xff) }, 0);
}

/* Not strtol(), which a new glibc gives a new name. */
static int take_number(const char **text)
{
    int number = 0;
    for (*text += strspn(*text, " \t"); **text >= '0' && **text <= '9' && number < 1000; ++*text)
        number = number * 10 + **text - '0';
    return number;
}

static Loading load_ptx(const char *text)
{
    const char *version = strstr(text, "\n.version"), *target = strstr(text, "\n.target sm_");
    if (!version || !target)
        return (Loading){ SUCCESS, node.capability };
    version += strlen("\n.version");
    target += strlen("\n.target sm_");
    int isa = take_number(&version) * 100;
    version += *version == '.';
    isa += take_number(&version) * 10;
    GpuCode code = { take_number(&target), .ptx = true };
    code.suffix = *target == 'a' || *target == 'f' ? *target : '\0';
    return load_form(code, isa);
}

static bool starts_with(const void *code, uint32_t magic)
{
    return strncmp(code, (const char *)&magic, sizeof magic) == 0;
}

Loading code_load(const void *code)
{
    /* As fatbinary_section.h declares it. The driver may link a later version's parts anew. */
    const struct {
        uint32_t magic, version;
        const void *container;
    } *wrapper = code;
    if (starts_with(code, 0x466243b1))
        return wrapper->version == 1 ? code_load(wrapper->container)
                                     : (Loading){ SUCCESS, node.capability };
    if (starts_with(code, CONTAINER_MAGIC))
        return load_container(code);
    return strncmp(code, ELFMAG, SELFMAG) == 0 ? load_cubin(code) : load_ptx(code);
}
