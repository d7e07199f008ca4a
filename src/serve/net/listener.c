#include "serve/net/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static const char unix_scheme[] = "unix:";

static const char *unix_path(const char *address) {
  return strncmp(address, unix_scheme, strlen(unix_scheme)) == 0 ? address + strlen(unix_scheme) : NULL;
}

static kiln_status start_listening(const struct sockaddr *name, socklen_t size, const char *address,
                                   struct listener *out, kiln_error *err) {
  int fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;
  // The file gets the socket's mode, and accepted sockets get its options.
  bool ready =
      fd >= 0 && (name->sa_family == AF_UNIX ? fchmod(fd, 0600) == 0
                                             : setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                                                   setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) == 0 &&
                                                   setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
  if (ready && bind(fd, name, size) == 0 && listen(fd, SOMAXCONN) == 0) {
    *out = (struct listener){.is_open = true, .fd = fd};
    return KILN_OK;
  }
  kiln_status status = kiln_fail_errno(err, "cannot listen on %s", address);
  if (fd >= 0) close(fd);
  return status;
}

// A server that was killed leaves its socket behind.
static void remove_if_abandoned(const struct sockaddr_un *name) {
  struct stat file;
  if (lstat(name->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) return;
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return;
  if (connect(fd, (const struct sockaddr *)name, sizeof *name) != 0 && errno == ECONNREFUSED) unlink(name->sun_path);
  close(fd);
}

static kiln_status open_unix(const char *address, struct listener *out, kiln_error *err) {
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  const char *path = unix_path(address);
  if (strncmp(path, "///", 3) == 0) path += 2; // gRPC writes an absolute path so.
  if (!*path || strlen(path) >= sizeof name.sun_path) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "%s: a socket's path takes 1 to %zu bytes", address,
                     sizeof name.sun_path - 1);
  }
  memcpy(name.sun_path, path, strlen(path) + 1);
  remove_if_abandoned(&name);
  TRY(start_listening((struct sockaddr *)&name, sizeof name, address, out, err));
  snprintf(out->address, sizeof out->address, "%s%s", unix_scheme, name.sun_path);
  return KILN_OK;
}

static bool is_loopback(const struct sockaddr *name) {
  if (name->sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)name)->sin6_addr);
  return ntohl(((const struct sockaddr_in *)name)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static kiln_status resolve(const char *address, struct addrinfo **out, kiln_error *err) {
  const char *colon = strrchr(address, ':'), *port = colon ? colon + 1 : "";
  if (!*port || port[strspn(port, "0123456789")] || strtol(port, NULL, 10) > UINT16_MAX) {
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "expected HOST:PORT or unix:PATH, got '%s'", address);
  }
  int brackets = address[0] == '[' && colon[-1] == ']';
  char host[NI_MAXHOST];
  snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
  struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  int failure = getaddrinfo(*host ? host : NULL, port, &hints, out);
  if (failure) return kiln_fail(err, KILN_NOT_FOUND, "cannot listen on %s: %s", address, gai_strerror(failure));
  return KILN_OK;
}

static void note_bound_address(struct listener *listener) {
  struct sockaddr_storage name = {0};
  socklen_t size = sizeof name;
  char host[64] = "", port[8] = "";
  getsockname(listener->fd, (struct sockaddr *)&name, &size);
  getnameinfo((struct sockaddr *)&name, size, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  listener->port = (int)strtol(port, NULL, 10);
  snprintf(listener->address, sizeof listener->address, name.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
}

kiln_status listener_open(const char *address, bool loopback_only, struct listener *out, kiln_error *err) {
  if (unix_path(address)) return open_unix(address, out, err);
  struct addrinfo *found, *chosen;
  TRY(resolve(address, &found, err));
  // Of a name with both kinds of address, every client tries the IPv4 one.
  for (chosen = found; chosen->ai_family != AF_INET && chosen->ai_next;) chosen = chosen->ai_next;
  kiln_status status =
      loopback_only && !is_loopback(chosen->ai_addr)
          ? kiln_fail(err, KILN_PERMISSION_DENIED,
                      "%s can be reached from other machines: set a token (KILN_TOKEN or --token-file), or pass "
                      "--insecure",
                      address)
          : start_listening(chosen->ai_addr, chosen->ai_addrlen, address, out, err);
  freeaddrinfo(found);
  if (status == KILN_OK) note_bound_address(out);
  return status;
}

void listener_close(struct listener *listener) {
  if (!listener->is_open) return;
  if (unix_path(listener->address)) unlink(unix_path(listener->address));
  close(listener->fd);
  listener->is_open = false;
}
