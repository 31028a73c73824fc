/*
 * Lets code that is built against a new glibc run on 2.17, as in CentOS 7.
 *
 * glibc 2.34 gave these functions new symbol versions, so they are bound to their first ones. The
 * Makefile does the rest: it links libdl by name.
 */
#pragma once

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#else
#error "CUDA runs on x86_64 and aarch64 only"
#endif

#define BIND_TO_FIRST_GLIBC(alias, name) __asm__(".symver " #alias ", " #name "@" FIRST_GLIBC)

BIND_TO_FIRST_GLIBC(dlopen, dlopen);
BIND_TO_FIRST_GLIBC(dlsym, dlsym);
BIND_TO_FIRST_GLIBC(dladdr, dladdr);
BIND_TO_FIRST_GLIBC(dlerror, dlerror);
