// What a kernel description says about how it is to be built, as opposed to what it computes.
#ifndef KILN_SERVE_MINDSPORE_DESCRIPTION_H
#define KILN_SERVE_MINDSPORE_DESCRIPTION_H

#include <jansson.h>

#include "kernel/job.h"
#include "kiln/mindspore.h"

// Which of MindSpore's clients will call the kernel. If that is unknown, the description's platform decides.
enum client { CLIENT_UNKNOWN, CLIENT_AKG, CLIENT_AKG_V2 };

// The name of its files. It is an error if that could mean anything but a file in the folder.
kiln_status description_name(const json_t *description, char name[KILN_KERNEL_NAME_SIZE], kiln_error *err);
// An error if it is for neither a CPU nor an NVIDIA GPU.
kiln_status description_target(const json_t *description, const struct target **out, kiln_error *err);
enum adapter_abi description_abi(const json_t *description, enum client client);
// Whether MindSpore can do without the kernel, by running its ops one at a time.
bool description_can_be_declined(const json_t *description);

#endif
