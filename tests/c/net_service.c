// A server whose methods exercise the network core, for tests/test_net_*.py. It takes the options of `kiln serve`.
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/terminal.h"
#include "onnx.pb-c.h"
#include "serve/net/server.h"

static sem_t gate;
static atomic_int at_gate, cancellations, states;

static void echo(struct rpc *rpc, struct block *request) {
  struct reply reply = {0};
  reply_lend(&reply, request, block_span(request));
  rpc_send(rpc, &reply);
}

static void echo_once(struct rpc *rpc, struct block *request) {
  echo(rpc, request);
  rpc_finish(rpc);
}

static void defer_request(struct rpc *rpc, struct block *request, double seconds, void (*work)(struct rpc *, void *)) {
  kiln_error err;
  if (rpc_defer(rpc, seconds, work, block_retain(request), &err) == KILN_OK) return;
  block_release(request);
  rpc_fail(rpc, &err);
}

static void echo_deferred(struct rpc *rpc, void *request) {
  echo(rpc, request);
  block_release(request);
}

static void echo_once_deferred(struct rpc *rpc, void *request) {
  echo_deferred(rpc, request);
  rpc_finish(rpc);
}

static void echo_short(struct rpc *rpc, struct block *request) {
  defer_request(rpc, request, 1e-3, echo_once_deferred);
}
static void echo_each(struct rpc *rpc, struct block *request) { defer_request(rpc, request, 1e-3, echo_deferred); }

// Long work, which lasts until a test opens the gate.
static void echo_at_gate(struct rpc *rpc, void *request) {
  at_gate++;
  sem_wait(&gate);
  at_gate--;
  echo_once_deferred(rpc, request);
}

static void echo_long(struct rpc *rpc, struct block *request) { defer_request(rpc, request, 10, echo_at_gate); }
static void count_cancellation(struct rpc *rpc) { cancellations += rpc_cancelled(rpc); }

// The request as a decimal number.
static size_t number_in(const struct block *request) {
  size_t number = 0;
  for (size_t i = 0; i < request->size; i++) number = 10 * number + (size_t)(((const char *)request->data)[i] - '0');
  return number;
}

static void open_each(struct rpc *rpc, struct block *request) {
  (void)rpc;
  for (size_t count = number_in(request); count; count--) sem_post(&gate);
}

static void open_gate(struct rpc *rpc, struct block *request) {
  open_each(rpc, request);
  echo_once(rpc, request);
}

static void generate(struct rpc *rpc, struct block *request) {
  kiln_error err;
  struct block *block;
  if (block_create(request->budget, number_in(request), &block, &err) != KILN_OK) {
    rpc_fail(rpc, &err);
    return;
  }
  memset(block->data, 'x', block->size);
  echo_once(rpc, block);
  block_release(block);
}

static void add_size(struct rpc *rpc, struct block *request) {
  size_t **total = (size_t **)rpc_state(rpc);
  if (!*total && (*total = calloc(1, sizeof **total))) states++;
  if (*total) **total += request->size;
}

static void send_total(struct rpc *rpc) {
  const size_t *total = *rpc_state(rpc);
  struct reply reply = {0};
  write_text(&reply.bytes, "%zu", total ? *total : 0);
  rpc_reply(rpc, &reply);
}

static void free_total(void *total) {
  states--;
  free(total);
}

static void fail_with_request(struct rpc *rpc, struct block *request) {
  kiln_error err;
  error_set(&err, KILN_NOT_FOUND, "%.*s", (int)request->size, (const char *)request->data);
  rpc_fail(rpc, &err);
}

// Decodes an ONNX model, whose messages nest and hold tensors. Replies with its first weight's bytes, and with whether
// they were used and sent where they arrived.
static void first_weight(struct rpc *rpc, struct block *request) {
  kiln_error err;
  struct decoded decoded;
  struct block *owner = NULL;
  kiln_status status = request_decode(request, &onnx__model__descriptor, &decoded, &err);
  const Onnx__Model *model = decoded.message;
  if (status == KILN_OK && !(model->graph && model->graph->n_initializers))
    status = kiln_fail(&err, KILN_NOT_FOUND, "no weight");
  if (status == KILN_OK) {
    struct span bytes = protobuf_bytes(model->graph->initializers[0]->raw);
    status = block_align(request, &bytes, sizeof(double), &owner, &err);
    Onnx__Tensor tensor = ONNX__TENSOR__INIT, *tensors = &tensor;
    tensor.has_raw = true;
    tensor.raw = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
    Onnx__Graph graph = ONNX__GRAPH__INIT;
    graph.initializers = &tensors;
    graph.n_initializers = 1;
    struct reply reply = {0}, report = {0};
    reply_pack(&reply, &graph.base, &owner, 1);
    write_text(&report.bytes, "%s, %zu lent", owner == request ? "in place" : "copied", reply.lent_size);
    rpc_send(rpc, &reply);
    rpc_reply(rpc, &report);
  }
  if (status != KILN_OK) rpc_fail(rpc, &err);
  block_release(owner);
  decoded_release(&decoded);
}

static void report_state(struct rpc *rpc, struct block *request) {
  struct reply reply = {0};
  write_text(&reply.bytes, "{\"used\":%zu,\"outstanding\":%zu,\"at_gate\":%d,\"cancellations\":%d,\"states\":%d}",
             request->budget->used, work_outstanding(net_work(rpc_server(rpc))), at_gate, cancellations, states);
  rpc_reply(rpc, &reply);
}

static const struct rpc_method methods[] = {
    {"/Test/Echo", RPC_UNARY, .receive = echo_once},
    {"/Test/Short", RPC_UNARY, .receive = echo_short},
    {"/Test/Long", RPC_UNARY, .receive = echo_long, .cancel = count_cancellation},
    {"/Test/Open", RPC_UNARY, .receive = open_gate},
    {"/Test/Generate", RPC_UNARY, .receive = generate},
    {"/Test/Fail", RPC_UNARY, .receive = fail_with_request},
    {"/Test/FirstWeight", RPC_UNARY, .receive = first_weight},
    {"/Test/State", RPC_UNARY, .receive = report_state},
    {"/Test/Total", RPC_STREAM, .receive = add_size, .end = send_total, .release = free_total},
    {"/Test/OpenEach", RPC_STREAM, .receive = open_each, .end = send_total},
    {"/Test/EchoEach", RPC_STREAM, .receive = echo, .end = rpc_finish},
    {"/Test/DeferEach", RPC_STREAM, .receive = echo_each, .end = rpc_finish, .endless = true},
    {"/echo", RPC_HTTP, .receive = echo_once},
    {"/long", RPC_HTTP, .receive = echo_long, .cancel = count_cancellation},
    {"/generate", RPC_HTTP, .receive = generate},
    {"/fail", RPC_HTTP, .receive = fail_with_request},
};

int main(int argc, char **argv) {
  signal(SIGPIPE, SIG_IGN);
  sem_init(&gate, 0, 0);
  struct settings settings;
  if (options_parse(&serve_command, argc, argv, &settings) != EXIT_OK) return EXIT_USAGE;
  kiln_error err;
  kiln_context *context = NULL;
  struct net_server *server = NULL;
  kiln_status status = kiln_context_create(&settings.context, &context, &err);
  settings.net.memory_limit = settings.memory_bytes;
  if (status == KILN_OK) status = net_create(context, &settings.net, &server, &err);
  if (status == KILN_OK) status = net_add_service(server, methods, COUNT_OF(methods), NULL, &err);
  if (status != KILN_OK) return conclude(status, &err);
  say("serving gRPC on %s", net_address(server, NET_GRPC));
  say("serving HTTP on %s", net_address(server, NET_HTTP));
  status = net_run(server, &err);
  if (status != KILN_OK) return conclude(status, &err);
  size_t leaked = net_budget(server)->used;
  net_release(server);
  kiln_context_release(context);
  if (leaked) say("%zu bytes of the budget were never given back", leaked);
  return leaked ? EXIT_FAILED : EXIT_OK;
}
