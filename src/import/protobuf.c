// protobuf-c recurses without limit, and copies every field. So it is given an outline of the message: a copy whose
// depth has been checked, and in which each `bytes` field holds a span that points at the original contents.
#include "import/protobuf.h"

#include <string.h>

#include "import/import.h"

enum { MAX_FIELDS = 1 << 24, LENGTH_BYTES = 5, METER_STEP = 32 << 10 };

// Memory is paid for a step at a time, and the first step is free.
struct account {
  const struct protobuf_meter *meter; // Or NULL.
  size_t needed, paid;
  kiln_status status;
  kiln_error *err;
};

struct outline {
  struct writer bytes;
  size_t field_count;
  struct account *account;
  kiln_error *err;
};

static kiln_status spend(struct account *account, size_t size) {
  account->needed += size;
  if (!account->meter || account->needed <= account->paid + METER_STEP) return KILN_OK;
  account->status = account->meter->charge(account->meter->state, account->needed - account->paid, account->err);
  account->paid = account->needed;
  return account->status;
}

static bool take(struct span *rest, uint64_t size, struct span *out) {
  if (size > rest->size) return false;
  *out = (struct span){rest->data, size};
  *rest = (struct span){(const char *)rest->data + size, rest->size - size};
  return true;
}

bool protobuf_take_varint(struct span *rest, struct span *bytes, uint64_t *value) {
  const uint8_t *data = rest->data;
  *value = 0;
  for (size_t i = 0; i < rest->size && i < 10; i++) {
    *value |= (uint64_t)(data[i] & 0x7f) << (7 * i);
    if (data[i] < 0x80) return take(rest, i + 1, bytes);
  }
  return false;
}

bool protobuf_take_field(struct span *rest, struct protobuf_field *out) {
  uint64_t value;
  if (!protobuf_take_varint(rest, &out->tag, &value)) return false;
  out->number = value >> 3;
  out->wire_type = (ProtobufCWireType)(value & 7);
  if (out->number == 0 || value > UINT32_MAX) return false;
  switch (out->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: return protobuf_take_varint(rest, &out->value, &value);
    case PROTOBUF_C_WIRE_TYPE_64BIT: return take(rest, 8, &out->value);
    case PROTOBUF_C_WIRE_TYPE_32BIT: return take(rest, 4, &out->value);
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
      return protobuf_take_varint(rest, &out->value, &value) && take(rest, value, &out->value);
    default: return false;
  }
}

static kiln_status write_message(struct outline *o, const ProtobufCMessageDescriptor *type, struct span bytes,
                                 int depth);

// The length is known last, so it gets a varint of fixed width.
static kiln_status write_with_length(struct outline *o, const ProtobufCFieldDescriptor *known, struct span value,
                                     int depth) {
  write_bytes(&o->bytes, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
  size_t start = o->bytes.size;
  if (known->type == PROTOBUF_C_TYPE_MESSAGE) {
    TRY(write_message(o, known->descriptor, value, depth + 1));
  } else if (known->type == PROTOBUF_C_TYPE_BYTES) {
    write_bytes(&o->bytes, &value, sizeof value);
  } else if (known->type == PROTOBUF_C_TYPE_STRING && memchr(value.data, 0, value.size)) {
    return kiln_fail(o->err, KILN_INVALID_ARGUMENT, "the text in a field '%s' holds a zero byte", known->name);
  } else {
    TRY(spend(o->account, value.size));
    write_bytes(&o->bytes, value.data, value.size);
  }
  TRY(writer_status(&o->bytes, o->err));
  size_t length = o->bytes.size - start;
  for (int i = 0; i < LENGTH_BYTES; i++) {
    o->bytes.data[start - LENGTH_BYTES + i] = (char)((length >> (7 * i) & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0));
  }
  return KILN_OK;
}

static kiln_status write_message(struct outline *o, const ProtobufCMessageDescriptor *type, struct span bytes,
                                 int depth) {
  if (depth > IMPORT_MAX_NESTING) {
    return kiln_fail(o->err, KILN_RESOURCE_EXHAUSTED, "nesting is past the limit of %d levels", IMPORT_MAX_NESTING);
  }
  uint64_t seen = 0; // By position in the descriptor.
  while (bytes.size) {
    struct protobuf_field field;
    if (!protobuf_take_field(&bytes, &field)) {
      return kiln_fail(o->err, KILN_INVALID_ARGUMENT, "a field of a message '%s' is truncated or damaged",
                       type->short_name);
    }
    const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(type, (unsigned)field.number);
    if (!known) continue;
    if (++o->field_count > MAX_FIELDS) {
      return kiln_fail(o->err, KILN_RESOURCE_EXHAUSTED, "it is past the limit of %d fields", MAX_FIELDS);
    }
    // Protobuf would merge the two, at a cost that grows with the square of their number.
    uint64_t bit = UINT64_C(1) << (known - type->fields) % 64;
    if (known->type == PROTOBUF_C_TYPE_MESSAGE && known->label != PROTOBUF_C_LABEL_REPEATED && seen & bit) {
      return kiln_fail(o->err, KILN_INVALID_ARGUMENT, "the field '%s' is given twice", known->name);
    }
    seen |= bit;
    TRY(spend(o->account, field.tag.size + LENGTH_BYTES + sizeof(struct span)));
    write_bytes(&o->bytes, field.tag.data, field.tag.size);
    if (field.wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
      TRY(write_with_length(o, known, field.value, depth));
    } else {
      write_bytes(&o->bytes, field.value.data, field.value.size);
    }
  }
  return writer_status(&o->bytes, o->err);
}

struct supply {
  struct arena *arena;
  struct account *account;
  bool ran_out;
};

static void *allocate(void *state, size_t size) {
  struct supply *supply = state;
  if (spend(supply->account, size) != KILN_OK) return NULL;
  void *memory = arena_zeroed(supply->arena, 1, size);
  supply->ran_out |= !memory;
  return memory;
}

static void leave_to_arena(void *state, void *memory) { (void)state, (void)memory; }

kiln_status protobuf_unpack(const ProtobufCMessageDescriptor *type, struct span bytes, struct arena *arena, void **out,
                            kiln_error *err) {
  return protobuf_unpack_metered(type, bytes, arena, NULL, out, err);
}

kiln_status protobuf_unpack_metered(const ProtobufCMessageDescriptor *type, struct span bytes, struct arena *arena,
                                    const struct protobuf_meter *meter, void **out, kiln_error *err) {
  struct account account = {.meter = meter, .err = err};
  struct outline outline = {.account = &account, .err = err};
  struct supply supply = {.arena = arena, .account = &account};
  ProtobufCAllocator allocator = {allocate, leave_to_arena, &supply};
  kiln_status status = write_message(&outline, type, bytes, 1);
  *out = NULL;
  if (status == KILN_OK)
    *out = protobuf_c_message_unpack(type, &allocator, outline.bytes.size, (void *)outline.bytes.data);
  writer_free(&outline.bytes);
  if (status != KILN_OK || *out) return status;
  TRY(account.status);
  if (supply.ran_out) return kiln_no_memory(err);
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "a field is damaged: it does not hold what its number stands for");
}

struct span protobuf_bytes(ProtobufCBinaryData field) {
  struct span bytes = {"", 0};
  if (field.len == sizeof bytes) memcpy(&bytes, field.data, sizeof bytes);
  return bytes;
}
