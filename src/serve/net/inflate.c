#define ZLIB_CONST
#include <limits.h>
#include <zlib.h>

#include "serve/net/transport.h"

enum { GZIP_OR_ZLIB = 32, FIRST_GUESS_RATIO = 4, SMALLEST_GUESS = 1024 };

static kiln_status inflate_all(z_stream *stream, struct span input, size_t limit, struct block **out, kiln_error *err) {
  size_t read = 0, written = 0;
  for (int result = Z_OK; result != Z_STREAM_END || read < input.size;) {
    if (result == Z_STREAM_END) inflateReset(stream); // gzip members may follow one another.
    if (written == (*out)->size) TRY(block_grow(out, written, smaller(2 * written, limit + 1), err));
    stream->next_in = (const Bytef *)input.data + read;
    stream->next_out = (Bytef *)(*out)->data + written;
    stream->avail_in = (uInt)smaller(input.size - read, UINT_MAX);
    stream->avail_out = (uInt)smaller((*out)->size - written, UINT_MAX);
    result = inflate(stream, Z_NO_FLUSH);
    read = (size_t)(stream->next_in - (const Bytef *)input.data);
    written = (size_t)(stream->next_out - (Bytef *)(*out)->data);
    if (written > limit) {
      return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the request inflates past the limit of %zu bytes", limit);
    }
    if (result == Z_MEM_ERROR) return kiln_no_memory(err);
    if (result != Z_OK && result != Z_STREAM_END) {
      return kiln_fail(err, KILN_INVALID_ARGUMENT, "cannot inflate the request: %s",
                       stream->msg ? stream->msg : "it is truncated");
    }
  }
  (*out)->size = written;
  return KILN_OK;
}

kiln_status inflate_request(struct block *compressed, size_t limit, struct block **out, kiln_error *err) {
  size_t guess = smaller(FIRST_GUESS_RATIO * compressed->size + SMALLEST_GUESS, limit + 1);
  TRY(block_create(compressed->budget, guess, out, err));
  z_stream stream = {0};
  kiln_status status = inflateInit2(&stream, MAX_WBITS + GZIP_OR_ZLIB) == Z_OK
                           ? inflate_all(&stream, block_span(compressed), limit, out, err)
                           : kiln_no_memory(err);
  inflateEnd(&stream);
  if (status == KILN_OK) return status;
  block_release(*out);
  *out = NULL;
  return status;
}
