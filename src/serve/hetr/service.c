// The six methods. A request that is not a message of its type, or finds no room, fails as a gRPC call. Every other
// error is in the reply, which is where the protocol's clients look.
#include "serve/hetr/service.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "serve/hetr/sessions.h"
#include "serve/net/text.h"

enum { SMALL_REQUEST_BYTES = 16 << 10, MANY_RESULTS = 256, MAX_PARTS = 1 << 20 };
static const double decoding_bytes_per_second = 1e9;

struct hetr_service {
  struct sessions sessions;
};

struct call {
  struct turn turn;
  struct rpc *rpc;
  const struct method *method;
  struct block *request;
  struct decoded decoded;
};

struct method {
  const ProtobufCMessageDescriptor *request; // NULL if it does not matter.
  double (*estimate)(const struct session *session, const void *request);
  // Answers the call if it succeeds.
  kiln_status (*answer)(struct call *call, struct session *session, const void *request, kiln_error *err);
  void (*refuse)(struct rpc *rpc, const char *message);
  bool takes_expired;
};

static const char *session_name(const struct rpc *rpc) {
  const char *name = rpc_header(rpc, "kiln-session");
  return name ? name : "";
}

// ---- Replies ----

static void send_reply(struct rpc *rpc, const ProtobufCMessage *message, struct block *const *blocks, size_t count) {
  struct reply reply = {0};
  reply_pack(&reply, message, blocks, count);
  rpc_reply(rpc, &reply);
}

// An empty message is a success.
static void send_status(struct rpc *rpc, const char *message) {
  Hetr__Reply reply = HETR__REPLY__INIT;
  reply.status = !*message;
  reply.message = (char *)message;
  send_reply(rpc, &reply.base, NULL, 0);
}

static kiln_status succeed(struct call *call) {
  send_status(call->rpc, "");
  return KILN_OK;
}

static void send_id(struct rpc *rpc, int32_t id, const char *message) {
  Hetr__ComputationReply reply = HETR__COMPUTATION_REPLY__INIT;
  reply.comp_id = id;
  reply.message = (char *)message;
  send_reply(rpc, &reply.base, NULL, 0);
}

static void send_no_id(struct rpc *rpc, const char *message) { send_id(rpc, -1, message); }

// ---- Calls ----

static kiln_status decode(struct call *call, kiln_error *err) {
  if (!call->method->request || call->decoded.message) return KILN_OK;
  kiln_status status = request_decode(call->request, call->method->request, &call->decoded, err);
  if (status != KILN_OK) {
    decoded_release(&call->decoded);
    call->decoded = (struct decoded){0};
  }
  return status;
}

static double estimate_call(struct turn *turn) {
  struct call *call = (struct call *)turn;
  if (call->request && call->request->size > SMALL_REQUEST_BYTES) {
    bool may_wait = ranks_count(turn->session->backend.ranks) > 1;
    return may_wait ? WORK_WAITS : WORK_INLINE_SECONDS + (double)call->request->size / decoding_bytes_per_second;
  }
  return decode(call, NULL) == KILN_OK ? call->method->estimate(turn->session, call->decoded.message) : 0;
}

static void free_call(struct call *call) {
  decoded_release(&call->decoded);
  block_release(call->request);
  free(call);
}

static kiln_status answer(struct call *call, kiln_error *err) {
  struct session *session = call->turn.session;
  if (session->state == SESSION_EXPIRED && !call->method->takes_expired) {
    return kiln_fail(
        err, KILN_FAILED_PRECONDITION,
        "the session expired after %g s without a call, and its variables are gone; CloseTransformer frees "
        "its name",
        session->owner->options.session_seconds);
  }
  return call->method->answer(call, session, call->decoded.message, err);
}

static const struct method feed_input;

static void take_call(struct turn *turn) {
  struct call *call = (struct call *)turn;
  struct backend *backend = &turn->session->backend;
  kiln_error err;
  if (decode(call, &err) != KILN_OK) {
    // The other ranks have counted a run, and there is no telling of which computation.
    for (size_t i = 0; call->method == &feed_input && i < backend->computations.count; i++) {
      if (backend->computations.items[i]) computation_break_step(backend, backend->computations.items[i]);
    }
    rpc_fail(call->rpc, &err);
  } else if (answer(call, &err) != KILN_OK) {
    log_line(LOG_INFO, "%s: %s", rpc_header(call->rpc, ":path"), err.message);
    make_utf8(err.message);
    call->method->refuse(call->rpc, err.message);
  }
  free_call(call);
}

// `request` may be NULL.
static void submit(struct rpc *rpc, const struct method *method, struct block *request) {
  struct hetr_service *service = rpc_service(rpc);
  struct call *call = malloc(sizeof *call);
  kiln_error err;
  if (!call) {
    (void)kiln_no_memory(&err);
  } else {
    *call = (struct call){
        {.estimate = estimate_call, .take = take_call}, rpc, method, .request = request ? block_retain(request) : NULL};
    if (sessions_submit(&service->sessions, session_name(rpc), &call->turn, &err) == KILN_OK) return;
    free_call(call);
  }
  rpc_fail(rpc, &err);
}

static double waits(const struct session *session, const void *request) {
  (void)session, (void)request;
  return WORK_WAITS;
}

// ---- BuildTransformer and CloseTransformer ----

static kiln_status build(struct call *call, struct session *session, const void *request, kiln_error *err) {
  TRY(session_build(session, ((const Hetr__BuildTransformerRequest *)request)->transformer_type, err));
  return succeed(call);
}

static kiln_status close_session(struct call *call, struct session *session, const void *request, kiln_error *err) {
  (void)request, (void)err;
  session_close(session);
  return succeed(call);
}

static const struct method build_transformer = {&hetr__build_transformer_request__descriptor, waits, build, send_status,
                                                false};
static const struct method close_transformer = {NULL, waits, close_session, send_status, true};

// ---- Computation ----

struct upload {
  LIST(struct block *) parts;
  struct arena arena;
};

static void release_upload(void *state) {
  struct upload *upload = state;
  for (size_t i = 0; i < upload->parts.count; i++) block_release(upload->parts.items[i]);
  arena_free(&upload->arena);
  free(upload);
}

static kiln_status keep_part(struct rpc *rpc, struct block *part, kiln_error *err) {
  if (!*rpc_state(rpc)) *rpc_state(rpc) = calloc(1, sizeof(struct upload));
  struct upload *upload = *rpc_state(rpc);
  if (upload && upload->parts.count == MAX_PARTS) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "the upload is past the limit of %d messages", MAX_PARTS);
  }
  if (!upload || !LIST_PUSH(&upload->arena, &upload->parts, part)) return kiln_no_memory(err);
  block_retain(part);
  return KILN_OK;
}

static kiln_status compile_upload(struct backend *backend, int32_t id, const struct upload *upload, kiln_error *err) {
  size_t count = upload->parts.count, done = 0;
  struct decoded *decoded = calloc(count + 1, sizeof *decoded);
  const Hetr__ComputationRequest **parts = (const Hetr__ComputationRequest **)calloc(count + 1, sizeof *parts);
  kiln_status status = decoded && parts ? KILN_OK : kiln_no_memory(err);
  for (; status == KILN_OK && done < count; done++) {
    status = request_decode(upload->parts.items[done], &hetr__computation_request__descriptor, &decoded[done], err);
    if (status != KILN_OK) error_prefix(err, "message %zu of the upload", done);
    parts[done] = decoded[done].message;
  }
  if (status == KILN_OK) status = backend_compile(backend, id, parts, count, err);
  while (done) decoded_release(&decoded[--done]);
  free(decoded);
  free((void *)parts);
  return status;
}

static kiln_status compile(struct call *call, struct session *session, const void *request, kiln_error *err) {
  (void)request;
  if (session->state != SESSION_BUILT)
    return kiln_fail(err, KILN_FAILED_PRECONDITION, "build transformer before computation");
  int32_t id;
  TRY(backend_take_id(&session->backend, &id, err));
  if (rpc_cancelled(call->rpc)) return kiln_fail(err, KILN_CANCELLED, "the call ended before its turn came");
  const struct upload *upload = *rpc_state(call->rpc);
  TRY(compile_upload(&session->backend, id, upload ? upload : &(struct upload){0}, err));
  send_id(call->rpc, id, "");
  return KILN_OK;
}

static const struct method computation = {NULL, waits, compile, send_no_id, false};

// ---- FeedInput and GetResults ----

static kiln_status unknown_id(int32_t id, kiln_error *err) {
  return kiln_fail(err, KILN_NOT_FOUND, "unknown computation id %d", id);
}

static double estimate_run(const struct session *session, const void *message) {
  const Hetr__FeedInputRequest *request = message;
  const struct computation *c = backend_find(&session->backend, request->comp_id);
  return c ? computation_estimate(c, request) : 0;
}

static kiln_status run(struct call *call, struct session *session, const void *message, kiln_error *err) {
  const Hetr__FeedInputRequest *request = message;
  struct computation *c = backend_find(&session->backend, request->comp_id);
  if (!c) return unknown_id(request->comp_id, err);
  TRY(computation_run(&session->backend, c, request, call->request, call->rpc, err));
  return succeed(call);
}

static double estimate_results(const struct session *session, const void *request) {
  const struct computation *c = backend_find(&session->backend, ((const Hetr__GetResultsRequest *)request)->comp_id);
  return c ? WORK_INLINE_SECONDS * (double)c->reply.n_results / MANY_RESULTS : 0;
}

static kiln_status send_results(struct call *call, struct session *session, const void *request, kiln_error *err) {
  int32_t id = ((const Hetr__GetResultsRequest *)request)->comp_id;
  const struct computation *c = backend_find(&session->backend, id);
  if (!c || !c->has_results) return unknown_id(id, err);
  send_reply(call->rpc, &c->reply.base, c->results, c->reply.n_results);
  return KILN_OK;
}

static const struct method feed_input = {&hetr__feed_input_request__descriptor, estimate_run, run, send_status, false};
static const struct method get_results = {&hetr__get_results_request__descriptor, estimate_results, send_results,
                                          send_status, false};

// ---- What the server calls ----

static void on_build_transformer(struct rpc *rpc, struct block *request) { submit(rpc, &build_transformer, request); }
static void on_feed_input(struct rpc *rpc, struct block *request) { submit(rpc, &feed_input, request); }
static void on_get_results(struct rpc *rpc, struct block *request) { submit(rpc, &get_results, request); }
static void on_close_transformer(struct rpc *rpc, struct block *request) { submit(rpc, &close_transformer, request); }

static void on_part(struct rpc *rpc, struct block *part) {
  kiln_error err;
  if (keep_part(rpc, part, &err) != KILN_OK) rpc_fail(rpc, &err);
}

static void on_last_part(struct rpc *rpc) {
  if (rpc_cancelled(rpc)) {
    rpc_finish(rpc);
  } else {
    submit(rpc, &computation, NULL);
  }
}

static void on_close(struct rpc *rpc, struct block *request) {
  (void)request;
  const struct hetr_service *service = rpc_service(rpc);
  Hetr__CloseReply reply = HETR__CLOSE_REPLY__INIT;
  if (service->sessions.options.port_file && !*session_name(rpc)) {
    net_stop(rpc_server(rpc));
  } else {
    reply.message = "the server was not launched for this client, so it keeps running";
  }
  send_reply(rpc, &reply.base, NULL, 0);
}

static const struct rpc_method methods[] = {
    {"/Hetr/BuildTransformer", RPC_UNARY, .receive = on_build_transformer},
    {"/Hetr/Computation", RPC_STREAM, .receive = on_part, .end = on_last_part, .release = release_upload},
    {"/Hetr/FeedInput", RPC_UNARY, .receive = on_feed_input},
    {"/Hetr/GetResults", RPC_UNARY, .receive = on_get_results},
    {"/Hetr/CloseTransformer", RPC_UNARY, .receive = on_close_transformer},
    {"/Hetr/Close", RPC_UNARY, .receive = on_close},
};

static kiln_status announce_port(const char *path, int rank, int port, kiln_error *err) {
  char line[64];
  int length = snprintf(line, sizeof line, "token:%d:%d:%d:token\n", rank, getpid(), port);
  int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  bool written = fd >= 0 && fcntl(fd, F_SETLKW, &whole) == 0 && file_write_all(fd, &(struct span){line, length}, 1);
  kiln_status status = written ? KILN_OK : kiln_fail_errno(err, "cannot write the port file %s", path);
  if (fd >= 0) close(fd);
  return status;
}

kiln_status hetr_service_create(struct net_server *server, struct ranks *ranks, const struct hetr_options *options,
                                struct hetr_service **out, kiln_error *err) {
  if (!(*out = malloc(sizeof **out))) return kiln_no_memory(err);
  sessions_init(&(*out)->sessions, server, ranks, options);
  TRY(net_add_service(server, methods, COUNT_OF(methods), *out, err));
  return options->port_file ? announce_port(options->port_file, ranks_self(ranks), net_port(server, NET_GRPC), err)
                            : KILN_OK;
}

void hetr_service_release(struct hetr_service *service) {
  if (service) sessions_release(&service->sessions);
  free(service);
}
