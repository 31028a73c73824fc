/* Starts a program through the first __libc_start_main. Old glibc then runs no constructors. */
#include "builder/smoke/probe/old_glibc.h"

BIND_TO_FIRST_GLIBC(first_start_main, __libc_start_main);

typedef int StartMain(void *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
                      void *stack_end);
StartMain first_start_main;
StartMain wrapped_start_main __asm__("__wrap___libc_start_main");

int wrapped_start_main(void *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
                       void *stack_end)
{
    return first_start_main(main, argc, argv, init, fini, loader_fini, stack_end);
}
