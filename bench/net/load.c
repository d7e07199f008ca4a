// kiln-load: calls a gRPC or HTTP server as fast as it answers, checks each reply, and prints the figures as JSON.
#include "load.h"

#include <errno.h>
#include <getopt.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"

static const char usage[] =
    "usage: kiln-load ADDRESS (--call PATH=REQUEST_FILE [--expect REPLY_FILE])... [OPTION...]\n"
    "Each lane makes the calls in turn, which is one round, and starts again.\n"
    "  --http            POST over HTTP/1.1, with one lane on each connection\n"
    "  --connections N   (default: 1)\n"
    "  --lanes N         On each connection (default: 1)\n"
    "  --seconds S       That count (default: 2), after a quarter as long to warm up\n"
    "  -H NAME:VALUE     A header; may repeat";

void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "kiln-load: %s\n", problem);
  exit(1);
}

// ---- Lanes ----

static void begin_call(struct lane *lane) {
  lane->sent = lane->prefix_received = lane->received = 0;
  lane->succeeded = lane->differs = false;
  lane->link->protocol->send(lane);
}

void lane_receive(struct lane *lane, const void *data, size_t size) {
  struct span expected = step_of(lane)->expected.bytes;
  if (expected.data && !lane->differs) {
    lane->differs =
        size > expected.size - lane->received || memcmp((const char *)expected.data + lane->received, data, size) != 0;
  }
  lane->received += size;
}

void lane_finish(struct lane *lane) {
  struct load *load = lane->link->load;
  const struct step *step = step_of(lane);
  bool is_short = step->expected.bytes.data && lane->received < step->expected.bytes.size;
  load->failures += !lane->succeeded || lane->differs || is_short;
  lane->round_bytes += step->request.bytes.size + lane->received;
  if (++lane->step == load->steps.count) {
    double now = clock_seconds();
    if (now >= load->end) {
      if (--load->active_lanes == 0) event_base_loopbreak(load->events);
      return;
    }
    if (now >= load->start) {
      require(LIST_PUSH(&load->arena, &load->round_seconds, now - lane->round_start), "out of memory");
      load->bytes += lane->round_bytes;
    }
    *lane = (struct lane){.link = lane->link, .round_start = now};
  }
  begin_call(lane);
}

// ---- Connections ----

static int connect_to(const char *address) {
  if (strncmp(address, "unix:", strlen("unix:")) == 0) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", address + strlen("unix:"));
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    require(fd >= 0 && connect(fd, (struct sockaddr *)&name, sizeof name) == 0, "cannot connect");
    return fd;
  }
  const char *colon = strrchr(address, ':');
  require(colon, usage);
  char host[NI_MAXHOST];
  snprintf(host, sizeof host, "%.*s", (int)(colon - address), address);
  struct addrinfo *found;
  require(getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) == 0, "no such host");
  int fd = socket(found->ai_family, SOCK_STREAM, 0), on = 1;
  require(fd >= 0 && connect(fd, found->ai_addr, found->ai_addrlen) == 0, "cannot connect");
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  freeaddrinfo(found);
  return fd;
}

static void on_writable(evutil_socket_t fd, short what, void *argument) {
  (void)what;
  struct link *link = argument;
  link->protocol->produce(link);
  if (!evbuffer_get_length(link->output)) return;
  require(evbuffer_write(link->output, fd) >= 0 || errno == EAGAIN, "the server has closed a connection");
  link->protocol->produce(link);
  if (evbuffer_get_length(link->output)) event_add(link->writable, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *argument) {
  static char data[256 << 10];
  struct link *link = argument;
  ssize_t size = read(fd, data, sizeof data);
  require(size > 0, "the server has closed a connection");
  link->protocol->receive(link, data, (size_t)size);
  on_writable(fd, what, link);
}

static void open_link(struct load *load, const struct protocol *protocol, long lane_count) {
  struct link *link = ARENA_NEW(&load->arena, struct link, 1);
  struct lane *lanes = ARENA_NEW(&load->arena, struct lane, (size_t)lane_count);
  require(link && lanes, "out of memory");
  int fd = connect_to(load->address);
  evutil_make_socket_nonblocking(fd);
  *link =
      (struct link){load, protocol, fd, NULL, evbuffer_new(), event_new(load->events, fd, EV_WRITE, on_writable, link)};
  event_add(event_new(load->events, fd, EV_READ | EV_PERSIST, on_readable, link), NULL);
  protocol->open(link);
  for (long i = 0; i < lane_count; i++, load->active_lanes++) {
    lanes[i] = (struct lane){.link = link, .round_start = clock_seconds()};
    begin_call(&lanes[i]);
  }
  event_add(link->writable, NULL);
}

// ---- The command ----

static void read_whole(const char *path, struct file_contents *out) {
  kiln_error err;
  require(file_read(path, INT32_MAX, out, &err) == KILN_OK, err.message);
}

// Cuts `text` in two, and gives the second part.
static char *cut_at(char *text, char separator) {
  char *place = strchr(text, separator);
  require(place, usage);
  *place++ = '\0';
  return place + strspn(place, " ");
}

static void add_step(struct load *load, char *text) {
  struct step step = {.path = text};
  read_whole(cut_at(text, '='), &step.request);
  require(LIST_PUSH(&load->arena, &load->steps, step), "out of memory");
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(struct load *load, double seconds) {
  size_t rounds = load->round_seconds.count;
  double *times = load->round_seconds.items;
  require(rounds, "no round ended in time");
  qsort(times, rounds, sizeof *times, compare);
  printf(
      "{\"rounds\": %zu, \"failures\": %zu, \"calls_per_second\": %.1f, \"bytes_per_second\": %.0f, "
      "\"median_seconds\": %.7f, \"p99_seconds\": %.7f}\n",
      rounds, load->failures, (double)(rounds * load->steps.count) / seconds, (double)load->bytes / seconds,
      times[rounds / 2], times[rounds * 99 / 100]);
}

int main(int argc, char **argv) {
  static const struct option options[] = {
      {"call", required_argument, NULL, 'c'},
      {"expect", required_argument, NULL, 'e'},
      {"connections", required_argument, NULL, 'n'},
      {"lanes", required_argument, NULL, 'l'},
      {"seconds", required_argument, NULL, 's'},
      {"http", no_argument, NULL, '1'},
      {0},
  };
  static struct load load;
  const struct protocol *protocol = &grpc_protocol;
  long connections = 1, lanes = 1;
  double seconds = 2;
  for (int code; (code = getopt_long(argc, argv, "H:", options, NULL)) != -1;) {
    require(code != 'e' || load.steps.count, usage);
    switch (code) {
      case 'c': add_step(&load, optarg); break;
      case 'e': read_whole(optarg, &load.steps.items[load.steps.count - 1].expected); break;
      case 'n': connections = strtol(optarg, NULL, 10); break;
      case 'l': lanes = strtol(optarg, NULL, 10); break;
      case 's': seconds = strtod(optarg, NULL); break;
      case '1': protocol = &http_protocol; break;
      case 'H':
        require(LIST_PUSH(&load.arena, &load.headers, (struct header){optarg, cut_at(optarg, ':')}), "out of memory");
        break;
      default: require(false, usage);
    }
  }
  require(optind == argc - 1 && load.steps.count && connections > 0 && lanes > 0 && seconds > 0, usage);
  require(protocol == &grpc_protocol || lanes == 1, usage);
  signal(SIGPIPE, SIG_IGN);
  load.address = argv[optind];
  load.events = event_base_new();
  for (long i = 0; i < connections; i++) open_link(&load, protocol, lanes);
  load.start = clock_seconds() + seconds / 4;
  load.end = load.start + seconds;
  event_base_dispatch(load.events);
  report(&load, seconds);
  return load.failures != 0;
}
