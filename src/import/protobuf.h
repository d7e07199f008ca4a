// Decodes protobuf messages that come from outside.
#ifndef KILN_IMPORT_PROTOBUF_H
#define KILN_IMPORT_PROTOBUF_H

#include <protobuf-c/protobuf-c.h>

#include "base/bytes.h"

// Unpacks a message into `arena`, refusing deep nesting. Unknown fields are dropped. The contents of `bytes` fields are
// not copied: read them with protobuf_bytes().
kiln_status protobuf_unpack(const ProtobufCMessageDescriptor *type, struct span bytes, struct arena *arena, void **out,
                            kiln_error *err);
// The same, but `meter` is asked for memory before much of it is taken, and may refuse.
struct protobuf_meter {
  kiln_status (*charge)(void *state, size_t size, kiln_error *err);
  void *state;
};
kiln_status protobuf_unpack_metered(const ProtobufCMessageDescriptor *type, struct span bytes, struct arena *arena,
                                    const struct protobuf_meter *meter, void **out, kiln_error *err);
// Where the field lies in the bytes that were unpacked. Empty if it is absent.
struct span protobuf_bytes(ProtobufCBinaryData field);

// ---- For fields that are read straight into a tensor. Each takes from the front of *rest, or is false ----

struct protobuf_field {
  uint64_t number;
  ProtobufCWireType wire_type;
  struct span tag, value; // The value lacks its length.
};

bool protobuf_take_field(struct span *rest, struct protobuf_field *out);
bool protobuf_take_varint(struct span *rest, struct span *bytes, uint64_t *value);

#endif
