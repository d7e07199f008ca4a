#include "serve/mindspore/files.h"

#include <inttypes.h>
#include <nettle/base16.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

#define PROCESS_FOLDER "cuda_meta_" // And a process id: where MindSpore kept GPU kernels before 1.4.

void files_set_code(struct kernel_files *files, struct span code) {
  struct sha256_ctx hash;
  uint8_t digest[SHA256_DIGEST_SIZE];
  sha256_init(&hash);
  sha256_update(&hash, code.size, code.data);
  sha256_digest(&hash, sizeof digest, digest);
  base16_encode_update(files->digest, sizeof digest, digest);
  files->digest[2 * sizeof digest] = '\0';
  files->code = code;
}

// Unlike file_replace(), this follows no link, which could lead out of the folder.
static kiln_status put(const char *folder, const char *name, const char *suffix, struct span bytes, kiln_error *err) {
  struct writer path = {0};
  write_text(&path, "%s/%s%s", folder, name, suffix);
  struct file_draft draft;
  kiln_status status = writer_status(&path, err);
  if (status == KILN_OK && !(file_draft_begin(&draft, path.data, 0666) &&
                             file_draft_end(&draft, path.data, file_write_all(draft.fd, &bytes, 1)))) {
    status = kiln_fail_errno(err, "cannot write '%s'", path.data);
  }
  writer_free(&path);
  return status;
}

// The keys "blockIdx" hold the size of the grid, and "threadIdx" that of a block.
static void describe_launch(struct writer *text, const struct kernel_files *files) {
  write_text(text,
             "{\"kernelName\": \"%s\", \"process\": \"cuda\", \"blockIdx.x\": %" PRId64
             ", \"blockIdx.y\": 1, "
             "\"blockIdx.z\": 1, \"threadIdx.x\": %d, \"threadIdx.y\": 1, \"threadIdx.z\": 1, ",
             files->entry, files->blocks, GPU_THREADS);
  if (files->workspace_bytes)
    write_text(text, "\"workspace\": {\"num\": 1, \"size\": [%" PRId64 "]}, ", files->workspace_bytes);
}

static bool is_process_folder(const char *folder) {
  const char *slash = strrchr(folder, '/');
  return strncmp(slash ? slash + 1 : folder, PROCESS_FOLDER, strlen(PROCESS_FOLDER)) == 0;
}

// With no "magic", "binFileName" or "blockDim", the metadata cannot pass for that of Ascend code.
kiln_status files_write(const struct kernel_files *files, const char *folder, kiln_error *err) {
  bool is_gpu = target_is_gpu(files->target);
  if (files->workspace_bytes && is_process_folder(folder))
    return kiln_fail(err, KILN_UNIMPLEMENTED, "it needs a workspace, which MindSpore before 1.4 may not pass");
  TRY(file_make_directories(folder, 0777, err));
  TRY(put(folder, files->name, is_gpu ? ".ptx" : ".so", files->code, err));
  struct writer text = {0};
  if (is_gpu) describe_launch(&text, files);
  if (!is_gpu) write_text(&text, "{\"kernelName\": \"%s_kernel\", \"process\": \"cpu\", ", files->name);
  write_text(&text, "\"sha256\": \"%s\", \"target\": \"%s\", \"compiler\": \"kiln " KILN_VERSION "\"}\n", files->digest,
             files->target->name);
  kiln_status status = writer_status(&text, err);
  if (status == KILN_OK) status = put(folder, files->name, ".json", writer_span(&text), err);
  writer_free(&text);
  return status;
}

// The folder's name has changed over the releases. MindSpore saves each description there before it sends it.
const char *files_folder(struct arena *arena, const char *cache, const char *name) {
  const char *by_process = arena_printf(arena, PROCESS_FOLDER "%d", getpid());
  if (!by_process) return NULL;
  const char *const folders[] = {"akg_kernel_meta", "kernel_meta", "cuda_meta", by_process};
  for (size_t i = 0; i < COUNT_OF(folders); i++) {
    const char *saved = arena_printf(arena, "%s/%s/%s.info", cache, folders[i], name);
    if (saved && access(saved, F_OK) == 0) return arena_printf(arena, "%s/%s", cache, folders[i]);
  }
  return arena_printf(arena, "%s/%s", cache, folders[0]);
}
