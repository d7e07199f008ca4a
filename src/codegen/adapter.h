// Gives a module the entry point that MindSpore calls. docs/mindspore.md has the conventions.
#ifndef KILN_CODEGEN_ADAPTER_H
#define KILN_CODEGEN_ADAPTER_H

#include "codegen/control.h"
#include "kernel/job.h"

kiln_status emit_adapter(const struct ir *ir, const struct adapter *adapter, const struct manifest *manifest,
                         kiln_error *err);

#endif
