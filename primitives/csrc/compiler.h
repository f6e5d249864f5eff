/* All that GCC, Clang and MSVC spell differently. Every other file is C11, with the processor makers' intrinsics. */
#ifndef WC_COMPILER_H
#define WC_COMPILER_H

#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels are for little-endian processors. The package works without them."
#endif

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define WC_X86 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define WC_ARM 1
#endif

#define WC_ALIGNED _Alignas(64) /* to a line of the cache */

/* MinGW has MSVC's intrinsics too, so a test can ask it for this half with WC_AS_MSVC. */
#if (defined(_MSC_VER) && !defined(__clang__)) || defined(WC_AS_MSVC)
#include <intrin.h>
#include <stdlib.h>

#ifdef _MSC_VER
#pragma fp_contract(off) /* a fused multiply-add would change the bytes */
#define WC_INLINE static __forceinline
#else
#define WC_INLINE static inline
#endif
#define WC_TARGET(features) /* setup.py gives these files an /arch of their own */
#define WC_UNROLL(times)

#ifdef WC_X86
#define WC_PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#define WC_BUILDS_VNNI 1 /* as every version with C11 does */
WC_INLINE void wc_cpuid(uint32_t leaf, uint32_t part, uint32_t registers[4]) {
    __cpuidex((int *)registers, (int)leaf, (int)part);
}
WC_INLINE uint64_t wc_saved_state(void) { return (uint64_t)_xgetbv(0); }
#else
#define WC_PREFETCH(address) __prefetch((const void *)(address))
#endif

WC_INLINE uint64_t wc_swap_bytes(uint64_t word) { return _byteswap_uint64(word); }

WC_INLINE int wc_lowest_bit(uint64_t word) {
    unsigned long place;
    _BitScanForward64(&place, word);
    return (int)place;
}

WC_INLINE int wc_highest_bit(uint32_t word) {
    unsigned long place;
    _BitScanReverse(&place, word);
    return (int)place;
}

#else

#define WC_PRAGMA(text) _Pragma(#text)
#define WC_INLINE static inline __attribute__((always_inline))
#define WC_TARGET(features) __attribute__((target(features)))
#define WC_UNROLL(times) WC_PRAGMA(GCC unroll times)
#define WC_PREFETCH(address) __builtin_prefetch((const void *)(address))

/* The places of set bits. The word must have one. */
WC_INLINE int wc_lowest_bit(uint64_t word) { return __builtin_ctzll(word); }
WC_INLINE int wc_highest_bit(uint32_t word) { return 31 - __builtin_clz(word); }
WC_INLINE uint64_t wc_swap_bytes(uint64_t word) { return __builtin_bswap64(word); }

#ifdef WC_X86
WC_INLINE void wc_cpuid(uint32_t leaf, uint32_t part, uint32_t registers[4]) {
    __asm__("cpuid" : "=a"(registers[0]), "=b"(registers[1]), "=c"(registers[2]), "=d"(registers[3]) : "a"(leaf), "c"(part));
}

/* Which registers the system saves between threads. */
WC_INLINE uint64_t wc_saved_state(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}

/* These compilers would turn two selections back into a branch. */
#define WC_SET_BOTH_IF_BELOW(a, new_a, b, new_b, limit) \
    __asm__("cmp %4, %0; cmovb %2, %0; cmovb %3, %1" : "+&r"(a), "+&r"(b) : "r"(new_a), "r"(new_b), "r"(limit) : "cc")

/* GCC would regroup a long sum of integer vectors, and run out of registers. */
#define WC_IN_A_REGISTER(vector) __asm__("" : "+v"(vector))

#if __GNUC__ >= 11 || __clang_major__ >= 14
#define WC_BUILDS_VNNI 1
#ifdef __linux__
#define WC_BUILDS_AMX 1

/* Linux saves the tiles only for a process that has asked: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). */
WC_INLINE int wc_may_use_tiles(void) {
    long failed;
    __asm__ volatile("syscall" : "=a"(failed) : "a"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
    return !failed;
}

/* GCC does not know that the tile instructions read memory. */
#define WC_STORES_DONE(address) __asm__ volatile("" : : "r"(address) : "memory")
#define WC_PREFETCH_FAR(address) __builtin_prefetch((const void *)(address), 0, 2)
#endif
#endif

#ifdef __GLIBC__ /* its loader picks a copy for the processor */
#define WC_CLONED __attribute__((target_clones("avx2", "default")))
#endif
#endif
#endif

#ifndef WC_SET_BOTH_IF_BELOW
#define WC_SET_BOTH_IF_BELOW(a, new_a, b, new_b, limit) \
    ((b) = (a) < (limit) ? (new_b) : (b), (a) = (a) < (limit) ? (new_a) : (a))
#endif

#ifndef WC_IN_A_REGISTER
#define WC_IN_A_REGISTER(vector)
#endif

#ifndef WC_CLONED
#define WC_CLONED
#endif

#endif
