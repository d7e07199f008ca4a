// A loaded module.
#ifndef KILN_RUNTIME_MODULE_H
#define KILN_RUNTIME_MODULE_H

#include "base/manifest.h"
#include "runtime/code.h"
#include "runtime/module_file.h"
#include "runtime/runtime.h"

enum { NOT_A_SYMBOL = -1 };

// What each call would otherwise work out about a port again.
struct port_facts {
  const kiln_port *shown;
  const struct port *declared;
  bool is_output;
  bool is_static;
  size_t bytes; // If it is static.
  size_t element_size;
  int size_symbols[KILN_MAX_RANK], stride_symbols[KILN_MAX_RANK]; // Or NOT_A_SYMBOL.
};

// What a module that specialises has in place of code.
struct selector {
  // Finds or builds the module for these inputs. The caller ends *out with kiln_module_release().
  kiln_status (*select)(struct selector *selector, const kiln_tensor *inputs, kiln_module **out, kiln_error *err);
  void (*destroy)(struct selector *selector);
  const char *reason; // Which inputs decide.
  // The same module if it is at hand, and otherwise NULL. It never blocks. Optional.
  kiln_module *(*look_up)(struct selector *selector, const kiln_tensor *inputs);
};

struct kiln_module {
  struct selector *selector; // If not NULL, only the signature and the references are set besides.
  struct code code;          // Not loaded if this CPU lacks the target.
  struct cuda_module *cuda;  // In its place, if the target is a GPU.
  struct runtime *runtime;
  const struct port_facts *ports; // The inputs, then the outputs.
  kiln_signature signature;
  struct manifest manifest;
  struct module_parts parts;
  struct dim_pool dims; // Its arena holds the signature and the port facts too.
  struct file_contents image;
  atomic_size_t references;
};

// Takes over *image, even on failure. The caller ends *out with kiln_module_release().
kiln_status module_from_image(struct runtime *runtime, struct file_contents *image, kiln_module **out, kiln_error *err);
// The same for a whole .kiln file.
kiln_status module_from_file(struct runtime *runtime, struct file_contents *file, kiln_module **out, kiln_error *err);
// Takes over the selector, even on failure. It keeps alive what the signature points to.
kiln_status module_from_selector(struct selector *selector, const kiln_signature *signature, kiln_module **out,
                                 kiln_error *err);
kiln_module *module_retain(kiln_module *module);

// kiln_call(), for a module that does not specialise, which takes its threads and intermediates from `host`.
kiln_status module_call_on(const kiln_module *module, const struct host *host, const kiln_tensor *inputs,
                           size_t input_count, kiln_tensor *outputs, size_t output_count, kiln_error *err);

// The least that a call must move, and what it computes.
struct call_cost {
  double bytes, float_operations;
};

// kiln_output_shapes(), for a module that does not specialise. `cost` may be NULL.
kiln_status module_foresee(const kiln_module *module, const kiln_tensor *inputs, size_t input_count,
                           kiln_tensor *outputs, size_t output_count, struct call_cost *cost, kiln_error *err);

// "input" or "output".
static inline const char *port_role(const struct port_facts *port) { return port->is_output ? "output" : "input"; }

#endif
