#include "cli/serve_ranks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/text.h"

static bool is_numeral(const char *word) { return *word && !word[strspn(word, "0123456789")]; }

void respell_launch_arguments(int *argc, char **argv) {
  int kept = 1, next = 1;
  while (next < *argc && strcmp(argv[next], "--") != 0) {
    char *word = argv[next++];
    bool takes_numbers = strcmp(word, "-p") == 0 || strcmp(word, "-r") == 0;
    if (takes_numbers) word = word[1] == 'p' ? "--ports" : "--seeds";
    for (char separator = '='; takes_numbers && next < *argc && is_numeral(argv[next]); separator = ',') {
      word = format_text("%s%c%s", word, separator, argv[next++]);
    }
    argv[kept++] = strcmp(word, "-tf") == 0 ? "--port-file" : word;
  }
  while (next < *argc) argv[kept++] = argv[next++];
  argv[ *argc = kept] = NULL;
}

static kiln_status check_covers(const char *option, const number_list *list, int count, kiln_error *err) {
  if (!list->count || list->count >= (size_t)count) return KILN_OK;
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s needs a number for each of the %d ranks, but has %zu", option, count,
                   list->count);
}

// Where the port starts, or NULL if the address has none.
static const char *port_in(const char *address) {
  const char *colon = address && strncmp(address, "unix:", 5) != 0 ? strrchr(address, ':') : NULL;
  return colon && is_numeral(colon + 1) ? colon + 1 : NULL;
}

static const char *with_port(const char *address, int64_t port) {
  return format_text("%.*s%" PRId64, (int)(port_in(address) - address), address, port);
}

// Ranks may share a host, so each takes the next port, or a socket with its number.
static const char *address_for(const char *address, int rank) {
  if (!address || !rank) return address;
  if (!port_in(address)) return format_text("%s.%d", address, rank);
  int port = (int)strtoul(port_in(address), NULL, 10);
  return port ? with_port(address, (int64_t)port + rank) : address;
}

kiln_status serve_as_rank(const struct settings *settings, struct net_options *net, struct rank_settings *out,
                          kiln_error *err) {
  if ((settings->port_file || settings->ports.count) && !port_in(net->grpc_address)) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "--port-file and --ports need a --grpc address of the form HOST:PORT");
  }
  TRY(ranks_join(&out->ranks, err));
  int rank = ranks_self(out->ranks), count = ranks_count(out->ranks);
  TRY(check_covers("--ports", &settings->ports, count, err));
  TRY(check_covers("--seeds", &settings->seeds, count, err));
  net->grpc_address = settings->ports.count ? with_port(net->grpc_address, settings->ports.items[rank])
                                            : address_for(net->grpc_address, rank);
  net->http_address = count > 1 && !settings->net.http_address ? NULL : address_for(net->http_address, rank);
  out->context = settings->context;
  out->context.threads = ranks_threads(out->ranks, out->context.threads);
  out->hetr = (struct hetr_options){.port_file = settings->port_file,
                                    .has_seed = settings->seeds.count > 0,
                                    .seed = settings->seeds.count ? (uint64_t)settings->seeds.items[rank] : 0,
                                    .session_seconds = settings->session_seconds};
  return KILN_OK;
}
