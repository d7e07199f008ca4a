// HTTP/1.1, on http-parser. libevent's own server gathers a whole body before anyone may refuse it or count it.
#include <http_parser.h>
#include <stdlib.h>
#include <string.h>

#include "serve/net/transport.h"

// One call at a time. The parser is paused from the end of its request to the end of its response.
struct http1 {
  http_parser parser;
  struct rpc *rpc;
  struct writer pipelined; // What was read while paused. Nothing more is, until this has been parsed.
  enum { IN_NOTHING, IN_NAME, IN_VALUE } in;
  bool in_body, is_last;
};

static struct http1 *http1_of(const http_parser *parser) { return ((struct connection *)parser->data)->session; }

// ---- Receiving ----

static int on_begin(http_parser *parser) {
  struct http1 *http1 = http1_of(parser);
  if (!(http1->rpc = rpc_open(parser->data))) return -1;
  rpc_header_append(http1->rpc, ":path", sizeof ":path");
  http1->in = IN_VALUE;
  return 0;
}

// The parser reports an empty value too, so names and values alternate.
static int append(http_parser *parser, bool is_name, const char *text, size_t size) {
  struct http1 *http1 = http1_of(parser);
  if (http1->in == IN_NOTHING) return 0; // A trailer.
  if (is_name != (http1->in == IN_NAME)) rpc_header_append(http1->rpc, "", 1);
  http1->in = is_name ? IN_NAME : IN_VALUE;
  rpc_header_append(http1->rpc, text, size);
  return memchr(text, 0, size) ? -1 : 0;
}

static int on_name(http_parser *parser, const char *text, size_t size) { return append(parser, true, text, size); }
static int on_value(http_parser *parser, const char *text, size_t size) { return append(parser, false, text, size); }

static int on_headers_complete(http_parser *parser) {
  struct connection *c = parser->data;
  struct http1 *http1 = c->session;
  struct rpc *rpc = http1->rpc;
  const char *verb = http_method_str(parser->method);
  rpc_header_append(rpc, "\0:method", sizeof "\0:method");
  rpc_header_append(rpc, verb, strlen(verb) + 1);
  http1->in = IN_NOTHING;
  http1->in_body = !(parser->flags & F_CHUNKED);
  http1->is_last |= !http_should_keep_alive(parser);
  parser->upgrade = 0; // An offer of HTTP/2 is declined by ignoring it.
  rpc_admit(rpc);
  const char *expect = rpc_header(rpc, "expect");
  if (rpc->decided || !expect || strcasecmp(expect, "100-continue") != 0) return 0;
  return evbuffer_add_printf(c->output, "HTTP/1.1 100 Continue\r\n\r\n") > 0 ? 0 : -1;
}

static int on_body(http_parser *parser, const char *data, size_t size) {
  intake_receive(http1_of(parser)->rpc, data, size);
  return 0;
}

static int on_complete(http_parser *parser) {
  http1_of(parser)->in_body = false;
  http_parser_pause(parser, 1);
  intake_end(http1_of(parser)->rpc);
  return 0;
}

static bool receive(struct connection *c, const char *data, size_t size) {
  static const http_parser_settings callbacks = {
      .on_message_begin = on_begin,
      .on_url = on_value,
      .on_header_field = on_name,
      .on_header_value = on_value,
      .on_headers_complete = on_headers_complete,
      .on_body = on_body,
      .on_message_complete = on_complete,
  };
  struct http1 *http1 = c->session;
  size_t parsed = http_parser_execute(&http1->parser, &callbacks, data, size);
  enum http_errno problem = HTTP_PARSER_ERRNO(&http1->parser);
  if (problem == HPE_PAUSED && parsed < size) {
    write_bytes(&http1->pipelined, data + parsed, size - parsed);
    connection_listen(c, false);
    return !http1->pipelined.failed;
  }
  if (problem == HPE_OK || problem == HPE_PAUSED) return true;
  if (!http1->rpc && !(http1->rpc = rpc_open(c))) return false;
  kiln_error err;
  error_set(&err, KILN_INVALID_ARGUMENT, "the request is not HTTP/1.1: %s", http_errno_description(problem));
  rpc_abort(http1->rpc, problem == HPE_HEADER_OVERFLOW ? 431 : 0, &err);
  return true;
}

static struct iovec landing(struct connection *c) {
  struct http1 *http1 = c->session;
  return http1->rpc && http1->in_body ? intake_landing(http1->rpc) : (struct iovec){0};
}

static void consumed(struct rpc *rpc, size_t size) { (void)rpc, (void)size; }

// ---- Sending ----

static void reset(struct rpc *rpc) {
  struct connection *c = rpc->connection;
  ((struct http1 *)c->session)->rpc = NULL;
  c->finishing = true;
  rpc_detach(rpc);
}

static bool add_text(struct evbuffer *output, const char *text) {
  return evbuffer_add(output, text, strlen(text)) == 0;
}

static void respond(struct rpc *rpc) {
  if (!rpc->concluded || rpc->responding) return;
  rpc->responding = true;
  struct http1 *http1 = rpc->connection->session;
  struct evbuffer *output = rpc->connection->output;
  http1->is_last |= !rpc->intake.client_done;
  struct response_fields fields;
  response_head(rpc, &fields);
  const char *reason = http_status_str((enum http_status)rpc->outcome.http_status);
  bool written = evbuffer_add_printf(output, "HTTP/1.1 %s %s", fields.values[0], reason) > 0;
  for (size_t i = 1; i < fields.count; i++) {
    written = written && add_text(output, "\r\n") && add_text(output, fields.names[i]) && add_text(output, ": ") &&
              add_text(output, fields.values[i]);
  }
  if (http1->is_last || http1->parser.http_minor == 0) {
    written = written && add_text(output, http1->is_last ? "\r\nconnection: close" : "\r\nconnection: keep-alive");
  }
  if (!written || !add_text(output, "\r\n\r\n")) reset(rpc);
}

static bool take_next_call(struct connection *c) {
  struct http1 *http1 = c->session;
  rpc_detach(http1->rpc);
  http1->rpc = NULL;
  if ((c->finishing = http1->is_last)) return true;
  http_parser_pause(&http1->parser, 0);
  connection_listen(c, true);
  struct writer pipelined = http1->pipelined;
  http1->pipelined = (struct writer){0};
  bool received = !pipelined.size || receive(c, pipelined.data, pipelined.size);
  writer_free(&pipelined);
  return received;
}

static bool produce(struct connection *c) {
  struct rpc *rpc = ((struct http1 *)c->session)->rpc;
  size_t waiting = evbuffer_get_length(c->output);
  if (!rpc || !rpc->responding || waiting >= OUTPUT_HIGH_WATER) return true;
  if (!outbox_move(rpc, smaller(rpc->outbox_size, OUTPUT_HIGH_WATER))) return false;
  return rpc->outbox_size || take_next_call(c);
}

static void drain(struct connection *c) {
  struct http1 *http1 = c->session;
  http1->is_last = true;
  c->finishing |= !http1->rpc;
}

// ---- Sessions ----

static bool open_session(struct connection *c) {
  struct http1 *http1 = c->session = calloc(1, sizeof *http1);
  if (!http1) return false;
  http_parser_init(&http1->parser, HTTP_REQUEST);
  http1->parser.data = c;
  return true;
}

static void close_session(struct connection *c) {
  struct http1 *http1 = c->session;
  if (http1) writer_free(&http1->pipelined);
  free(http1);
}

const struct wire http1_wire = {open_session, close_session, receive, landing, produce,
                                drain,        respond,       reset,   consumed};
