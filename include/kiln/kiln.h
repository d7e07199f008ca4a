// Kiln compiles graphs of tensor operations to fused native code and runs them.
//
// Start with kiln/module.h to load and call a model, and kiln/graph.h to build one.
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include "kiln/base.h"
#include "kiln/cuda.h"
#include "kiln/generate.h"
#include "kiln/graph.h"
#include "kiln/mindspore.h"
#include "kiln/module.h"
#include "kiln/numpy.h"
#include "kiln/queue.h"

#endif
