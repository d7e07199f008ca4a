#include "base/target.h"

#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#include <sys/platform/x86.h>
#endif

#include "base/error.h"

enum level { X86_64_V1, X86_64_V2, X86_64_V3, X86_64_V4, AARCH64, LEVEL_COUNT };

#define X86_64_TRIPLE "x86_64-unknown-linux-gnu"

static const struct target targets[LEVEL_COUNT] = {
    [X86_64_V1] = {"x86-64", X86_64_TRIPLE, "x86-64", ARCH_X86_64, 16, 16, false, false, false},
    [X86_64_V2] = {"x86-64-v2", X86_64_TRIPLE, "x86-64-v2", ARCH_X86_64, 16, 16, false, false, true},
    [X86_64_V3] = {"x86-64-v3", X86_64_TRIPLE, "x86-64-v3", ARCH_X86_64, 32, 16, true, true, true},
    [X86_64_V4] = {"x86-64-v4", X86_64_TRIPLE, "x86-64-v4", ARCH_X86_64, 64, 32, true, true, true},
    [AARCH64] = {"aarch64", "aarch64-unknown-linux-gnu", "generic", ARCH_AARCH64, 16, 32, true, true, true},
};

// GPUs that are newer than LLVM get the newest PTX that it knows.
#define GPU(model, ptx) {"cuda:sm_" #model, "nvptx64-nvidia-cuda", "sm_" #ptx, ARCH_CUDA, 16, 255, true, true, true}

static const struct target gpus[] = {GPU(75, 75),  GPU(60, 60),  GPU(61, 61),  GPU(70, 70),  GPU(72, 72),
                                     GPU(80, 80),  GPU(86, 86),  GPU(87, 87),  GPU(89, 89),  GPU(90, 90),
                                     GPU(100, 90), GPU(103, 90), GPU(110, 90), GPU(120, 90), GPU(121, 90)};

// LLVM's names for 64-bit CPUs, under the best level that each has.
static const char *const cpu_names[LEVEL_COUNT] = {
    [X86_64_V1] =
        "amdfam10 athlon-fx athlon64 athlon64-sse3 atom barcelona bonnell btver1 core2 core_2_duo_sse4_1 "
        "core_2_duo_ssse3 k8 k8-sse3 nocona opteron opteron-sse3 penryn",
    [X86_64_V2] =
        "atom_sse4_2 atom_sse4_2_movbe bdver1 bdver2 bdver3 btver2 core-avx-i core_2nd_gen_avx core_3rd_gen_avx "
        "core_aes_pclmulqdq core_i7_sse4_2 corei7 corei7-avx goldmont goldmont-plus goldmont_plus ivybridge nehalem "
        "sandybridge silvermont slm tremont westmere",
    [X86_64_V3] =
        "alderlake arrowlake arrowlake-s arrowlake_s bdver4 broadwell clearwaterforest core-avx2 core_4th_gen_avx "
        "core_4th_gen_avx_tsx core_5th_gen_avx core_5th_gen_avx_tsx gracemont grandridge haswell knl knm lunarlake "
        "meteorlake mic_avx512 pantherlake raptorlake sierraforest skylake znver1 znver2 znver3",
    [X86_64_V4] =
        "cannonlake cascadelake cooperlake emeraldrapids graniterapids graniterapids-d graniterapids_d icelake-client "
        "icelake-server icelake_client icelake_server rocketlake sapphirerapids skx skylake-avx512 skylake_avx512 "
        "tigerlake znver4 znver5",
    [AARCH64] =
        "a64fx ampere1 ampere1a ampere1b apple-a7 apple-a8 apple-a9 apple-a10 apple-a11 apple-a12 apple-a13 apple-a14 "
        "apple-a15 apple-a16 apple-a17 apple-m1 apple-m2 apple-m3 apple-m4 carmel cobalt-100 cortex-a34 cortex-a35 "
        "cortex-a53 cortex-a55 cortex-a57 cortex-a65 cortex-a65ae cortex-a72 cortex-a73 cortex-a75 cortex-a76 "
        "cortex-a76ae cortex-a77 cortex-a78 cortex-a78ae cortex-a78c cortex-a510 cortex-a520 cortex-a520ae cortex-a710 "
        "cortex-a715 cortex-a720 cortex-a720ae cortex-a725 cortex-r82 cortex-r82ae cortex-x1 cortex-x1c cortex-x2 "
        "cortex-x3 cortex-x4 cortex-x925 cyclone exynos-m3 exynos-m4 exynos-m5 falkor grace kryo neoverse-512tvb "
        "neoverse-e1 neoverse-n1 neoverse-n2 neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 neoverse-v3ae oryon-1 "
        "saphira thunderx thunderx2t99 thunderx3t110 thunderxt81 thunderxt83 thunderxt88 tsv110",
};

#if defined(__x86_64__)
// glibc calls a feature active only if the operating system saves its registers and GLIBC_TUNABLES does not mask it.
#define HAS(feature) CPU_FEATURE_ACTIVE(feature)

static enum level host_level(void) {
  if (!(HAS(SSE3) && HAS(SSSE3) && HAS(SSE4_1) && HAS(SSE4_2) && HAS(POPCNT))) return X86_64_V1;
  if (!(HAS(AVX) && HAS(AVX2) && HAS(FMA) && HAS(F16C) && HAS(BMI1) && HAS(BMI2) && HAS(LZCNT) && HAS(MOVBE))) {
    return X86_64_V2;
  }
  bool has_vl = __builtin_cpu_supports("avx512vl"); // It is bit 31, and glibc's test of that overflows an int.
  return HAS(AVX512F) && HAS(AVX512BW) && HAS(AVX512CD) && HAS(AVX512DQ) && has_vl ? X86_64_V4 : X86_64_V3;
}
#elif defined(__aarch64__)
static enum level host_level(void) { return AARCH64; }
#else
#error "Kiln runs on x86-64 and AArch64"
#endif

static bool has_word(const char *words, const char *word) {
  for (size_t length; *words; words += length + (words[length] == ' ')) {
    length = strcspn(words, " ");
    if (strncmp(words, word, length) == 0 && word[length] == '\0') return true;
  }
  return false;
}

kiln_status target_find(const char *name, const struct target **out, kiln_error *err) {
  if (!name || strcmp(name, "host") == 0) {
    *out = &targets[host_level()];
    return KILN_OK;
  }
  for (int level = 0; level < LEVEL_COUNT; level++) {
    *out = &targets[level];
    if (strcmp(targets[level].name, name) == 0 || has_word(cpu_names[level], name)) return KILN_OK;
  }
  for (*out = gpus; *out != gpus + COUNT_OF(gpus); ++*out) {
    if (strcmp((*out)->name, name) == 0 || strcmp(name, "cuda") == 0) return KILN_OK;
  }
  *out = NULL;
  return kiln_fail(err, KILN_INVALID_ARGUMENT,
                   "unknown target '%.64s'; use host, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, aarch64, or LLVM's name "
                   "for a 64-bit x86 or Arm CPU; or cuda, or one of cuda:sm_60 to cuda:sm_121",
                   name);
}

const struct target *target_for_gpu(int capability) {
  const struct target *found = NULL;
  char name[32];
  for (; !found && capability > 0; capability--) {
    snprintf(name, sizeof name, "cuda:sm_%d", capability);
    target_find(name, &found, NULL);
  }
  return found;
}

bool target_runs_here(const struct target *target) {
  const struct target *host = &targets[host_level()];
  return target->architecture == host->architecture && target <= host;
}
