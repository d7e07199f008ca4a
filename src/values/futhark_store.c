#include "values/futhark_store.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "values/futhark_binary.h"
#include "values/futhark_type.h"

struct values {
  const struct value *const *items;
  size_t count;
};

static const uint8_t unfinished[] = {FUTHARK_BINARY_MARK, FUTHARK_UNFINISHED};

static struct futhark_header header_of(const kiln_tensor *tensor) {
  struct futhark_header header = {FUTHARK_BINARY_MARK, FUTHARK_VERSION, (uint8_t)tensor->rank, "    ", {0}};
  const char *name = futhark_primitive_name(tensor->dtype);
  size_t length = strlen(name);
  for (size_t i = 0; i < length; i++) header.type[sizeof header.type - length + i] = name[i];
  for (int axis = 0; axis < tensor->rank; axis++) header.shape[axis] = tensor->shape[axis];
  return header;
}

// The functions that return a bool set errno when they fail. This one leaves out the file's first `skipped` bytes.
static bool write_values(int fd, struct values values, size_t skipped) {
  for (size_t i = 0; i < values.count; i++) {
    const kiln_tensor *tensor = &values.items[i]->tensor;
    struct futhark_header header = header_of(tensor);
    struct span whole_header = {&header, futhark_header_bytes(tensor->rank)};
    struct span parts[] = {span_piece(whole_header, i ? 0 : skipped, SIZE_MAX),
                           {tensor->data, value_bytes(values.items[i])}};
    if (!file_write_all(fd, parts, COUNT_OF(parts))) return false;
  }
  return true;
}

static bool fail_and_truncate(int fd, off_t size) {
  int cause = errno;
  if (ftruncate(fd, size) == 0) errno = cause;
  return false;
}

// Asks the file system, which alone knows of quotas, and leaves the file's contents as they are.
static bool has_room(int fd, const struct stat *old, struct values values) {
  uint64_t size = 0;
  for (size_t i = 0; i < values.count; i++) {
    size += futhark_header_bytes(values.items[i]->tensor.rank) + value_bytes(values.items[i]);
  }
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  if (size <= (uint64_t)old->st_blocks * S_BLKSIZE) return true;
  if (fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) == 0 || errno == EOPNOTSUPP) return true;
  return fail_and_truncate(fd, old->st_size); // Gives back what was set aside.
}

// The old contents go before the new ones come. Writing over them would be faster, but a power cut could then leave a
// mixture of the two that reads as valid.
static bool refill(int fd, const struct stat *old, struct values values) {
  if (!values.count) return ftruncate(fd, 0) == 0;
  if (old->st_size && !has_room(fd, old, values)) return false;
  if (!file_write_all(fd, &(struct span){unfinished, sizeof unfinished}, 1)) return false;
  bool is_whole = (!old->st_size || ftruncate(fd, sizeof unfinished) == 0) &&
                  write_values(fd, values, sizeof unfinished) &&
                  pwrite(fd, &(uint8_t){FUTHARK_VERSION}, 1, offsetof(struct futhark_header, version)) == 1;
  return is_whole || fail_and_truncate(fd, old->st_size ? sizeof unfinished : 0);
}

// Only a file's sole opener can get a write lease on it.
static bool is_sole_opener(int fd) {
  // Anyone who opens the file during the lease raises a signal here. SIGIO would end the process.
  return fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_WRLCK) == 0 && fcntl(fd, F_SETLEASE, F_UNLCK) == 0;
}

// Whether there is anything to protect, and a new file under the same name would pass for this one.
static bool is_replaceable(int fd, const struct stat *old) {
  return old->st_size && old->st_nlink == 1 && flistxattr(fd, NULL, 0) <= 0 && is_sole_opener(fd);
}

static bool replace(const char *path, const struct stat *old, struct values values) {
  char resolved[PATH_MAX];
  struct file_draft draft;
  if (!realpath(path, resolved) || !file_draft_begin(&draft, resolved, S_IRUSR | S_IWUSR)) return false;
  bool is_whole = fchown(draft.fd, old->st_uid, old->st_gid) == 0 &&
                  fchmod(draft.fd, old->st_mode & ACCESSPERMS) == 0 && write_values(draft.fd, values, 0);
  // A plain rename over a file makes ext4 start writing to the disk, which costs half as much again.
  bool is_swapped = is_whole && renameat2(AT_FDCWD, draft.temporary, AT_FDCWD, resolved, RENAME_EXCHANGE) == 0;
  return file_draft_end(&draft, resolved, is_whole && !is_swapped) || is_swapped;
}

static bool overwrite(int fd, const char *path, const struct stat *old, struct values values) {
  if (!is_replaceable(fd, old)) return refill(fd, old, values);
  if (replace(path, old, values)) return true;
  // Any other fault is with the folder, the owner or the name, none of which writing in place needs.
  bool is_write_error = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO;
  return !is_write_error && refill(fd, old, values);
}

static sigset_t hold_signals(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return before;
}

static kiln_status cannot(const char *action, const char *path, kiln_error *err) {
  return kiln_fail_errno(err, "Failed to %s %s", action, path);
}

static kiln_status store_new(const char *path, struct values values, kiln_error *err) {
  struct file_draft draft;
  if (!file_draft_begin(&draft, path, DEFFILEMODE)) return cannot("open", path, err);
  return file_draft_end(&draft, path, write_values(draft.fd, values, 0)) ? KILN_OK : cannot("write", path, err);
}

static kiln_status store_in_open_file(int fd, const char *path, struct values values, kiln_error *err) {
  struct stat old;
  if (fstat(fd, &old) != 0) return cannot("open", path, err);
  // A pipe may block for ever, so signals are not held for it.
  if (!S_ISREG(old.st_mode)) return write_values(fd, values, 0) ? KILN_OK : cannot("write", path, err);
  sigset_t before = hold_signals();
  kiln_status status = overwrite(fd, path, &old, values) ? KILN_OK : cannot("write", path, err);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return status;
}

kiln_status futhark_store(const char *path, const struct value *const *values, size_t count, kiln_error *err) {
  struct stat link;
  if (lstat(path, &link) != 0 && errno == ENOENT) {
    sigset_t before = hold_signals();
    kiln_status status = store_new(path, (struct values){values, count}, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
  }
  int fd = TEMP_FAILURE_RETRY(open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, DEFFILEMODE));
  if (fd < 0) return cannot("open", path, err);
  kiln_status status = store_in_open_file(fd, path, (struct values){values, count}, err);
  return close(fd) != 0 && status == KILN_OK ? cannot("write", path, err) : status;
}
