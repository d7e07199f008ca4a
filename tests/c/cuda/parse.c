#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

enum { MAX_WORD = 512, MAX_SHARED_BYTES = 48 << 10, MAX_PARAMETER_BYTES = 4096 };

struct parser {
  struct ptx *ptx;
  const char *rest;
  int line, device;
  char word[MAX_WORD]; // A name, a number or one sign. Empty at the end.
  struct table slots, labels;
};

static bool is_in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_.%$", c)); }

static void advance(struct parser *p) {
  for (;; p->rest++) {
    if (strncmp(p->rest, "//", 2) == 0) p->rest += strcspn(p->rest, "\n");
    p->line += *p->rest == '\n';
    if (!isspace((unsigned char)*p->rest)) break;
  }
  size_t length = *p->rest != '\0';
  if (is_in_word(*p->rest) || *p->rest == '-') {
    while (is_in_word(p->rest[length]) && length < MAX_WORD - 1) length++;
  }
  memcpy(p->word, p->rest, length);
  p->word[length] = '\0';
  p->rest += length;
}

static bool take(struct parser *p, const char *word) {
  bool is_next = strcmp(p->word, word) == 0;
  if (is_next) advance(p);
  return is_next;
}

static void expect(struct parser *p, const char *word) {
  if (!take(p, word)) refuse("line %d: expected '%s', got '%s'", p->line, word, p->word);
}

static uint64_t take_number(struct parser *p) {
  char *end;
  bool is_float = p->word[0] == '0' && p->word[1] && strchr("fFdD", p->word[1]);
  uint64_t value = is_float ? strtoull(p->word + 2, &end, 16) : strtoull(p->word, &end, 0);
  if (end == p->word || (*end && *end != 'U')) refuse("line %d: expected a number, got '%s'", p->line, p->word);
  advance(p);
  return value;
}

static void remember(struct parser *p, struct table *table, const char *name, int value) {
  int *kept = arena_copy(&p->ptx->arena, &value, 1, sizeof value);
  if (!kept || !table_put(table, &p->ptx->arena, name, strlen(name), kept)) refuse("no memory");
}

static int add_slot(struct parser *p, const char *name) {
  remember(p, &p->slots, name, p->ptx->slot_count);
  return p->ptx->slot_count++;
}

static int add_constant(struct parser *p, const char *name, uint64_t value) {
  struct constant constant = {add_slot(p, name), value};
  if (!LIST_PUSH(&p->ptx->arena, &p->ptx->constants, constant)) refuse("no memory");
  return constant.slot;
}

static int take_slot(struct parser *p) {
  char name[MAX_WORD];
  memcpy(name, p->word, sizeof name);
  const int *known = table_get(&p->slots, name, strlen(name));
  if (!known && (name[0] == '-' || isdigit((unsigned char)name[0]))) return add_constant(p, name, take_number(p));
  if (!known && (!is_in_word(name[0]) || strchr(name, '.'))) refuse("line %d: unknown operand '%s'", p->line, name);
  advance(p);
  return known ? *known : add_slot(p, name);
}

static bool read_type(const char *word, struct type *out) {
  char *end = NULL;
  *out = (struct type){word[0], strcmp(word, "pred") == 0 ? 1 : (int)strtol(word + 1, &end, 10)};
  return !end || (strchr("busf", out->kind) && !*end && out->bits >= 8);
}

// ---- Declarations ----

struct variable {
  const char *name;
  size_t alignment, element, size;
};

static struct variable take_variable(struct parser *p) {
  struct variable v = {.alignment = take(p, ".align") ? take_number(p) : 0};
  struct type type;
  if (!read_type(p->word + 1, &type)) refuse("line %d: unknown type '%s'", p->line, p->word);
  advance(p);
  v.size = v.element = (size_t)type.bits / 8;
  if (!v.alignment) v.alignment = v.element;
  v.name = arena_string(&p->ptx->arena, p->word);
  advance(p);
  if (take(p, "[")) {
    v.size *= take_number(p);
    expect(p, "]");
  }
  return v;
}

// Nothing gets more alignment than it asks for.
static size_t place_variable(struct parser *p, struct variable v, size_t *used, bool packs) {
  if (!v.alignment) refuse("line %d: a variable has no size", p->line);
  size_t offset = (*used + v.alignment - 1) / v.alignment * v.alignment;
  if (!packs && offset % (2 * v.alignment) == 0) offset += v.alignment;
  *used = offset + v.size;
  add_constant(p, v.name, offset);
  return offset;
}

static void take_global(struct parser *p) {
  struct variable v = take_variable(p);
  uint64_t address = memory_allocate(v.size, p->device, true);
  if (!address || !LIST_PUSH(&p->ptx->arena, &p->ptx->variables, address)) refuse("no memory");
  add_constant(p, v.name, address);
  char *data = memset(memory_touch(address, v.size, WRITE, &(struct accessor){.device = p->device}), 0, v.size);
  if (!take(p, "=")) return;
  expect(p, "{");
  for (size_t at = 0; at < v.size && !take(p, "}"); at += v.element, take(p, ","))
    memcpy(data + at, &(uint64_t){take_number(p)}, v.element);
  take(p, "}");
}

static void take_entry(struct parser *p) {
  struct ptx *ptx = p->ptx;
  if (ptx->name) refuse("line %d: a second entry", p->line);
  ptx->name = arena_string(&ptx->arena, p->word);
  advance(p);
  expect(p, "(");
  for (; take(p, ".param"); take(p, ",")) {
    struct variable v = take_variable(p);
    struct parameter parameter = {place_variable(p, v, &ptx->parameter_bytes, true), v.size};
    if (!LIST_PUSH(&ptx->arena, &ptx->parameters, parameter)) refuse("no memory");
  }
  expect(p, ")");
}

static bool take_directive(struct parser *p) {
  struct ptx *ptx = p->ptx;
  if (take(p, ".version") || take(p, ".address_size")) {
    advance(p);
  } else if (take(p, ".target")) {
    ptx->capability = (int)strtol(p->word + strlen("sm_"), NULL, 10);
    advance(p);
  } else if (take(p, ".maxntid")) {
    for (ptx->max_threads = (int)take_number(p); take(p, ",");) ptx->max_threads *= (int)take_number(p);
  } else if (take(p, ".reg") || take(p, ".pragma")) {
    while (p->word[0] && !take(p, ";")) advance(p);
  } else if (take(p, ".entry")) {
    take_entry(p);
  } else if (take(p, ".global")) {
    take_global(p);
  } else if (take(p, ".shared")) {
    place_variable(p, take_variable(p), &ptx->shared_bytes, false);
  } else if (take(p, ".local")) {
    place_variable(p, take_variable(p), &ptx->local_bytes, false);
  } else {
    return take(p, ".visible") || take(p, "{") || take(p, "}") || take(p, ";");
  }
  return true;
}

// ---- Instructions ----

#define AS_TEXT(name) #name,

static int find_word(const char *const *words, int count, const char *word) {
  int found = 0;
  while (found < count && strcmp(words[found], word) != 0) found++;
  return found;
}

static void read_mnemonic(char *mnemonic, struct instruction *in) {
  static const char *const opcodes[] = {OPCODES(AS_TEXT)}, *const modifiers[] = {MODIFIERS(AS_TEXT)};
  const char *word = strsep(&mnemonic, ".");
  in->opcode = (enum opcode)find_word(opcodes, OPCODE_COUNT, word);
  if (in->opcode == OPCODE_COUNT) refuse("line %d: unknown instruction '%s'", in->line, word);
  while ((word = strsep(&mnemonic, "."))) {
    int modifier = find_word(modifiers, MODIFIER_COUNT, word);
    if (modifier < MODIFIER_COUNT) {
      in->modifiers |= UINT64_C(1) << modifier;
    } else if (!read_type(word, in->type.kind ? &in->source_type : &in->type)) {
      refuse("line %d: unknown modifier '%s'", in->line, word);
    }
  }
  bool may_fuse = in->type.kind == 'f' && (in->opcode == OP_add || in->opcode == OP_sub || in->opcode == OP_mul);
  if (may_fuse && !(HAS(in, rn) || HAS(in, rz) || HAS(in, rm) || HAS(in, rp)))
    refuse("line %d: with no rounding given, the assembler may fuse this", in->line);
}

static void add_operand(struct parser *p, struct instruction *in) {
  if (in->operand_count == MAX_OPERANDS) refuse("line %d: too many operands", p->line);
  in->operands[in->operand_count++] = take_slot(p);
}

static void take_operand(struct parser *p, struct instruction *in) {
  if (in->opcode == OP_bra) {
    in->label = arena_string(&p->ptx->arena, p->word);
    advance(p);
  } else if (take(p, "{")) {
    in->braced_at = in->operand_count;
    for (; !take(p, "}"); take(p, ","), in->braced_count++) add_operand(p, in);
  } else if (take(p, "[")) {
    add_operand(p, in);
    if (take(p, "+")) in->displacement = (int64_t)take_number(p);
    if (in->displacement != (int32_t)in->displacement) refuse("line %d: a displacement has only 32 bits", p->line);
    expect(p, "]");
  } else {
    add_operand(p, in);
  }
}

static void take_statement(struct parser *p) {
  struct instruction in = {.guard = NO_SLOT, .line = p->line};
  if (take(p, "@")) {
    in.guard_is_negated = take(p, "!");
    in.guard = take_slot(p);
  }
  char word[MAX_WORD];
  memcpy(word, p->word, sizeof word);
  advance(p);
  if (take(p, ":")) {
    remember(p, &p->labels, word, (int)p->ptx->code.count);
    return;
  }
  read_mnemonic(word, &in);
  for (; !take(p, ";"); take(p, ",")) take_operand(p, &in);
  p->ptx->has_fences |= in.opcode == OP_membar;
  if (!LIST_PUSH(&p->ptx->arena, &p->ptx->code, in)) refuse("no memory");
}

void ptx_parse(struct ptx *ptx, const char *text, int device) {
  struct parser p = {ptx, text, 1, .device = device};
  add_slot(&p, "%tid.x");
  add_slot(&p, "%ctaid.x");
  add_slot(&p, "the carry");
  for (advance(&p); p.word[0];) {
    if (!take_directive(&p)) take_statement(&p);
  }
  for (struct instruction *in = ptx->code.items; in != ptx->code.items + ptx->code.count; in++) {
    const int *target = in->label ? table_get(&p.labels, in->label, strlen(in->label)) : &in->target;
    if (!target) refuse("line %d: unknown label '%s'", in->line, in->label);
    in->target = *target;
  }
  if (!ptx->name) refuse("there is no entry");
  if (ptx->shared_bytes > MAX_SHARED_BYTES) refuse("%zu bytes of shared memory are too many", ptx->shared_bytes);
  if (ptx->parameter_bytes > MAX_PARAMETER_BYTES) refuse("%zu bytes of parameters are too many", ptx->parameter_bytes);
}

void ptx_free(struct ptx *ptx) {
  for (size_t i = 0; i < ptx->variables.count; i++) memory_free(ptx->variables.items[i]);
  arena_free(&ptx->arena);
}
