#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "serve/net/transport.h"

static int choose_protocol(SSL *tls, const unsigned char **out, unsigned char *out_size, const unsigned char *offered,
                           unsigned offered_size, void *unused) {
  (void)tls, (void)unused;
  static const unsigned char spoken[] = "\2h2\10http/1.1";
  int found = SSL_select_next_proto((unsigned char **)out, out_size, spoken, sizeof spoken - 1, offered, offered_size);
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static kiln_status refuse(const char *what, const char *path, kiln_error *err) {
  unsigned long code = ERR_peek_error();
  const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  ERR_clear_error();
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "cannot use '%s' as %s: %s", path, what, reason ? reason : "unknown");
}

kiln_status tls_create(const char *certificate_path, const char *key_path, SSL_CTX **out, kiln_error *err) {
  SSL_CTX *tls = *out = SSL_CTX_new(TLS_server_method());
  if (!tls || !SSL_CTX_set_cipher_list(tls, "ECDHE+AESGCM:ECDHE+CHACHA20")) return kiln_no_memory(err);
  SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
  SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF); // Tickets resume sessions, and take no memory here.
  SSL_CTX_set_alpn_select_cb(tls, choose_protocol, NULL);
  SSL_CTX_set_default_passwd_cb_userdata(tls, ""); // A server has nobody to prompt.
  if (!SSL_CTX_use_certificate_chain_file(tls, certificate_path)) {
    return refuse("a PEM certificate", certificate_path, err);
  }
  if (!SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) || !SSL_CTX_check_private_key(tls)) {
    return refuse("the certificate's unencrypted PEM key", key_path, err);
  }
  return KILN_OK;
}
