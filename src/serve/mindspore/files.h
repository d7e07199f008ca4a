// The files that MindSpore loads: <name>.so or <name>.ptx, and <name>.json.
#ifndef KILN_SERVE_MINDSPORE_FILES_H
#define KILN_SERVE_MINDSPORE_FILES_H

#include <nettle/sha2.h>

#include "base/bytes.h"
#include "base/target.h"
#include "kiln/mindspore.h"

struct kernel_files {
  const char *name;
  const struct target *target;
  struct span code;
  char digest[2 * SHA256_DIGEST_SIZE + 1];

  // Only for a GPU.
  char entry[KILN_KERNEL_NAME_SIZE + sizeof "__kernel0"];
  int64_t blocks, workspace_bytes;
};

void files_set_code(struct kernel_files *files, struct span code);
// Each appears whole, the metadata last. Makes the folder if need be.
kiln_status files_write(const struct kernel_files *files, const char *folder, kiln_error *err);
// The folder in `cache` where MindSpore expects this kernel. NULL when memory runs out.
const char *files_folder(struct arena *arena, const char *cache, const char *name);

#endif
