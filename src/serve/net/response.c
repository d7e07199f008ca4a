// What a call's outcome looks like in gRPC and in HTTP.
#include <stdio.h>
#include <string.h>

#include "serve/net/text.h"
#include "serve/net/transport.h"

static const struct {
  const char *name, *number;
  int http_status;
} statuses[RPC_STATUS_COUNT] = {
    {"OK", "0", 200},
    {"CANCELLED", "1", 400},
    {"UNKNOWN", "2", 500},
    {"INVALID_ARGUMENT", "3", 400},
    {"DEADLINE_EXCEEDED", "4", 504},
    {"NOT_FOUND", "5", 404},
    {"ALREADY_EXISTS", "6", 400},
    {"PERMISSION_DENIED", "7", 403},
    {"RESOURCE_EXHAUSTED", "8", 429},
    {"FAILED_PRECONDITION", "9", 400},
    {"ABORTED", "10", 409},
    {"OUT_OF_RANGE", "11", 400},
    {"UNIMPLEMENTED", "12", 501},
    {"INTERNAL", "13", 500},
    {"UNAVAILABLE", "14", 503},
    {"DATA_LOSS", "15", 500},
    {"UNAUTHENTICATED", "16", 401},
};

const char *rpc_status_name(size_t status) { return statuses[status].name; }
int http_status_for(kiln_status status) { return statuses[status].http_status; }

static const char *message_of(const struct rpc *rpc) {
  return rpc->outcome.message ? rpc->outcome.message : "out of memory";
}

static void add(struct response_fields *fields, const char *name, const char *value) {
  if (fields->count == RESPONSE_MAX_FIELDS) return;
  fields->names[fields->count] = name;
  fields->values[fields->count++] = value;
}

void response_add_trailers(const struct rpc *rpc, struct response_fields *out) {
  add(out, "grpc-status", statuses[rpc->outcome.status].number);
  if (rpc->outcome.status == KILN_OK) return;
  char *next = out->message;
  for (const char *text = message_of(rpc); *text; text++) {
    bool is_plain = *text >= ' ' && *text <= '~' && *text != '%' && (*text != ' ' || (text[1] && next > out->message));
    next += sprintf(next, is_plain ? "%c" : "%%%02X", (uint8_t)*text);
  }
  *next = '\0';
  add(out, "grpc-message", out->message);
}

static void replace_body_by_error(struct rpc *rpc) {
  struct reply reply = {0};
  struct outgoing *outgoing;
  outbox_clear(rpc);
  write_text(&reply.bytes, "{\"error\":");
  write_json_string(&reply.bytes, message_of(rpc));
  write_text(&reply.bytes, "}");
  if (outgoing_create(rpc, &reply, &outgoing, NULL) == KILN_OK) outbox_put(rpc, outgoing);
}

static void add_http_fields(struct rpc *rpc, struct response_fields *out) {
  bool has_type = false;
  if (rpc->outcome.status != KILN_OK) {
    replace_body_by_error(rpc);
    if (rpc->outcome.status == KILN_UNAUTHENTICATED) add(out, "www-authenticate", "Bearer");
  } else {
    for (const char *name = NULL, *value; (name = header_next(&rpc->reply_headers, name, &value));) {
      add(out, name, value);
      has_type |= strcmp(name, "content-type") == 0;
    }
  }
  if (!has_type) add(out, "content-type", "application/json");
  snprintf(out->length, sizeof out->length, "%zu", rpc->outbox_size);
  add(out, "content-length", out->length);
  const char *verb = rpc_header(rpc, ":method");
  if (verb && strcmp(verb, "HEAD") == 0) outbox_clear(rpc);
}

void response_head(struct rpc *rpc, struct response_fields *out) {
  out->count = 0;
  if (rpc->is_grpc) {
    add(out, ":status", "200");
    add(out, "content-type", "application/grpc");
    add(out, "grpc-accept-encoding", "identity,deflate,gzip");
  } else {
    snprintf(out->status, sizeof out->status, "%d", rpc->outcome.http_status);
    add(out, ":status", out->status);
    add_http_fields(rpc, out);
  }
}
