// kiln-echo: the least that a gRPC server can do. It returns each small request's bytes, on one connection at a time,
// with blocking reads and no event loop.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"

#define PAIR(name, value) {(uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, 0}

static struct writer request;

static ssize_t read_reply(nghttp2_session *session, int32_t stream_id, uint8_t *out, size_t most, uint32_t *flags,
                          nghttp2_data_source *source, void *unused) {
  (void)source, (void)unused;
  size_t size = request.size;
  if (size > most) return NGHTTP2_ERR_CALLBACK_FAILURE;
  memcpy(out, request.data, size);
  request.size = 0;
  *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  nghttp2_submit_trailer(session, stream_id, (nghttp2_nv[]){PAIR("grpc-status", "0")}, 1);
  return (ssize_t)size;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data, size_t size,
                   void *unused) {
  (void)session, (void)flags, (void)stream_id, (void)unused;
  write_bytes(&request, data, size);
  return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *unused) {
  (void)unused;
  if (frame->hd.type != NGHTTP2_DATA || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) return 0;
  const nghttp2_nv head[] = {PAIR(":status", "200"), PAIR("content-type", "application/grpc")};
  return nghttp2_submit_response(session, frame->hd.stream_id, head, COUNT_OF(head),
                                 &(nghttp2_data_provider){.read_callback = read_reply});
}

static void serve(int fd, const nghttp2_session_callbacks *callbacks) {
  static uint8_t input[1 << 16];
  struct writer output = {0};
  nghttp2_session *session;
  if (nghttp2_session_server_new(&session, callbacks, NULL) != 0) return;
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, NULL, 0);
  for (ssize_t size; (size = read(fd, input, sizeof input)) > 0; output.size = 0) {
    if (nghttp2_session_mem_recv(session, input, (size_t)size) < 0) break;
    for (const uint8_t *data; (size = nghttp2_session_mem_send(session, &data)) > 0;) {
      write_bytes(&output, data, (size_t)size);
    }
    if (output.size && send(fd, output.data, output.size, MSG_NOSIGNAL) < 0) break;
  }
  nghttp2_session_del(session);
  writer_free(&output);
}

int main(void) {
  struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof name;
  int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  nghttp2_session_callbacks *callbacks;
  if (listener < 0 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      bind(listener, (struct sockaddr *)&name, size) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, (struct sockaddr *)&name, &size) != 0 || nghttp2_session_callbacks_new(&callbacks) != 0) {
    perror("kiln-echo");
    return 1;
  }
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  printf("127.0.0.1:%d\n", ntohs(name.sin_port));
  fflush(stdout);
  for (int fd; (fd = accept(listener, NULL, NULL)) >= 0; close(fd)) serve(fd, callbacks);
  return 1;
}
