#include <ctype.h>
#include <string.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/serve_ranks.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "serve/inference/inference.h"

enum { MAX_TOKEN_BYTES = 4096 };

// Never an argument, which any user could read in the list of processes.
static kiln_status read_token(const char *path, const char **out, kiln_error *err) {
  const char *text = *out = setting("KILN_TOKEN");
  if (path) {
    struct file_contents file;
    TRY(file_read(path, MAX_TOKEN_BYTES, &file, err));
    text = strlen(file.bytes.data) == file.bytes.size ? format_text("%s", (const char *)file.bytes.data) : "";
    file_release(&file);
  }
  if (!text) return KILN_OK;
  static const char spaces[] = " \t\r\n";
  text += byte_order_mark_size(text);
  text += strspn(text, spaces);
  int size = 0;
  while (isgraph((unsigned char)text[size])) size++;
  *out = format_text("%.*s", size, text);
  if (size && !text[size + strspn(text + size, spaces)]) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: a token is one word of ASCII", path ? path : "KILN_TOKEN");
}

static const char *address_or(const char *given, const char *usual) {
  if (!given) return usual;
  return strcmp(given, "off") == 0 ? NULL : given;
}

// The usual soft limit is for the sake of select(), and would cap connections at a thousand.
static void allow_more_connections(void) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

static void announce(const struct net_server *server) {
  static const char *const names[] = {[NET_GRPC] = "gRPC", [NET_HTTP] = "HTTP"};
  for (enum net_door door = 0; door < NET_DOOR_COUNT; door++) {
    if (net_address(server, door)) say("serving %s on %s", names[door], net_address(server, door));
  }
}

static enum exit_status serve(const struct settings *settings) {
  struct net_options options = settings->net;
  options.grpc_address = address_or(options.grpc_address, settings->port_file ? "127.0.0.1:0" : "127.0.0.1:8001");
  options.http_address = address_or(options.http_address, settings->port_file ? NULL : "127.0.0.1:8000");
  options.memory_limit = settings->memory_bytes;
  if (!options.grpc_address && !options.http_address) return usage_error(settings->command, "both addresses are off");
  if (options.key_path && !options.certificate_path)
    return usage_error(settings->command, "--tls-key needs --tls-cert");

  kiln_error err;
  kiln_context *context = NULL;
  struct net_server *server = NULL;
  struct rank_settings rank = {0};
  struct hetr_service *hetr = NULL;
  struct repository *repository = NULL;
  struct inference_options models = {settings->operands.items, settings->operands.count, settings->model_control};
  kiln_status status = read_token(settings->token_path, &options.token, &err);
  if (status == KILN_OK) status = serve_as_rank(settings, &options, &rank, &err);
  if (status == KILN_OK) status = kiln_context_create(&rank.context, &context, &err);
  if (status == KILN_OK) status = net_create(context, &options, &server, &err);
  if (status == KILN_OK) status = inference_add(server, &models, &repository, &err);
  if (status == KILN_OK) status = hetr_service_create(server, rank.ranks, &rank.hetr, &hetr, &err);
  if (status == KILN_OK) {
    allow_more_connections();
    announce(server);
    status = net_run(server, &err);
    // Work that is still running uses all of this, and a model that is still loading is not worth waiting for.
    if (status != KILN_OK || inference_is_starting(repository)) return conclude(status, &err);
  }
  hetr_service_release(hetr);
  net_release(server);
  inference_release(repository);
  kiln_context_release(context);
  if (status == KILN_OK) ranks_leave(rank.ranks); // After a failure, mpirun ends the others.
  return conclude(status, &err);
}

const struct command serve_command = {
    .name = "serve",
    .synopsis = "[MODEL or DIR...] [OPTION...]",
    .summary = "Serve models and remote graphs over gRPC and HTTP",
    .description =
        "Serves each MODEL, and those in each DIR, over the Open Inference Protocol. A DIR holds\n"
        "NAME.onnx or NAME/VERSION/model.onnx. HeTr clients upload their own graphs.\n"
        "An ADDRESS is HOST:PORT, unix:PATH or 'off'. One that other machines can reach needs a token,\n"
        "from --token-file or KILN_TOKEN. SIGTERM and SIGINT finish the calls under way, and then stop.",
    .options = {OPTION_GRPC, OPTION_HTTP, OPTION_MODEL_CONTROL, OPTION_TOKEN_FILE, OPTION_TLS_CERT, OPTION_TLS_KEY,
                OPTION_INSECURE, OPTION_MEMORY, OPTION_MAX_REQUEST, OPTION_STALL, OPTION_GRACE, OPTION_SESSION_TIMEOUT,
                OPTION_PORT_FILE, OPTION_PORTS, OPTION_SEEDS, OPTION_THREADS, OPTION_JOBS, OPTION_TIMEOUT},
    .takes_more_operands = true,
    .respell = respell_launch_arguments,
    .run = serve,
};
