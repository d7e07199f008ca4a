// Decoding requests and building replies, with no copy of their tensors.
#ifndef KILN_SERVE_NET_MESSAGE_H
#define KILN_SERVE_NET_MESSAGE_H

#include "import/protobuf.h"
#include "serve/net/budget.h"

// A protobuf request. Read its `bytes` fields with protobuf_bytes(): they lie in `source`, which it keeps alive.
struct decoded {
  void *message;
  struct block *source;
  struct arena arena; // Holds the message, and anything else that should last as long.
  size_t charged;
};

// protobuf_unpack(), within the block's budget. Its time grows with the number of fields, so the event loop should
// decode only small requests. The caller ends *out with decoded_release(), even on failure.
kiln_status request_decode(struct block *request, const ProtobufCMessageDescriptor *type, struct decoded *out,
                           kiln_error *err);
// The same, for one that has only its source.
kiln_status decoded_unpack(struct decoded *decoded, const ProtobufCMessageDescriptor *type, kiln_error *err);
void decoded_release(struct decoded *decoded);

struct reply_loan {
  size_t position; // How many of the copied bytes go before it.
  struct block *owner;
  struct span part;
};

// One outgoing message. A zeroed reply is an empty one. It remembers its first failure, which sending it reports.
struct reply {
  struct writer bytes; // What has been copied. Text may be appended here directly.
  struct reply_loan *loans;
  size_t loan_count, loan_capacity;
  size_t lent_size;
};

// Appends `part`, which lies in `owner`. The reply holds a reference to the block until the client has been sent it,
// and the bytes must not change meanwhile. A small part is copied.
void reply_lend(struct reply *reply, struct block *owner, struct span part);
// Appends a message. Each `bytes` field that lies in one of the blocks is lent, and all else is copied. It is quickest
// if the blocks are in the order of their fields. A NULL among them is skipped.
void reply_pack(struct reply *reply, const ProtobufCMessage *message, struct block *const *blocks, size_t block_count);
// For a reply that will not be sent.
void reply_discard(struct reply *reply);

static inline size_t reply_size(const struct reply *reply) { return reply->bytes.size + reply->lent_size; }

#endif
