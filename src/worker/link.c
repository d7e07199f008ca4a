#include "worker/link.h"

#include <ar.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

// The linker's descriptors: its three standard streams, and one more.
enum { OBJECTS_FD, MODULE_FD, MESSAGES_FD, SCRIPT_FD, LINKER_FDS };
#define OBJECTS_PATH "/proc/self/fd/0"
#define MODULE_PATH "/proc/self/fd/1"
#define SCRIPT_PATH "/proc/self/fd/3"

static const struct architecture_libraries {
  const char *native_folder, *cross_folder; // As Debian has them.
  const char *math;
  const char *cross_package;
} libraries[] = {
    [ARCH_X86_64] = {"-L/usr/lib/x86_64-linux-gnu", "-L/usr/x86_64-linux-gnu/lib", "-l:libm.so.6 -l:libmvec.so.1",
                     "libc6-amd64-cross"},
    [ARCH_AARCH64] = {"-L/usr/lib/aarch64-linux-gnu", "-L/usr/aarch64-linux-gnu/lib", "-l:libm.so.6",
                      "libc6-arm64-cross"},
};

// GNU ld's own script names a hundred sections that no module has, which takes a sixth of its time.
static const char sections[] =
    "SECTIONS {"
    "  . = SIZEOF_HEADERS;"
    "  .text : { *(.text .text.* .rodata .rodata.*) }"
    "  .eh_frame : { *(.eh_frame) }"
    "  . = DATA_SEGMENT_ALIGN(CONSTANT(MAXPAGESIZE), CONSTANT(COMMONPAGESIZE));"
    "  .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }"
    "  .dynamic : { *(.dynamic) }"
    "  .got : { *(.got.plt .got) }"
    "  . = DATA_SEGMENT_RELRO_END(0, .);"
    "  .data : { *(.data .data.* .bss .bss.*) }"
    "  . = DATA_SEGMENT_END(.);"
    "}\n";

void linker_stop(struct linker *linker) {
  if (linker->pid) {
    kill(linker->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(linker->pid, NULL, 0));
  }
  const int files[] = {linker->objects, linker->module, linker->messages, linker->script[0], linker->script[1]};
  for (size_t i = 0; i < COUNT_OF(files); i++) {
    if (files[i] > 0) close(files[i]);
  }
  *linker = (struct linker){0};
}

// GNU ld starts in a tenth of lld's time, but knows only its own architecture.
static kiln_status spawn(struct linker *linker, kiln_error *err) {
  const struct architecture_libraries *folders = &libraries[linker->target->architecture];
  const char *arguments[] = {linker->is_native ? "ld.bfd" : KILN_LLD,
                             "-shared",
                             "-Bsymbolic",
                             "-zdefs",
                             "-znow",
                             "-znoexecstack",
                             "-znoseparate-code",
                             "--hash-style=gnu",
                             folders->native_folder,
                             folders->cross_folder,
                             "-o",
                             linker->is_native ? MODULE_PATH : "-",
                             "--whole-archive",
                             "-T",
                             SCRIPT_PATH,
                             linker->is_native ? "--hash-size=31" : NULL, // Clearing large tables takes long.
                             NULL};
  const int files[LINKER_FDS] = {[OBJECTS_FD] = linker->objects,
                                 [MODULE_FD] = linker->module,
                                 [MESSAGES_FD] = linker->messages,
                                 [SCRIPT_FD] = linker->script[0]};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int code = 0;
  for (int fd = 0; fd < LINKER_FDS && !code; fd++) code = posix_spawn_file_actions_adddup2(&actions, files[fd], fd);
  // With no environment, LD_RUN_PATH and the like cannot find their way into a module.
  if (!code)
    code = posix_spawnp(&linker->pid, arguments[0], &actions, NULL, (char *const *)arguments, (char *[]){NULL});
  posix_spawn_file_actions_destroy(&actions);
  if (!code) return KILN_OK;
  linker->pid = 0;
  return kiln_fail(err, KILN_FAILED_PRECONDITION, "cannot run the linker '%s', from the package %s: %s", arguments[0],
                   linker->is_native ? "binutils" : "lld", strerror(code));
}

static kiln_status start_for(struct linker *linker, struct reader *request, kiln_error *err) {
  const struct target *target, *host;
  TRY(target_find(read_string(request), &target, err));
  TRY(target_find("host", &host, err));
  if (target_is_gpu(target) || (linker->pid && linker->target == target)) return KILN_OK;
  linker_stop(linker);
  linker->target = target;
  linker->is_native = target->architecture == host->architecture;
  TRY(file_in_memory("objects", (struct span){0}, &linker->objects, err));
  TRY(file_in_memory("module", (struct span){0}, &linker->module, err));
  TRY(file_in_memory("messages", (struct span){0}, &linker->messages, err));
  if (pipe2(linker->script, O_CLOEXEC) != 0) return kiln_fail_errno(err, "cannot make a pipe to the linker");
  return spawn(linker, err);
}

void linker_start(struct linker *linker, struct span request) {
  start_for(linker, &(struct reader){.rest = request}, &(kiln_error){0});
}

static kiln_status send_text(int fd, struct writer *text, kiln_error *err) {
  kiln_status status = writer_status(text, err);
  if (status == KILN_OK && !file_write_all(fd, (struct span[]){writer_span(text)}, 1))
    status = kiln_fail_errno(err, "cannot write to the linker");
  writer_free(text);
  return status;
}

// One archive takes one descriptor, however many objects there are.
static kiln_status send_objects(const struct linker *linker, struct reader *in, bool *needs_libm, kiln_error *err) {
  struct writer archive = {0};
  write_text(&archive, ARMAG);
  for (size_t number = 0; in->rest.size && !in->failed; number++) {
    struct span object = read_span(in);
    in->failed |= object.size == 0;
    if (in->failed) break;
    *needs_libm |= ((const char *)object.data)[--object.size] != 0;
    write_text(&archive, "%012zu.o/ %-12d%-6d%-6d%-8d%-10zu" ARFMAG, number, 0, 0, 0, 644, object.size);
    write_bytes(&archive, object.data, object.size);
    if (object.size % 2) write_text(&archive, "\n");
  }
  TRY(send_text(linker->objects, &archive, err));
  return in->failed ? kiln_fail(err, KILN_INTERNAL, "malformed link request") : KILN_OK;
}

// This sets the linker going. The pipe's reading end stays open here, so that one that has died causes no SIGPIPE.
static kiln_status send_script(struct linker *linker, bool needs_libm, kiln_error *err) {
  struct writer script = {0};
  if (linker->is_native) write_text(&script, "%s", sections);
  write_text(&script, "INPUT(" OBJECTS_PATH ")\n");
  // Reading libm doubles the time.
  if (needs_libm) write_text(&script, "INPUT(AS_NEEDED(%s))\n", libraries[linker->target->architecture].math);
  TRY(send_text(linker->script[1], &script, err));
  close(linker->script[1]);
  linker->script[1] = -1;
  return KILN_OK;
}

static void append_file(int fd, struct writer *out) {
  char chunk[16 << 10];
  ssize_t size;
  for (off_t at = 0; (size = pread(fd, chunk, sizeof chunk, at)) > 0; at += size) write_bytes(out, chunk, (size_t)size);
  out->failed |= size < 0;
}

static kiln_status report_failure(const struct linker *linker, int ending, kiln_error *err) {
  if (WIFSIGNALED(ending)) {
    return kiln_fail(err, KILN_UNAVAILABLE, "the linker was killed by signal %d", WTERMSIG(ending));
  }
  struct writer said = {0};
  append_file(linker->messages, &said);
  const char *complaint = said.data ? said.data : "";
  bool lacks_libm = !linker->is_native && strstr(complaint, "-l:libm");
  kiln_status status = lacks_libm ? KILN_FAILED_PRECONDITION : KILN_INTERNAL;
  for (char *c = said.data; c && (c = strchr(c, '\n'));) *c = c[1] ? ' ' : '\0';
  if (lacks_libm) {
    error_set(err, status, "this model needs the target's libm, from the package %s",
              libraries[linker->target->architecture].cross_package);
  } else {
    error_set(err, status, "linking failed: %s", complaint);
  }
  writer_free(&said);
  return status;
}

static kiln_status run_link(struct linker *linker, struct reader *in, struct writer *out, kiln_error *err) {
  bool needs_libm = false;
  TRY(start_for(linker, in, err));
  TRY(send_objects(linker, in, &needs_libm, err));
  TRY(send_script(linker, needs_libm, err));
  int ending;
  if (TEMP_FAILURE_RETRY(waitpid(linker->pid, &ending, 0)) < 0)
    return kiln_fail_errno(err, "cannot wait for the linker");
  linker->pid = 0;
  if (ending != 0) return report_failure(linker, ending, err);
  append_file(linker->module, out);
  return writer_status(out, err);
}

// A GPU's code is just the objects, in the form of base/gpu_code.h. None needs libm, so each ends in a zero byte.
kiln_status linker_link(struct linker *linker, struct span request, struct writer *out, kiln_error *err) {
  struct reader objects = {.rest = request};
  const struct target *target;
  TRY(target_find(read_string(&objects), &target, err));
  if (target_is_gpu(target)) {
    write_bytes(out, objects.rest.data, objects.rest.size);
    return writer_status(out, err);
  }
  kiln_status status = run_link(linker, &(struct reader){.rest = request}, out, err);
  linker_stop(linker);
  return status;
}
