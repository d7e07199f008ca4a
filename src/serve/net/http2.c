// HTTP/2, on nghttp2.
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <string.h>

#include "serve/net/transport.h"

enum {
  MAX_STREAMS = 256,
  STREAM_WINDOW = 4 << 20,
  CONNECTION_WINDOW = 64 << 20, // Given back at once: each stream is held back by itself.
  LARGEST_FRAME_IN = 4 << 20,
  LARGEST_FRAME_OUT = 256 << 10,
  FRAME_HEADER_BYTES = 9,
  QUEUED_FRAME_LIMIT = 16 * MAX_STREAMS, // Only a client that provokes frames and reads none gets here.
};

struct http2 {
  nghttp2_session *session;
  int32_t data_stream; // Of the DATA frame being received.
  size_t data_left;
};

static nghttp2_session *session_of(const struct connection *c) { return ((struct http2 *)c->session)->session; }

static struct rpc *rpc_of(nghttp2_session *session, int32_t stream_id) {
  return nghttp2_session_get_stream_user_data(session, stream_id);
}

static bool ends_stream(const nghttp2_frame *frame) {
  return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
         frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static bool opens_call(const nghttp2_frame *frame) {
  return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

// ---- Receiving ----

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *header, void *connection) {
  (void)session;
  struct http2 *http2 = ((struct connection *)connection)->session;
  http2->data_stream = header->stream_id;
  http2->data_left = header->type == NGHTTP2_DATA && !(header->flags & NGHTTP2_FLAG_PADDED) ? header->length : 0;
  return 0;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
  if (!opens_call(frame)) return 0;
  struct rpc *rpc = rpc_open(connection);
  if (!rpc) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  rpc->stream_id = frame->hd.stream_id;
  return nghttp2_session_set_stream_user_data(session, rpc->stream_id, rpc);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *connection) {
  (void)flags, (void)connection;
  struct rpc *rpc = rpc_of(session, frame->hd.stream_id);
  if (!rpc || !opens_call(frame)) return 0;
  rpc_header_append(rpc, name, name_size + 1); // nghttp2 ends each with a zero byte, and allows no other.
  rpc_header_append(rpc, value, value_size + 1);
  return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data, size_t size,
                   void *connection) {
  (void)flags;
  struct http2 *http2 = ((struct connection *)connection)->session;
  http2->data_left -= smaller(size, http2->data_left);
  struct rpc *rpc = rpc_of(session, stream_id);
  if (rpc) intake_receive(rpc, (const char *)data, size);
  return nghttp2_session_consume_connection(session, size) == 0 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
  (void)connection;
  struct rpc *rpc = rpc_of(session, frame->hd.stream_id);
  if (rpc && opens_call(frame)) rpc_admit(rpc);
  if (rpc && ends_stream(frame)) intake_end(rpc);
  return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t code, void *connection) {
  (void)code, (void)connection;
  struct rpc *rpc = rpc_of(session, stream_id);
  if (rpc) rpc_detach(rpc);
  return 0;
}

static bool receive(struct connection *c, const char *data, size_t size) {
  return nghttp2_session_mem_recv(session_of(c), (const uint8_t *)data, size) >= 0 &&
         nghttp2_session_get_outbound_queue_size(session_of(c)) < QUEUED_FRAME_LIMIT;
}

static struct iovec landing(struct connection *c) {
  struct http2 *http2 = c->session;
  struct rpc *rpc = http2->data_left ? rpc_of(http2->session, http2->data_stream) : NULL;
  struct iovec place = rpc ? intake_landing(rpc) : (struct iovec){0};
  return (struct iovec){place.iov_base, smaller(place.iov_len, http2->data_left)};
}

static void consumed(struct rpc *rpc, size_t size) {
  nghttp2_session_consume_stream(session_of(rpc->connection), rpc->stream_id, size);
}

// ---- Sending ----

static size_t to_pairs(const struct response_fields *fields, nghttp2_nv *out) {
  for (size_t i = 0; i < fields->count; i++) {
    out[i] = (nghttp2_nv){(uint8_t *)fields->names[i], (uint8_t *)fields->values[i], strlen(fields->names[i]),
                          strlen(fields->values[i]), NGHTTP2_NV_FLAG_NONE};
  }
  return fields->count;
}

static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t stream_id, int32_t connection_window,
                                 int32_t stream_window, uint32_t peer_limit, void *connection) {
  (void)type, (void)connection_window, (void)stream_window, (void)peer_limit, (void)connection; // nghttp2 applies them.
  struct rpc *rpc = rpc_of(session, stream_id);
  return rpc && rpc->outbox_size ? (ssize_t)smaller(rpc->outbox_size, LARGEST_FRAME_OUT) : 1;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the type is nghttp2's.
static ssize_t plan_data(nghttp2_session *session, int32_t stream_id, uint8_t *unused, size_t most, uint32_t *flags,
                         nghttp2_data_source *source, void *connection) {
  (void)unused, (void)source, (void)connection;
  struct rpc *rpc = rpc_of(session, stream_id);
  if (!rpc || (!rpc->outbox_size && !rpc->concluded)) return NGHTTP2_ERR_DEFERRED;
  *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  if (rpc->outbox_size > most || !rpc->concluded) return (ssize_t)smaller(rpc->outbox_size, most);
  *flags |= NGHTTP2_DATA_FLAG_EOF;
  if (rpc->is_grpc) {
    struct response_fields fields;
    nghttp2_nv pairs[RESPONSE_MAX_FIELDS];
    fields.count = 0;
    response_add_trailers(rpc, &fields);
    if (nghttp2_submit_trailer(session, stream_id, pairs, to_pairs(&fields, pairs)) != 0) {
      return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
  }
  return (ssize_t)rpc->outbox_size;
}

// Always follows plan_data() at once.
static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header, size_t size,
                     nghttp2_data_source *source, void *connection) {
  (void)source;
  struct connection *c = connection;
  if (evbuffer_add(c->output, header, FRAME_HEADER_BYTES) != 0 ||
      !outbox_move(rpc_of(session, frame->hd.stream_id), size)) {
    return NGHTTP2_ERR_CALLBACK_FAILURE;
  }
  return evbuffer_get_length(c->output) < OUTPUT_HIGH_WATER ? 0 : NGHTTP2_ERR_PAUSE;
}

// A client that has its answer need not send the rest of its request.
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
  (void)connection;
  if (!ends_stream(frame) || nghttp2_session_get_stream_remote_close(session, frame->hd.stream_id)) return 0;
  return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_NO_ERROR);
}

static void reset(struct rpc *rpc) {
  nghttp2_session *session = session_of(rpc->connection);
  nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, rpc->stream_id, NGHTTP2_CANCEL);
  nghttp2_session_set_stream_user_data(session, rpc->stream_id, NULL);
  rpc_detach(rpc);
}

static void respond(struct rpc *rpc) {
  nghttp2_session *session = session_of(rpc->connection);
  if (rpc->responding) {
    nghttp2_session_resume_data(session, rpc->stream_id);
    return;
  }
  if (!rpc->is_grpc && !rpc->concluded) return;
  rpc->responding = true;
  struct response_fields fields;
  nghttp2_nv pairs[RESPONSE_MAX_FIELDS];
  response_head(rpc, &fields);
  bool has_body = rpc->outbox_size || !rpc->concluded;
  if (rpc->is_grpc && !has_body) response_add_trailers(rpc, &fields);
  nghttp2_data_provider body = {.read_callback = plan_data};
  if (nghttp2_submit_response(session, rpc->stream_id, pairs, to_pairs(&fields, pairs), has_body ? &body : NULL) != 0) {
    reset(rpc);
  }
}

static bool produce(struct connection *c) {
  nghttp2_session *session = session_of(c);
  while (evbuffer_get_length(c->output) < OUTPUT_HIGH_WATER) {
    const uint8_t *data;
    ssize_t size = nghttp2_session_mem_send(session, &data);
    if (size == 0) break;
    if (size < 0 || evbuffer_add(c->output, data, (size_t)size) != 0) return false;
  }
  c->finishing = !nghttp2_session_want_read(session) && !nghttp2_session_want_write(session);
  return true;
}

static void drain(struct connection *c) {
  nghttp2_session *session = session_of(c);
  int32_t last = nghttp2_session_get_last_proc_stream_id(session);
  nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE, last, NGHTTP2_NO_ERROR, NULL, 0);
}

// ---- Sessions ----

static bool create_session(struct connection *c, nghttp2_session_callbacks *callbacks, nghttp2_option *options) {
  nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
  nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
  nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
  nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  struct http2 *http2 = c->session;
  if (nghttp2_session_server_new2(&http2->session, callbacks, c, options) != 0) return false;
  const nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME_IN},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEADER_LIMIT},
  };
  return nghttp2_submit_settings(http2->session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
         nghttp2_session_set_local_window_size(http2->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) == 0;
}

static bool open_session(struct connection *c) {
  nghttp2_session_callbacks *callbacks = NULL;
  nghttp2_option *options = NULL;
  bool opened = (c->session = calloc(1, sizeof(struct http2))) && nghttp2_session_callbacks_new(&callbacks) == 0 &&
                nghttp2_option_new(&options) == 0 && create_session(c, callbacks, options);
  nghttp2_option_del(options);
  nghttp2_session_callbacks_del(callbacks);
  return opened;
}

static void close_session(struct connection *c) {
  if (c->session) nghttp2_session_del(session_of(c));
  free(c->session);
}

const struct wire http2_wire = {open_session, close_session, receive, landing, produce,
                                drain,        respond,       reset,   consumed};
