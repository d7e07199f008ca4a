// Replies that wait for their connection. Lent bytes reach the socket from where they lie.
#include <stdlib.h>

#include "serve/net/transport.h"

static kiln_status create(struct rpc *rpc, const struct reply *reply, struct outgoing **out, kiln_error *err) {
  size_t size = reply_size(reply), prefix_size = rpc->is_grpc ? GRPC_PREFIX_BYTES : 0;
  size_t charged = sizeof **out + reply->bytes.capacity;
  TRY(writer_status(&reply->bytes, err));
  if (rpc->is_grpc && size > INT32_MAX) {
    return kiln_fail(err, KILN_RESOURCE_EXHAUSTED, "a reply of %zu bytes is past protobuf's limit of 2 GiB", size);
  }
  TRY(budget_charge(&rpc->server->budget, charged, err));
  if (!(*out = malloc(sizeof **out))) {
    budget_refund(&rpc->server->budget, charged);
    return kiln_no_memory(err);
  }
  **out = (struct outgoing){
      .reply = *reply,
      .prefix = {0, (uint8_t)(size >> 24), (uint8_t)(size >> 16), (uint8_t)(size >> 8), (uint8_t)size},
      .prefix_left = prefix_size,
      .left = prefix_size + size,
      .charged = charged,
  };
  rpc->unsent += charged + reply->lent_size;
  return KILN_OK;
}

kiln_status outgoing_create(struct rpc *rpc, struct reply *reply, struct outgoing **out, kiln_error *err) {
  kiln_status status = create(rpc, reply, out, err);
  if (status != KILN_OK) reply_discard(reply);
  *reply = (struct reply){0};
  return status;
}

static void release(struct rpc *rpc, struct outgoing *outgoing) {
  rpc->unsent -= outgoing->charged + outgoing->reply.lent_size;
  budget_refund(&rpc->server->budget, outgoing->charged);
  reply_discard(&outgoing->reply);
  free(outgoing);
}

void outbox_put(struct rpc *rpc, struct outgoing *outgoing) {
  if (!rpc->connection || outgoing->is_late || !outgoing->left) {
    release(rpc, outgoing);
    return;
  }
  STAILQ_INSERT_TAIL(&rpc->outbox, outgoing, link);
  rpc->outbox_size += outgoing->left;
  rpc->connection->backlog += outgoing->left;
}

static void count_out(struct rpc *rpc, size_t size) {
  struct outgoing *first = STAILQ_FIRST(&rpc->outbox);
  rpc->outbox_size -= size;
  rpc->connection->backlog -= size;
  if ((first->left -= size)) return;
  STAILQ_REMOVE_HEAD(&rpc->outbox, link);
  release(rpc, first);
}

static void return_loan(const void *data, size_t size, void *owner) {
  (void)data, (void)size;
  block_release(owner);
}

// Moves up to `most` bytes that lie together. Gives how many, or 0 when memory runs out.
static size_t move_run(struct outgoing *from, struct evbuffer *output, size_t most) {
  const struct reply *reply = &from->reply;
  if (from->prefix_left) {
    size_t size = smaller(most, from->prefix_left);
    if (evbuffer_add(output, from->prefix + GRPC_PREFIX_BYTES - from->prefix_left, size) != 0) return 0;
    from->prefix_left -= size;
    return size;
  }
  bool loans_remain = from->loans_sent < reply->loan_count;
  size_t copied_end = loans_remain ? reply->loans[from->loans_sent].position : reply->bytes.size;
  if (from->bytes_sent < copied_end) {
    size_t size = smaller(most, copied_end - from->bytes_sent);
    if (evbuffer_add(output, reply->bytes.data + from->bytes_sent, size) != 0) return 0;
    from->bytes_sent += size;
    return size;
  }
  const struct reply_loan *loan = &reply->loans[from->loans_sent];
  struct span piece = span_piece(loan->part, from->loan_offset, most);
  if (evbuffer_add_reference(output, piece.data, piece.size, return_loan, loan->owner) != 0) return 0;
  block_retain(loan->owner);
  if ((from->loan_offset += piece.size) == loan->part.size) {
    from->loans_sent++;
    from->loan_offset = 0;
  }
  return piece.size;
}

bool outbox_move(struct rpc *rpc, size_t size) {
  bool was_congested = rpc_congested(rpc);
  rpc_note_progress(rpc, size, rpc->outbox_size);
  for (size_t moved; size; size -= moved) {
    if (!(moved = move_run(STAILQ_FIRST(&rpc->outbox), rpc->connection->output, size))) return false;
    count_out(rpc, moved);
  }
  if (was_congested && !rpc->concluded) rpc_post(rpc);
  return true;
}

void outbox_clear(struct rpc *rpc) {
  while (!STAILQ_EMPTY(&rpc->outbox)) count_out(rpc, STAILQ_FIRST(&rpc->outbox)->left);
}
