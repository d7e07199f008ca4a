// The load client's POSTs over HTTP/1.1.
#include <http_parser.h>

#include "load.h"

static int on_body(http_parser *parser, const char *data, size_t size) {
  lane_receive(parser->data, data, size);
  return 0;
}

static int on_complete(http_parser *parser) {
  struct lane *lane = parser->data;
  lane->succeeded = parser->status_code == HTTP_STATUS_OK;
  lane_finish(lane);
  return 0;
}

static void open_session(struct link *link) {
  link->session = ARENA_NEW(&link->load->arena, http_parser, 1);
  require(link->session, "out of memory");
  http_parser_init(link->session, HTTP_RESPONSE);
}

static void send_request(struct lane *lane) {
  const struct link *link = lane->link;
  const struct step *step = step_of(lane);
  ((http_parser *)link->session)->data = lane;
  evbuffer_add_printf(link->output, "POST %s HTTP/1.1\r\nhost: localhost\r\n", step->path);
  for (size_t i = 0; i < link->load->headers.count; i++) {
    evbuffer_add_printf(link->output, "%s: %s\r\n", link->load->headers.items[i].name,
                        link->load->headers.items[i].value);
  }
  evbuffer_add_printf(link->output, "content-length: %zu\r\n\r\n", step->request.bytes.size);
  evbuffer_add_reference(link->output, step->request.bytes.data, step->request.bytes.size, NULL, NULL);
}

static void receive(struct link *link, const char *data, size_t size) {
  static const http_parser_settings callbacks = {.on_body = on_body, .on_message_complete = on_complete};
  require(http_parser_execute(link->session, &callbacks, data, size) == size, "the server breaks HTTP/1.1");
}

static void produce(struct link *link) { (void)link; }

const struct protocol http_protocol = {open_session, send_request, receive, produce};
