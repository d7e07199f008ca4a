// The load client's unary gRPC calls. Requests reach the socket from the file's own bytes.
#include <nghttp2/nghttp2.h>
#include <string.h>

#include "load.h"

enum { PREFIX_BYTES = 5, FRAME_HEADER_BYTES = 9, WINDOW = 1 << 30, LARGEST_FRAME = 1 << 20, MAX_HEADERS = 32 };

static struct lane *lane_of(nghttp2_session *session, int32_t stream_id) {
  return nghttp2_session_get_stream_user_data(session, stream_id);
}

static size_t unsent(const struct lane *lane) { return PREFIX_BYTES + step_of(lane)->request.bytes.size - lane->sent; }

static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t stream_id, int32_t connection_window,
                                 int32_t stream_window, uint32_t peer_limit, void *link) {
  (void)type, (void)connection_window, (void)stream_window, (void)peer_limit, (void)link;
  size_t size = unsent(lane_of(session, stream_id));
  return size < LARGEST_FRAME ? (ssize_t)size : LARGEST_FRAME;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is nghttp2's.
static ssize_t plan_data(nghttp2_session *session, int32_t stream_id, uint8_t *unused, size_t most, uint32_t *flags,
                         nghttp2_data_source *source, void *link) {
  (void)session, (void)stream_id, (void)unused, (void)link;
  size_t size = unsent(source->ptr);
  *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (size <= most ? NGHTTP2_DATA_FLAG_EOF : 0);
  return (ssize_t)(size <= most ? size : most);
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header, size_t size,
                     nghttp2_data_source *source, void *link) {
  (void)session, (void)frame;
  struct lane *lane = source->ptr;
  struct evbuffer *output = ((struct link *)link)->output;
  struct span request = step_of(lane)->request.bytes;
  const uint8_t prefix[PREFIX_BYTES] = {0, (uint8_t)(request.size >> 24), (uint8_t)(request.size >> 16),
                                        (uint8_t)(request.size >> 8), (uint8_t)request.size};
  evbuffer_add(output, header, FRAME_HEADER_BYTES);
  for (; size && lane->sent < PREFIX_BYTES; size--) evbuffer_add(output, &prefix[lane->sent++], 1);
  if (size) evbuffer_add_reference(output, (const char *)request.data + lane->sent - PREFIX_BYTES, size, NULL, NULL);
  lane->sent += size;
  return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *link) {
  (void)name_size, (void)value_size, (void)flags, (void)link;
  struct lane *lane = lane_of(session, frame->hd.stream_id);
  if (strcmp((const char *)name, "grpc-status") == 0) {
    lane->succeeded = strcmp((const char *)value, "0") == 0 && lane->prefix_received == PREFIX_BYTES;
  }
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data, size_t size,
                   void *link) {
  (void)flags, (void)link;
  struct lane *lane = lane_of(session, stream_id);
  for (; size && lane->prefix_received < PREFIX_BYTES; size--, data++) lane->prefix_received++;
  lane_receive(lane, data, size);
  return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code, void *link) {
  (void)code, (void)link;
  lane_finish(lane_of(session, stream_id));
  return 0;
}

static void open_session(struct link *link) {
  nghttp2_session_callbacks *callbacks;
  require(nghttp2_session_callbacks_new(&callbacks) == 0, "out of memory");
  nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
  require(nghttp2_session_client_new((nghttp2_session **)&link->session, callbacks, link) == 0, "out of memory");
  nghttp2_session_callbacks_del(callbacks);
  const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
                                             {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME}};
  nghttp2_submit_settings(link->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings));
  nghttp2_session_set_local_window_size(link->session, NGHTTP2_FLAG_NONE, 0, WINDOW);
}

static nghttp2_nv pair(const char *name, const char *value) {
  return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

static void send_request(struct lane *lane) {
  const struct load *load = lane->link->load;
  nghttp2_nv pairs[MAX_HEADERS] = {
      pair(":method", "POST"),         pair(":scheme", "http"), pair(":path", step_of(lane)->path),
      pair(":authority", "localhost"), pair("te", "trailers"),  pair("content-type", "application/grpc"),
  };
  size_t count = 6;
  require(count + load->headers.count <= MAX_HEADERS, "too many headers");
  for (size_t i = 0; i < load->headers.count; i++) {
    pairs[count++] = pair(load->headers.items[i].name, load->headers.items[i].value);
  }
  nghttp2_data_provider body = {.source.ptr = lane, .read_callback = plan_data};
  require(nghttp2_submit_request(lane->link->session, NULL, pairs, count, &body, lane) > 0, "cannot start a call");
}

static void receive(struct link *link, const char *data, size_t size) {
  require(nghttp2_session_mem_recv(link->session, (const uint8_t *)data, size) >= 0, "the server breaks HTTP/2");
}

static void produce(struct link *link) {
  const uint8_t *data;
  for (ssize_t size; (size = nghttp2_session_mem_send(link->session, &data)) > 0;) {
    evbuffer_add(link->output, data, (size_t)size);
  }
}

const struct protocol grpc_protocol = {open_session, send_request, receive, produce};
