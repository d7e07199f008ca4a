// What a served decoder looks like, and what its requests say.
#include "serve/inference/generation.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "generate/decoder.h"
#include "inference.pb-c.h"
#include "serve/net/text.h"

struct served_decoder {
  struct selector selector;
  const kiln_decoder *decoder;
  struct batcher *batcher;
};

// ---- Loading ----

static kiln_status refuse_call(struct selector *selector, const kiln_tensor *inputs, kiln_module **out,
                               kiln_error *err) {
  (void)selector, (void)inputs;
  *out = NULL;
  return kiln_fail(err, KILN_UNIMPLEMENTED, "it gives a response for each token, so it takes only ModelStreamInfer");
}

static void destroy(struct selector *selector) {
  batcher_release(((struct served_decoder *)selector)->batcher);
  free(selector);
}

bool is_generative(const kiln_module *module) { return module->selector && module->selector->select == refuse_call; }

static kiln_status serve_decoder(kiln_decoder *decoder, kiln_module **out, kiln_error *err) {
  static const kiln_port prompt = {"input_ids", KILN_INT64, 1, {-1}, .shape_text = {"?"}};
  static const kiln_port token = {"output_ids", KILN_INT64, 1, {1}, .shape_text = {"1"}};
  struct batcher *batcher;
  TRY(batcher_create(decoder, &batcher, err));
  struct served_decoder *served = malloc(sizeof *served);
  if (!served) {
    batcher_release(batcher);
    return kiln_no_memory(err);
  }
  *served = (struct served_decoder){{refuse_call, destroy, .reason = "it generates tokens"}, decoder, batcher};
  return module_from_selector(&served->selector, &(kiln_signature){&prompt, &token, 1, 1, .specialises = true}, out,
                              err);
}

static kiln_status ignore_token(void *state, size_t request, int64_t token, kiln_finish finish, kiln_error *err) {
  (void)state, (void)request, (void)token, (void)finish, (void)err;
  return KILN_OK;
}

kiln_status generation_load(struct budget *budget, const char *path, kiln_module **out, kiln_error *err) {
  *out = NULL;
  if (!has_generation_config(path)) return KILN_OK;
  kiln_decoder *decoder;
  kiln_status status = kiln_decoder_load(budget->context, path, NULL, &decoder, err);
  if (status != KILN_OK && !strstr(err->message, NOT_A_DECODER)) return status;
  if (status != KILN_OK) { // Such as an encoder that was exported beside its decoder.
    log_line(LOG_WARNING, "%s; it is served as a plain model", err->message);
    return KILN_OK;
  }
  // No client should meet cold pages.
  kiln_generate(decoder, &(kiln_request){&(int64_t){0}, 1, .max_tokens = 1}, 1, NULL, ignore_token, NULL, NULL);
  return serve_decoder(decoder, out, err);
}

// ---- Requests ----

static kiln_status refuse_parameter(const Oip__Parameter *parameter, const char *demand, kiln_error *err) {
  return kiln_fail(err, KILN_INVALID_ARGUMENT, "the parameter '%s' must be %s", parameter->name, demand);
}

static Oip__Parameter__Value__ChoiceCase kind_of(const Oip__Parameter *parameter) {
  return parameter->value ? parameter->value->choice_case : OIP__PARAMETER__VALUE__CHOICE__NOT_SET;
}

static kiln_status read_integer(const Oip__Parameter *parameter, int64_t least, int64_t *out, kiln_error *err) {
  bool is_signed = kind_of(parameter) == OIP__PARAMETER__VALUE__CHOICE_NUMBER;
  if (!is_signed && kind_of(parameter) != OIP__PARAMETER__VALUE__CHOICE_NATURAL)
    return refuse_parameter(parameter, "an integer", err);
  *out = is_signed ? parameter->value->number : (int64_t)parameter->value->natural;
  return *out >= least ? KILN_OK : refuse_parameter(parameter, least ? "1 or more" : "0 or more", err);
}

static kiln_status read_real(const Oip__Parameter *parameter, double *out, kiln_error *err) {
  int64_t whole = 0;
  bool is_real = kind_of(parameter) == OIP__PARAMETER__VALUE__CHOICE_REAL;
  if (!is_real && read_integer(parameter, 0, &whole, err) != KILN_OK)
    return refuse_parameter(parameter, "a number, 0 or more", err);
  *out = is_real ? parameter->value->real : (double)whole;
  return KILN_OK;
}

// A parameter cannot be a list, so several come as text.
static kiln_status read_stop_ids(const Oip__Parameter *parameter, struct arena *arena, kiln_request *out,
                                 kiln_error *err) {
  bool is_text = kind_of(parameter) == OIP__PARAMETER__VALUE__CHOICE_TEXT;
  char *rest = is_text ? parameter->value->text : NULL;
  int64_t *ids = ARENA_NEW(arena, int64_t, (is_text ? strlen(rest) / 2 : 0) + 1);
  if (!ids) return kiln_no_memory(err);
  out->stop_tokens = ids;
  out->stop_count = !is_text;
  if (!is_text) return read_integer(parameter, 0, ids, err);
  for (const char *word; (word = strtok_r(rest, ", ", &rest));) {
    if (!natural_from_text(word, &ids[out->stop_count++]))
      return refuse_parameter(parameter, "token ids, such as '1,2'", err);
  }
  return KILN_OK;
}

static kiln_status read_parameter(const Oip__Parameter *parameter, struct arena *arena, kiln_request *out,
                                  kiln_error *err) {
  const char *name = parameter->name;
  if (strcmp(name, "max_tokens") == 0) return read_integer(parameter, 1, &out->max_tokens, err);
  if (strcmp(name, "temperature") == 0) return read_real(parameter, &out->temperature, err);
  if (strcmp(name, "top_k") == 0) return read_integer(parameter, 0, &out->top_k, err);
  if (strcmp(name, "seed") == 0) return read_integer(parameter, INT64_MIN, (int64_t *)&out->seed, err);
  if (strcmp(name, "stop_ids") == 0) return read_stop_ids(parameter, arena, out, err);
  if (strcmp(name, "top_p") == 0) {
    TRY(read_real(parameter, &out->top_p, err));
    return out->top_p > 0 ? KILN_OK : refuse_parameter(parameter, "above 0", err);
  }
  // Triton's clients add some of their own.
  if (strncmp(name, "triton_", strlen("triton_")) == 0 || strcmp(name, "priority") == 0 || strcmp(name, "timeout") == 0)
    return KILN_OK;
  return kiln_fail(
      err, KILN_INVALID_ARGUMENT,
      "there is no parameter '%.200s'; the model has max_tokens, temperature, top_k, top_p, seed and stop_ids", name);
}

static kiln_status read_request(struct infer *infer, kiln_request *out, kiln_error *err) {
  const kiln_tensor *prompt = &infer->tensors[0];
  if (prompt->rank != 1 && (prompt->rank != 2 || prompt->shape[0] != 1))
    return kiln_fail(err, KILN_INVALID_ARGUMENT, "input 'input_ids' must be one prompt, of shape [n] or [1, n]");
  *out = (kiln_request){prompt->data, (size_t)prompt->shape[prompt->rank - 1], .max_tokens = KILN_USUAL_MAX_TOKENS};
  const Oip__InferRequest *message = infer->request.message;
  bool has_temperature = false;
  for (size_t i = 0; i < message->n_parameters; i++) {
    TRY(read_parameter(message->parameters[i], &infer->request.arena, out, err));
    has_temperature |= strcmp(message->parameters[i]->name, "temperature") == 0;
  }
  if (!has_temperature && (out->top_k || out->top_p > 0)) out->temperature = 1;
  return KILN_OK;
}

kiln_status generation_start(struct infer *infer, kiln_error *err) {
  const struct served_decoder *served = (const struct served_decoder *)infer->module->selector;
  kiln_request request;
  TRY(read_request(infer, &request, err));
  TRY(kiln_decoder_check(served->decoder, &request, 1, err));
  TRY(block_create(infer->repository->budget, sizeof(int64_t), &infer->blocks[1], err));
  infer->tensors[1] = (kiln_tensor){infer->blocks[1]->data, KILN_INT64, 1, .shape = {1}};
  infer->wanted[0].block = infer->blocks[1];
  return batcher_add(served->batcher, infer, &request, err);
}
