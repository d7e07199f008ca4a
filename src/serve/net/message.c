#include "serve/net/message.h"

#include <stdlib.h>

enum { SMALLEST_LOAN = 4096 }; // Copying less costs no more than keeping track of it.

static kiln_status charge_decoded(void *state, size_t size, kiln_error *err) {
  struct decoded *decoded = state;
  TRY(budget_charge(decoded->source->budget, size, err));
  decoded->charged += size;
  return KILN_OK;
}

kiln_status decoded_unpack(struct decoded *decoded, const ProtobufCMessageDescriptor *type, kiln_error *err) {
  struct protobuf_meter meter = {charge_decoded, decoded};
  kiln_status status =
      protobuf_unpack_metered(type, block_span(decoded->source), &decoded->arena, &meter, &decoded->message, err);
  return status == KILN_OK ? status : kiln_wrap(err, status, "cannot read the request");
}

kiln_status request_decode(struct block *request, const ProtobufCMessageDescriptor *type, struct decoded *out,
                           kiln_error *err) {
  *out = (struct decoded){.source = block_retain(request)};
  return decoded_unpack(out, type, err);
}

void decoded_release(struct decoded *decoded) {
  if (decoded->charged) budget_refund(decoded->source->budget, decoded->charged);
  arena_free(&decoded->arena);
  block_release(decoded->source);
  *decoded = (struct decoded){0};
}

void reply_lend(struct reply *reply, struct block *owner, struct span part) {
  if (part.size < SMALLEST_LOAN) {
    write_bytes(&reply->bytes, part.data, part.size);
    return;
  }
  if (reply->loan_count == reply->loan_capacity) {
    size_t capacity = 2 * reply->loan_capacity + 2;
    struct reply_loan *loans = reallocarray(reply->loans, capacity, sizeof *loans);
    reply->bytes.failed |= !loans;
    if (!loans) return;
    reply->loans = loans;
    reply->loan_capacity = capacity;
  }
  reply->loans[reply->loan_count++] = (struct reply_loan){reply->bytes.size, block_retain(owner), part};
  reply->lent_size += part.size;
}

struct packer {
  ProtobufCBuffer base;
  struct reply *reply;
  struct block *const *blocks;
  size_t block_count, last_found;
};

static bool lies_in(const struct block *block, struct span part) {
  uintptr_t offset = (uintptr_t)part.data - (uintptr_t)block->data;
  return offset <= block->size && part.size <= block->size - offset;
}

// protobuf-c passes each `bytes` field whole, from where it lies.
static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
  struct packer *packer = (struct packer *)buffer;
  struct span part = {data, size};
  for (size_t i = 0; size >= SMALLEST_LOAN && i < packer->block_count; i++) {
    size_t at = (packer->last_found + i) % packer->block_count;
    if (!packer->blocks[at] || !lies_in(packer->blocks[at], part)) continue;
    packer->last_found = at;
    reply_lend(packer->reply, packer->blocks[at], part);
    return;
  }
  write_bytes(&packer->reply->bytes, data, size);
}

void reply_pack(struct reply *reply, const ProtobufCMessage *message, struct block *const *blocks, size_t block_count) {
  struct packer packer = {{append}, reply, blocks, block_count, 0};
  protobuf_c_message_pack_to_buffer(message, &packer.base);
}

void reply_discard(struct reply *reply) {
  for (size_t i = 0; i < reply->loan_count; i++) block_release(reply->loans[i].owner);
  free(reply->loans);
  writer_free(&reply->bytes);
  *reply = (struct reply){0};
}
