// The HTTP paths, and the JSON of every reply but inference's.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "import/json.h"
#include "serve/inference/protocols.h"
#include "serve/inference/queries.h"
#include "serve/net/text.h"

// ---- Paths ----

// In a pattern, * is a model's name, and # is "/versions/N" or nothing. An endpoint with no query is inference.
static const struct endpoint {
  const char *verb, *pattern;
  const struct query_kind *query;
} endpoints[] = {
    {"POST", "/v2/models/*#/infer", NULL},
    {"GET", "/v2/health/live", &server_live},
    {"GET", "/v2/health/ready", &server_ready},
    {"GET", "/v2", &server_metadata},
    {"GET", "/v2/models/stats", &model_statistics},
    {"GET", "/v2/models/*#", &model_metadata},
    {"GET", "/v2/models/*#/ready", &model_ready},
    {"GET", "/v2/models/*#/config", &model_config},
    {"GET", "/v2/models/*#/stats", &model_statistics},
    {"POST", "/v2/repository/index", &repository_index},
    {"POST", "/v2/repository/models/*/load", &model_load},
    {"POST", "/v2/repository/models/*/unload", &model_unload},
};

struct match {
  const struct endpoint *endpoint;
  struct span name, version;
};

static bool take_segment(const char **path, struct span *out) {
  *out = (struct span){*path, strcspn(*path, "/?")};
  *path += out->size;
  return out->size;
}

static bool matches(const char *pattern, const char *path, struct match *out) {
  static const char versions[] = "/versions/";
  out->name = out->version = (struct span){"", 0};
  for (; *pattern; pattern++) {
    if (*pattern == '#' && strncmp(path, versions, strlen(versions)) == 0) {
      path += strlen(versions);
      if (!take_segment(&path, &out->version)) return false;
    } else if (*pattern == '*' ? !take_segment(&path, &out->name) : *pattern != '#' && *pattern != *path++) {
      return false;
    }
  }
  path += *path == '/';
  return !*path || *path == '?';
}

static struct match match_path(const struct rpc *rpc) {
  const char *path = rpc_header(rpc, ":path");
  struct match match = {endpoints, {0}, {0}};
  for (; match.endpoint < endpoints + COUNT_OF(endpoints); match.endpoint++) {
    if (matches(match.endpoint->pattern, path, &match)) return match;
  }
  return (struct match){0};
}

static kiln_status percent_decode(struct span segment, struct arena *arena, const char **out, kiln_error *err) {
  char *next = ARENA_NEW(arena, char, segment.size + 1);
  if (!(*out = next)) return kiln_no_memory(err);
  for (const char *at = segment.data, *end = at + segment.size; at < end; at++, next++) {
    *next = *at;
    if (*at != '%' || end - at < 3 || !isxdigit((uint8_t)at[1]) || !isxdigit((uint8_t)at[2])) continue;
    *next = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
    if (!*next) return kiln_fail(err, KILN_INVALID_ARGUMENT, "the path holds a zero byte");
    at += 2;
  }
  return KILN_OK;
}

kiln_status http_read_path(const struct rpc *rpc, struct arena *arena, const char **name, const char **version,
                           kiln_error *err) {
  struct match match = match_path(rpc);
  TRY(percent_decode(match.name, arena, name, err));
  return percent_decode(match.version, arena, version, err);
}

// ---- Replies ----

static void write_message(struct writer *out, const ProtobufCMessage *message);

static void write_value(struct writer *out, const ProtobufCFieldDescriptor *field, const void *values, size_t i) {
  switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE: write_message(out, ((ProtobufCMessage *const *)values)[i]); break;
    case PROTOBUF_C_TYPE_STRING: write_json_string(out, ((char *const *)values)[i]); break;
    case PROTOBUF_C_TYPE_BOOL: write_text(out, ((const protobuf_c_boolean *)values)[i] ? "true" : "false"); break;
    case PROTOBUF_C_TYPE_INT32: write_text(out, "%" PRId32, ((const int32_t *)values)[i]); break;
    case PROTOBUF_C_TYPE_ENUM:
      write_json_string(out, protobuf_c_enum_descriptor_get_value(field->descriptor, ((const int *)values)[i])->name);
      break;
    default: write_text(out, "%" PRId64, ((const int64_t *)values)[i]); // No count reaches the sign bit.
  }
}

static void write_field(struct writer *out, const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
  const void *member = (const char *)message + field->offset;
  if (field->label != PROTOBUF_C_LABEL_REPEATED) {
    write_value(out, field, member, 0);
    return;
  }
  size_t count = *(const size_t *)((const char *)message + field->quantifier_offset);
  write_text(out, "[");
  for (size_t i = 0; i < count; i++) {
    if (i) write_text(out, ",");
    write_value(out, field, *(void *const *)member, i);
  }
  write_text(out, "]");
}

static void write_message(struct writer *out, const ProtobufCMessage *message) {
  write_text(out, "{");
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    write_text(out, "%s\"%s\":", i ? "," : "", message->descriptor->fields[i].name);
    write_field(out, message, &message->descriptor->fields[i]);
  }
  write_text(out, "}");
}

static void send_reply(struct rpc *rpc, const struct query *query) {
  if (query->why_not.status != KILN_OK) { // Probes read only the status.
    rpc_fail(rpc, &query->why_not);
    return;
  }
  struct reply reply = {0};
  if (query->kind == &model_ready) {
    write_text(&reply.bytes, "{\"name\":");
    write_json_string(&reply.bytes, query->name);
    write_text(&reply.bytes, ",\"ready\":true}");
  } else if (query->kind == &model_config || query->kind == &repository_index) { // These have no wrapper.
    write_field(&reply.bytes, query->reply, &query->reply->descriptor->fields[0]);
  } else {
    write_message(&reply.bytes, query->reply);
  }
  rpc_reply(rpc, &reply);
}

// ---- Requests ----

static kiln_status read_query(struct rpc *rpc, struct query *query, kiln_error *err) {
  query->kind = match_path(rpc).endpoint->query;
  query->send = send_reply;
  TRY(http_read_path(rpc, &query->request.arena, &query->name, &query->version, err));
  if (!query->request.source->size) return KILN_OK;
  json_t *body;
  TRY(parse_json(block_span(query->request.source), &body, err));
  query->only_ready = json_is_true(json_object_get(body, "ready"));
  query->has_parameters = json_object_size(json_object_get(body, "parameters"));
  json_decref(body);
  return KILN_OK;
}

// Fails the call unless it has this verb.
static bool insist_on(struct rpc *rpc, const char *verb) {
  const char *given = rpc_header(rpc, ":method");
  if (strcmp(strcmp(given, "HEAD") == 0 ? "GET" : given, verb) == 0) return true;
  kiln_error err;
  error_set(&err, KILN_UNIMPLEMENTED, "this path takes %s, not %.16s", verb, given);
  rpc_fail_http(rpc, 405, &err);
  return false;
}

static void receive(struct rpc *rpc, struct block *request) {
  const struct endpoint *endpoint = match_path(rpc).endpoint;
  if (!endpoint) {
    rpc_fail(rpc, &(kiln_error){KILN_NOT_FOUND, "nothing is served at this path"});
  } else if (!insist_on(rpc, endpoint->verb)) {
    return;
  } else if (endpoint->query) {
    query_start(rpc, request, read_query);
  } else {
    http_infer(rpc, request);
  }
}

static void send_metrics(struct rpc *rpc, void *unused) {
  (void)unused;
  kiln_error err;
  struct reply reply = {0};
  if (metrics_write(rpc_service(rpc), &reply.bytes, &err) == KILN_OK) {
    rpc_set_header(rpc, "content-type", "text/plain; version=0.0.4; charset=utf-8");
    rpc_reply(rpc, &reply);
  } else {
    reply_discard(&reply);
    rpc_fail(rpc, &err);
  }
}

static void receive_metrics(struct rpc *rpc, struct block *request) {
  (void)request;
  kiln_error err;
  if (insist_on(rpc, "GET") && rpc_defer(rpc, WORK_WAITS, send_metrics, NULL, &err) != KILN_OK) rpc_fail(rpc, &err);
}

kiln_status http_add(struct repository *repository, kiln_error *err) {
  static const struct rpc_method methods[] = {
      {"/v2/health/", RPC_HTTP, .receive = receive, .open = true},
      {"/v2/", RPC_HTTP, .receive = receive},
      {"/v2", RPC_HTTP, .receive = receive},
      {"/metrics", RPC_HTTP, .receive = receive_metrics},
  };
  return net_add_service(repository->server, methods, COUNT_OF(methods), repository, err);
}
