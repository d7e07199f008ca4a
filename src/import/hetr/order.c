// Chooses the order in which ops take effect. Only their dependencies bind it, so each write is put off for as long as
// they allow: a read that depends on nothing sees the old value.
#include <stdlib.h>

#include "import/hetr/reader.h"

static bool has_trait(const struct op *op, enum rule_trait trait) { return op->rule && op->rule->traits & trait; }

// Dependency number `index`, or NULL after the last. A sender comes last.
static struct op *dependency(const struct op *op, size_t index) {
  const op_list *lists[] = {&op->operands, &op->prerequisites, op->tensor ? &(op_list){0} : &op->items};
  for (size_t i = 0; i < COUNT_OF(lists); i++) {
    if (index < lists[i]->count) return lists[i]->items[index];
    index -= lists[i]->count;
  }
  struct op *others[] = {op->tensor, has_trait(op, NEEDS_FPROP) ? op->fprop : NULL,
                         has_trait(op, RECEIVES) ? op->sender : NULL};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    if (others[i] && index-- == 0) return others[i];
  }
  return NULL;
}

static void close_op(struct op *op, size_t serial) {
  const struct op *needed;
  for (size_t i = 0; (needed = dependency(op, i)); i++) {
    size_t round = needed->round + (needed == op->sender), writes = needed->writes + has_trait(needed, WRITES);
    if (round > op->round) op->round = round;
    if (writes > op->writes) op->writes = writes;
  }
  if (has_trait(op, ALL_REDUCES)) op->round += 2;
  op->serial = serial;
  op->state = CLOSED;
}

struct visit {
  struct op *op;
  size_t next;
};

// Follows senders onto other ranks too, so that every rank counts the same rounds.
static bool list_reached(struct importer *im, struct op *root, op_list *reached) {
  if (root->state != UNSEEN) return true;
  LIST(struct visit) path = {0};
  root->state = OPEN;
  if (!HETR_PUSH(im, &path, (struct visit){root, 0})) return false;
  while (path.count) {
    struct visit *top = &path.items[path.count - 1];
    struct op *op = top->op, *needed = dependency(op, top->next++);
    if (!needed) {
      close_op(op, reached->count);
      path.count--;
      if (!HETR_PUSH(im, reached, op)) return false;
    } else if (!needed->message || needed->state == OPEN) {
      hetr_label(im, op);
      return hetr_invalid(im, needed->message ? "it depends on itself" : "it depends on an op that was not uploaded");
    } else if (needed->state == UNSEEN) {
      needed->state = OPEN;
      if (!HETR_PUSH(im, &path, (struct visit){needed, 0})) return false;
    }
  }
  return true;
}

static int compare_turns(const void *left, const void *right) {
  const struct op *a = *(const struct op *const *)left, *b = *(const struct op *const *)right;
  size_t keys[][2] = {{a->round, b->round},
                      {a->writes, b->writes},
                      {has_trait(a, WRITES), has_trait(b, WRITES)},
                      {a->serial, b->serial}};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    if (keys[i][0] != keys[i][1]) return keys[i][0] < keys[i][1] ? -1 : 1;
  }
  return 0;
}

bool hetr_order(struct importer *im) {
  op_list reached = {0};
  for (size_t i = 0; i < im->returns.count; i++) {
    if (!im->returns.items[i]->message) return hetr_invalid(im, "return %zu is an op that was not uploaded", i);
    if (!list_reached(im, im->returns.items[i], &reached)) return false;
    im->returns.items[i]->runs_here = true;
  }
  for (size_t i = reached.count; i-- > 0 && graph_ok(im->g);) {
    struct op *op = reached.items[i], *needed;
    if (has_trait(op, SENDS) && op->runs_here) op->runs_here = hetr_sends_here(im, op);
    if (!op->runs_here) continue;
    if (!HETR_PUSH(im, &im->order, op)) return false;
    for (size_t k = 0; (needed = dependency(op, k)); k++) needed->runs_here = true;
  }
  if (im->order.count) qsort((void *)im->order.items, im->order.count, sizeof(struct op *), compare_turns);
  return graph_ok(im->g);
}
